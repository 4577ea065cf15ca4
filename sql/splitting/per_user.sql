-- The per-user split. One row per test event.
--
-- Sort each user's n events by timestamp (`moment`). The first floor(0.8 n), and at least one, are
-- the training set, and the rest are the test set. 0.8 is $train_numerator / $train_denominator:
-- with integers, 0.8 × 35 is never 27.999. Leave-last trains on the first n - $last instead.
with train_sizes as (
    select
        user_key,
        greatest(1, coalesce(count(*) - $last, count(*) * $train_numerator // $train_denominator))
            as n_train
    from $events
    group by user_key
),

numbered_events as (
    select
        events.*,
        -- Item ids order equal timestamps. For a random order, shuffle_ties.sql runs afterwards.
        row_number() over (
            partition by events.user_key order by events.moment, item_order.item_position
        ) as position
    from $events
    inner join _store.item_order on events.item_key = item_order.item_key
)

select numbered_events.* exclude (position)
from numbered_events
inner join train_sizes on numbered_events.user_key = train_sizes.user_key
where numbered_events.position > train_sizes.n_train;
