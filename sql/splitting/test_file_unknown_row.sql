-- The first row of a test file that is not stored, or is stored with another rating. A row without
-- a rating may match any stored event, such as an auxiliary event or a return.
with keyed_rows as (
    select
        file_rows.*,
        users.user_key,
        items.item_key
    from $file_rows
    left join _store.users on file_rows.user_id = users.user_id
    left join _store.items on file_rows.item_id = items.item_id
)

select
    keyed_rows.user_id,
    keyed_rows.item_id,
    make_timestamp(keyed_rows.moment) as happened_at,
    count(*) over () as n_unknown
from keyed_rows
anti join $source_events
    on
        keyed_rows.user_key = source_events.user_key
        and keyed_rows.item_key = source_events.item_key
        and (keyed_rows.moment is null or not source_events.is_timed)
        and coalesce(keyed_rows.rating = source_events.rating, true)
anti join _store.events
    on
        keyed_rows.user_key = events.user_key and keyed_rows.item_key = events.item_key
        and keyed_rows.rating is null
        and (
            keyed_rows.moment is null or not events.is_timed or keyed_rows.moment = events.moment
        )
order by keyed_rows.user_id, keyed_rows.item_id, keyed_rows.moment
limit 1;
