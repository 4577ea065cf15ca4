-- Each event with a seeded random key. Unlike `hash`, md5 is the same in every DuckDB version.
select
    events.*,
    md5_number_lower(concat_ws(
        chr(10),
        $seed,
        users.user_id,
        items.item_id,
        if(events.weight is not null and events.is_timed, events.moment, null)
    )) as random_key
from $events
inner join _store.users on events.user_key = users.user_key
inner join _store.items on events.item_key = items.item_key;
