-- One row: the pairs that returns and dislikes have cancelled, up to $batch and from
-- then to $last_batch.
with cancelled_pairs as (
    select
        user_key,
        min(batch) filter (where weight > 0) as first_batch,
        max(batch) filter (where weight < 0) > $batch as is_recent
    from _store.events
    where weight is not null and rating is null
    group by user_key, item_key
    having bool_or(weight > 0) and min(batch) filter (where weight < 0) <= $last_batch
),

active_pairs as (
    select min(batch) as first_batch from _store.events
    where weight > 0 and rating is not null and exists (select 1 from cancelled_pairs)
    group by user_key, item_key
),

all_pairs as (
    select first_batch from cancelled_pairs
    union all
    select first_batch from active_pairs
)

select
    (select count(*) from all_pairs) as n_pairs,
    (
        select count(*) from all_pairs
        where all_pairs.first_batch <= $batch
    ) as n_old_pairs,
    count(*) filter (where not is_recent and first_batch <= $batch) as n_cancelled_before,
    count(*) filter (where is_recent) as n_cancelled_since,
    count(distinct user_key) filter (where is_recent) as n_cancelling_users
from cancelled_pairs;
