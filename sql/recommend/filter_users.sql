-- One row per user that matches the condition.
select user_id
from (
    select
        counted.*,
        details.* exclude (_user_id)
    from _store.counted_users as counted
    left join _store.user_details as details on counted.user_id = details._user_id
) as users
where (
    $condition
);
