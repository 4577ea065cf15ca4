-- One row per user and attribute in $names, for $user_ids or, if that is NULL, for all users.
select
    user_id,
    name,
    content,
    dense_rank() over (order by user_id) - 1 as row_index,
    coalesce(amount, 'nan') as amount
from _store.user_attributes
where
    list_contains($names::varchar[], name)
    and ($user_ids::varchar[] is null or user_id in (select unnest($user_ids::varchar[])));
