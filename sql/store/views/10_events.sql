-- These files use CASE, never if(): a DuckDB 1.x shell can't run if() as DuckDB 2 stores it.

-- One row per event that was valid after batch `as_of`: the latest rating of each pair, or every
-- implicit event. Only implicit events have a weight. Events dropped after `as_of` are included,
-- and a rating that replaced a dropped one is not. Events cancelled by a dislike or a return have a
-- NULL rating. `with_cancelled` includes them for splits, which apply their own cancellations.
create or replace macro _store.events_at(as_of, with_cancelled := true) as table
    with dropped_rows as not materialized (
        select * exclude (replaced_in) replace (coalesce(rating, 1) as rating)
        from _store.dropped_events
        where
            (rating is not null or (with_cancelled and weight > 0))
            and batch <= as_of and dropped_in > as_of
            and (weight is not null or coalesce(replaced_in > as_of, true))
    )

    select
        events.user_key,
        events.item_key,
        coalesce(events.rating, 1) as rating,
        events.weight,
        events.kind,
        events.moment,
        events.is_timed,
        events.batch
    from _store.events
    anti join dropped_rows
        on
            events.user_key = dropped_rows.user_key and events.item_key = dropped_rows.item_key
            and dropped_rows.weight is null
    where
        (events.rating is not null or (with_cancelled and events.weight > 0))
        and events.batch <= as_of
        and (events.weight is not null or coalesce(events.superseded_in > as_of, true))
    union all
    select * exclude (dropped_in) from dropped_rows
    qualify
        weight is not null or dropped_in = min(dropped_in) over (partition by user_key, item_key);

-- Whether an item is excluded from all lists: it is retired, or occurred only in a dropped batch.
create or replace macro _store.is_unlisted(is_retired, is_dropped, n_ratings) as
is_retired or (is_dropped and n_ratings = 0);

-- An event's timestamp, or NULL if it has none and `moment` is only a sequence number.
create or replace macro _store.to_timestamp(moment, is_timed) as
case when is_timed then make_timestamp(moment) end;

-- One row per user and item: the current rating, or the latest implicit event.
create or replace view _store.pairs as
select
    user_key,
    item_key,
    rating,
    moment,
    is_timed
from _store.events
where weight is null and rating is not null and superseded_in is null
union all
select
    user_key,
    item_key,
    max(rating) as rating,
    max(moment) as moment,
    arg_max(is_timed, moment) as is_timed
from _store.events
where weight is not null and rating is not null
group by user_key, item_key;

create or replace view _store.named_events as
select
    users.user_id,
    items.item_id,
    events.*,
    _store.to_timestamp(events.moment, events.is_timed) as happened_at
from _store.events
inner join _store.users on events.user_key = users.user_key
inner join _store.items on events.item_key = items.item_key;

create or replace view event_history as
select
    user_id,
    item_id,
    kind,
    weight,
    case when weight is null then rating end as rating,
    happened_at,
    batch,
    price::double as price
from _store.named_events
where weight is null or weight > 0;

comment on view event_history is
'One row per stored event, except negative events. An implicit event has a weight and no rating.';

create or replace view negative_events as
select
    user_id,
    item_id,
    kind,
    weight,
    happened_at,
    batch
from _store.named_events
where weight < 0;

comment on view negative_events is 'One row per dislike or return: an event of negative weight.';

create or replace view rating_history as
select
    user_id,
    item_id,
    rating,
    happened_at as rated_at,
    batch,
    superseded_in
from _store.named_events
where weight is null or weight > 0;

comment on view rating_history is
'One row per ingested row: superseded ratings too, and items seen but not rated (rating NULL).';

create or replace view ratings as
select
    users.user_id,
    items.item_id,
    pairs.rating,
    _store.to_timestamp(pairs.moment, pairs.is_timed) as rated_at
from _store.pairs
inner join _store.users on pairs.user_key = users.user_key
inner join _store.items on pairs.item_key = items.item_key;

comment on view ratings is 'One row per user and item: the latest rating, or 1 for any events.';

create or replace view items as
select
    item_id,
    title,
    genres,
    n_ratings,
    is_retired
from _store.items
where not (is_dropped and n_ratings = 0);

comment on view items is 'One row per item that has an event or is in the catalog.';

create or replace view dataset_stats as
with totals as (
    select
        count(distinct user_key) as n_users,
        count(distinct item_key) as n_items,
        count(*) as n_ratings,
        min(rating) as min_rating,
        max(rating) as max_rating
    from _store.pairs
)

select
    n_users,
    n_items,
    n_ratings,
    100 * (1 - n_ratings / nullif(n_users * n_items, 0)) as sparsity_pct,
    min_rating,
    max_rating
from totals;

comment on view dataset_stats is 'One row: the size, sparsity and scale of the current ratings.';

create or replace view ingests as
with loads as (
    select
        batch,
        string_agg(source, ', ' order by subject) as source,
        min(ingested_at) as ingested_at,
        max(case when subject = 'item' then n_described else 0 end) as n_described_items,
        max(case when subject = 'user' then n_described else 0 end) as n_described_users
    from _store.detail_loads
    group by batch
),

-- The counts are of events, so they are 0 for a batch of only items or users.
all_batches as (
    select * exclude (dropped_in) from _store.batches
    where dropped_in is null
    union all by name
    select
        loads.batch,
        loads.source,
        loads.ingested_at,
        (select coalesce(bool_or(batches.is_implicit), false) from _store.batches) as is_implicit,
        0 as n_rows,
        0 as n_loaded,
        0 as n_superseded,
        0 as n_unrated,
        0 as n_rejected,
        0 as n_already_stored,
        0 as n_anonymous,
        0 as n_no_purchase,
        0 as n_erased,
        0 as n_no_item,
        false as is_live
    from loads
    anti join _store.batches on loads.batch = batches.batch
)

select
    all_batches.* replace (
        case when all_batches.is_implicit then 0 else all_batches.n_unrated end as n_unrated
    ),
    case when all_batches.is_implicit then all_batches.n_unrated else 0 end as n_negative,
    coalesce(loads.n_described_items, 0) as n_described_items,
    coalesce(loads.n_described_users, 0) as n_described_users
from all_batches
left join loads on all_batches.batch = loads.batch
order by all_batches.batch;

comment on view ingests is 'One row per ingest, with its row counts by outcome.';

create or replace view rejected_rows as
select * from _store.rejected_rows;

comment on view rejected_rows is 'One row per unreadable row that --skip-bad-rows skipped.';

-- The sort order of item ids, which breaks all ties: integers by value, then other ids as text.
create or replace view _store.item_order as
select
    item_key,
    (row_number() over (order by id_number, item_id))::integer as item_position
from _store.items;
