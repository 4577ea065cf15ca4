create or replace view _store.current_split as
select
    split_id,
    batch,
    repeats
from _store.splits
where is_current;

-- One row per event of the current split.
create or replace view _store.current_sides as
select
    true as is_train,
    true as is_used,
    train.* exclude (batch, kind)
from
    _store.unfiltered_training_set(
        (select current_split.split_id from _store.current_split),
        (select current_split.batch from _store.current_split)
    ) as train
union all by name
select
    false as is_train,
    _store.is_scored(held_out.role, current_split.repeats) as is_used,
    held_out.* exclude (split_id, role, is_evidence)
from _store.held_out
inner join _store.current_split on held_out.split_id = current_split.split_id
where held_out.role != 'hidden';

-- One row per partition, user and item of the current split, with the item's flags.
create or replace view _store.current_rows as
with pairs as (
    select * exclude (weight) from _store.current_sides
    where weight is null
    union all by name
    select
        is_train,
        is_used,
        user_key,
        item_key,
        rating,
        max(moment) as moment,
        arg_max(is_timed, moment) as is_timed
    from _store.current_sides
    where weight is not null
    group by all
),

current_items as (
    select
        split_items.item_key,
        items.item_id,
        split_items.is_kept,
        split_items.n_train = 0 as is_cold
    from _store.split_items
    inner join _store.current_split on split_items.split_id = current_split.split_id
    inner join _store.items on split_items.item_key = items.item_key
)

select
    users.user_id,
    current_items.item_id,
    pairs.rating,
    _store.to_timestamp(pairs.moment, pairs.is_timed) as rated_at,
    pairs.is_train,
    current_items.is_kept and pairs.is_used as is_kept,
    current_items.is_cold
from pairs
inner join current_items on pairs.item_key = current_items.item_key
inner join _store.users on pairs.user_key = users.user_key;

create or replace view train as
select * exclude (is_train, is_kept, is_cold) from _store.current_rows
where is_train;

comment on view train is 'One row per user and item in the training set of the current split.';

create or replace view test as
select * exclude (is_train, is_kept, is_cold) from _store.current_rows
where not is_train;

comment on view test is 'One row per user and item in the test set of the current split.';

create or replace view train_filtered as
select * exclude (is_train, is_kept, is_cold) from _store.current_rows
where is_train and is_kept;

comment on view train_filtered is
'One row per training pair that models are fitted on: its item is in both sets, or --no-filter.';

create or replace view test_filtered as
select * exclude (is_train, is_kept, is_cold) from _store.current_rows
where not is_train and is_kept;

comment on view test_filtered is
'One row per test pair that is evaluated: filtered, and a repeat only if repeats are allowed.';

create or replace view coldstart as
select * exclude (is_train, is_kept, is_cold) from _store.current_rows
where not is_train and is_cold;

comment on view coldstart is 'One row per test pair whose item is not in the training set.';

-- One row per split and training event. DuckDB 1 can't call a macro for each row of a table, so
-- recsql/store/views.py redefines this view with one call per split.
create or replace view _store.split_training_events as
select
    0 as split_id,
    *
from _store.unfiltered_training_set(0, 0);

create or replace view split_ratings as
with events as (
    select
        'train' as side,
        true as is_scored,
        * exclude (batch, kind)
    from _store.split_training_events
    union all by name
    select
        'test' as side,
        _store.is_scored(held_out.role, splits.repeats) as is_scored,
        held_out.* exclude (role, is_evidence)
    from _store.held_out
    inner join _store.splits on held_out.split_id = splits.split_id
    where splits.parent_id is null and held_out.role != 'hidden'
)

select
    splits.name as split,
    events.side,
    users.user_id,
    items.item_id,
    max(events.rating) as rating,
    max(_store.to_timestamp(events.moment, events.is_timed)) as rated_at,
    bool_or(events.is_scored and split_items.is_kept) as is_used
from events
inner join _store.splits on events.split_id = splits.split_id
inner join _store.split_items
    on events.split_id = split_items.split_id and events.item_key = split_items.item_key
inner join _store.users on events.user_key = users.user_key
inner join _store.items on events.item_key = items.item_key
group by splits.name, events.side, users.user_id, items.item_id;

comment on view split_ratings is 'One row per split, side, user and item, for every split.';

create or replace view split_stats as
with counts as (
    select
        split_id,
        sum(n_train)::bigint as n_train,
        sum(n_test)::bigint as n_test,
        count(*) filter (where n_train = 0) as n_test_only_items,
        count(*) filter (where n_test = 0) as n_train_only_items,
        count(*) filter (where n_train > 0 and n_test > 0) as n_common_items,
        sum(case when n_train = 0 then n_test else 0 end)::bigint as n_coldstart,
        sum(case when is_kept then n_train else 0 end)::bigint as n_train_filtered,
        sum(case when is_kept then n_test else 0 end)::bigint as n_test_with_repeats,
        sum(case when is_kept then n_repeats else 0 end)::bigint as n_test_repeats
    from _store.split_items
    group by split_id
)

select
    splits.name as split,
    counts.* exclude (split_id, n_test_with_repeats, n_test_repeats),
    counts.n_test_with_repeats - case when splits.repeats then 0 else counts.n_test_repeats end
        as n_test_filtered,
    splits.method,
    splits.settings,
    splits.is_filtered,
    splits.is_current,
    splits.repeats,
    counts.n_test_repeats,
    splits.funnel[1] as goal
from _store.splits
inner join counts on splits.split_id = counts.split_id
where splits.parent_id is null
order by splits.split_id;

comment on view split_stats is 'One row per split: its sizes, cold-start counts and method.';
