-- The events that a test file lists. They match on user, item and timestamp, or on user and item if
-- either has no timestamp.
with keys as (
    select
        users.user_key,
        items.item_key,
        file_rows.moment
    from $file_rows
    inner join _store.users on file_rows.user_id = users.user_id
    inner join _store.items on file_rows.item_id = items.item_id
)

select events.* from $events
semi join keys
    on
        events.user_key = keys.user_key and events.item_key = keys.item_key
        and (keys.moment is null or not events.is_timed or events.moment = keys.moment);
