-- Clears the ids of users who no longer have details. Their keys remain, so no key is reused.
update _store.user_detail_keys set user_id = null
where user_id not in (select details._user_id from _store.user_details as details);
