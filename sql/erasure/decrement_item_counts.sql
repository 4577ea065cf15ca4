-- Subtracts $user_keys from each item's user count. Must run before their events are deleted.
with erased_counts as (
    select
        item_key,
        count(distinct user_key) as n_users
    from _store.events
    where rating is not null and user_key in (select unnest($user_keys::integer[]))
    group by item_key
)

update _store.items set n_ratings = items.n_ratings - erased_counts.n_users
from erased_counts
where items.item_key = erased_counts.item_key;
