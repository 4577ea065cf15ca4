-- Excludes $negative_pairs from the training set of a split. A negative weight distinguishes these
-- rows from those that are hidden for other reasons.
insert into _store.held_out by name
select
    $split_id as split_id,
    events.user_key,
    events.item_key,
    1 as rating,
    -max(abs(events.weight)) as weight,
    events.moment,
    bool_or(events.is_timed) as is_timed,
    _store.is_auxiliary(events.kind, $funnel::varchar[][]) as is_evidence,
    'hidden' as role
from $events
semi join $negative_pairs
    on events.user_key = negative_pairs.user_key and events.item_key = negative_pairs.item_key
group by all;

with excluded as (
    select
        events.item_key,
        count(distinct events.user_key) as n_users
    from $events
    semi join $negative_pairs
        on events.user_key = negative_pairs.user_key and events.item_key = negative_pairs.item_key
    where events.weight > 0
    group by events.item_key
)

update _store.split_items
set
    n_train = split_items.n_train - excluded.n_users,
    is_kept = split_items.is_kept and (split_items.n_train > excluded.n_users or not $is_filtered)
from excluded
where split_items.split_id = $split_id and split_items.item_key = excluded.item_key;

delete from _store.split_items
where split_id = $split_id and n_train = 0 and n_test = 0;
