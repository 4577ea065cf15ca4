-- Stores a split of $sampled_users. The test events of users without `is_tested` are hidden.
insert into _store.left_out_users by name
select
    $split_id as split_id,
    users.user_key
from _store.users
anti join $sampled_users on users.user_key = sampled_users.user_key
order by users.user_key;

insert into _store.held_out by name
select
    held_out.* replace (
        $split_id as split_id,
        if(sampled_users.is_tested, held_out.role, 'hidden') as role
    )
from _store.held_out
inner join $sampled_users on held_out.user_key = sampled_users.user_key
where held_out.split_id = $full_split_id;

-- The filter keeps the full split's items, except those with no training pair in the sample.
insert into _store.split_items by name
with train_counts as (
    select
        item_key,
        count(distinct user_key) as n_pairs
    from _store.unfiltered_training_set($split_id, $batch)
    group by item_key
),

test_counts as (
    select
        item_key,
        count(distinct user_key) as n_pairs,
        count(distinct user_key) filter (where role = 'repeat') as n_repeats
    from _store.held_out
    where split_id = $split_id and role != 'hidden'
    group by item_key
)

select
    $split_id as split_id,
    full_items.item_key,
    coalesce(test_counts.n_pairs, 0) as n_test,
    coalesce(test_counts.n_repeats, 0) as n_repeats,
    coalesce(train_counts.n_pairs, 0) as n_train,
    full_items.is_kept and (train_counts.n_pairs is not null or not $is_filtered) as is_kept
from _store.split_items as full_items
left join train_counts on full_items.item_key = train_counts.item_key
left join test_counts on full_items.item_key = test_counts.item_key
where
    full_items.split_id = $full_split_id
    and coalesce(train_counts.n_pairs, test_counts.n_pairs) is not null;
