-- Subtracts $user_keys from the item counts of a split. The split's item filter does not change.
update _store.split_items
set
    n_train = split_items.n_train - erased_counts.n_train,
    n_test = split_items.n_test - erased_counts.n_test,
    n_repeats = split_items.n_repeats - erased_counts.n_repeats
from (
    with split_events as (
        select
            user_key,
            item_key,
            'train' as partition_name
        from _store.unfiltered_training_set($split_id, $batch)
        union all
        select
            user_key,
            item_key,
            role as partition_name
        from _store.held_out
        where split_id = $split_id
    )

    select
        item_key,
        count(distinct user_key) filter (where partition_name = 'train') as n_train,
        count(distinct user_key) filter (where partition_name in ('new', 'repeat')) as n_test,
        count(distinct user_key) filter (where partition_name = 'repeat') as n_repeats
    from split_events
    where user_key in (select unnest($user_keys::integer[]))
    group by item_key
) as erased_counts
where split_items.split_id = $split_id and split_items.item_key = erased_counts.item_key;

delete from _store.split_items
where split_id = $split_id and n_train = 0 and n_test = 0;
