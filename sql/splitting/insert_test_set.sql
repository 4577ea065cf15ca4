-- Stores a split's test events, and returns one row with the sizes of its partitions.
insert into _store.held_out by name
select
    $split_id as split_id,
    *
from $test_events;

-- One row per item: its user count in each partition, which determines cold start and the filter.
insert into _store.split_items by name
with item_counts as (
    select
        item_key,
        count(*) as n_pairs
    from $pairs
    group by item_key
),

-- Only implicit events can repeat a pair, so ratings skip the grouping.
test_pairs as (
    select
        user_key,
        item_key,
        false as is_repeat
    from _store.held_out
    where split_id = $split_id and weight is null and role != 'hidden'
    union all
    select
        user_key,
        item_key,
        bool_or(role = 'repeat') as is_repeat
    from _store.held_out
    where split_id = $split_id and weight is not null and role != 'hidden'
    group by user_key, item_key
),

test_counts as (
    select
        item_key,
        count(*) as n_pairs,
        count_if(is_repeat) as n_repeats
    from test_pairs
    group by item_key
)

select
    $split_id as split_id,
    item_counts.item_key,
    coalesce(test_counts.n_pairs, 0) as n_test,
    coalesce(test_counts.n_repeats, 0) as n_repeats,
    item_counts.n_pairs - coalesce(test_counts.n_pairs - test_counts.n_repeats, 0) as n_train,
    (n_train > 0 and n_test > 0) or not $is_filtered as is_kept
from item_counts
left join test_counts on item_counts.item_key = test_counts.item_key;

select
    sum(n_train) as n_train,
    sum(n_test) as n_test,
    sum(n_repeats) as n_repeats,
    count(*) filter (where is_kept) as n_kept_items
from _store.split_items
where split_id = $split_id;
