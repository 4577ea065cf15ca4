-- One row per user who may have several events for one item. A single scan excludes nearly all
-- users: those whose rows are contiguous, with strictly increasing item keys.
with transitions as (
    select
        user_key,
        coalesce(user_key = lag(user_key) over () and item_key > lag(item_key) over (), false)
            as is_increasing
    from _store.events
)

select user_key from transitions
where not is_increasing
group by user_key
having count(*) > 1;
