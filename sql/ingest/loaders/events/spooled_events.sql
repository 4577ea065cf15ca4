-- One row per event of a spool, with the columns of StagedEvents.rows.
select
    user_id::varchar as user_text,
    item_id::varchar as item_text,
    rating::double as rating,
    moment::bigint as moment,
    kind::varchar as kind,
    quantity::double as quantity,
    weight::double as weight,
    price::double as price
from $spooled;
