-- Deletes users from the undo log. Their keys remain with a NULL id, so no key is reused.
delete from _store.detail_changes
where
    subject = 'user'
    and detail_key in (
        select erased.detail_key from _store.user_detail_keys as erased
        where erased.user_id in (select unnest($user_ids::varchar[]))
    );

update _store.user_detail_keys set user_id = null
where user_id in (select unnest($user_ids::varchar[]));
