-- One row per user with events or details: all users, or those in `$user_ids`.
with event_counts as (
    select
        users.user_id,
        count(*) as n_events
    from _store.users
    inner join _store.events on users.user_key = events.user_key
    group by users.user_id
),

all_users as (
    select
        coalesce(event_counts.user_id, details._user_id) as user_id,
        coalesce(event_counts.n_events, 0) as n_events
    from event_counts
    full join _store.user_details as details on event_counts.user_id = details._user_id
)

select all_users.* from all_users
left join _store.users on all_users.user_id = users.user_id
where $user_ids::varchar[] is null or all_users.user_id in (select unnest($user_ids::varchar[]))
order by users.user_id is null, users.id_number, all_users.user_id;
