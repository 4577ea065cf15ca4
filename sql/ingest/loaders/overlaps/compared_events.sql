-- One row per staged event (batch is NULL) and per stored event that it may duplicate, with the
-- columns that identify an event. Quantity is compared instead of weight, because kind weights may
-- have changed. Kind or quantity is ignored if one side was read without that column; the sign of
-- the weight then still distinguishes a return from a purchase.
-- If some events have no kind, goal events and returns are compared without their kinds. Live
-- auxiliary events always keep their kind, so that a view never matches the purchase after it.
-- Live events are not compared with each other: their event ids already deduplicate them.
with live_batches as (
    select batch from _store.batches
    where is_live
),

combined_events as (
    select
        staged_row,
        null as batch,
        $is_live as is_live,
        user_key,
        item_key,
        moment,
        kind,
        quantity,
        weight
    from $incoming
    union all
    select
        null as staged_row,
        batch,
        batch in (select live_batches.batch from live_batches) as is_live,
        user_key,
        item_key,
        moment,
        kind,
        quantity,
        weight
    from _store.events
    where
        not ($is_live and is_live)
        and (
            not $is_timed
            or moment between epoch_us($first_time::timestamp) - $tolerance_us
            and epoch_us($last_time::timestamp) + $tolerance_us
        )
),

shared_columns as (
    select
        count(kind) filter (where batch is null) > 0
        and count(kind) filter (where batch is not null) > 0 as has_kinds,
        count(kind) < count(*) as has_kindless_events,
        count(quantity) = count(*) as has_quantities
    from combined_events
)

select
    staged_row,
    batch,
    is_live,
    user_key,
    item_key,
    if($is_timed, moment, 0) as match_time_us,
    case
        when weight > 0 and _store.is_auxiliary(kind, settings.funnel)
            then if(has_kinds or is_live, lower(kind), null)
        when has_kinds and not (has_kindless_events and settings.funnel is not null)
            then lower(kind)
    end as kind,
    if(has_quantities, quantity, sign(weight)) as quantity
from combined_events
cross join shared_columns
cross join _store.settings;
