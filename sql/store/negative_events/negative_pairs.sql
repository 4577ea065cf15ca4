-- One row per user-item pair that is disliked or fully returned after $events. An acquisition is an
-- event of the kind with the highest weight, or of a kind for which the same pair has a negative
-- quantity. Events with no kind are treated as one more kind.
with user_weights as (
    select
        lower(kind) as kind,
        user_key,
        (sum(weight) / sum(coalesce(quantity, 1)))::float as unit_weight
    from $events
    where weight > 0
    group by lower(kind), user_key
),

kinds as (
    select
        kind,
        count(*) as n_users,
        quantile_disc(unit_weight, 0.5) as unit_weight
    from user_weights
    group by kind
),

negatives as (
    select
        user_key,
        item_key,
        lower(kind) as kind,
        quantity < 0 as has_negative_quantity,
        quantity < 0 or regexp_matches(kind, '(?i)return|refund|cancel') as is_return
    from $events
    where weight < 0
),

-- A higher-weighted kind that only one or two users have must not change what all returns cancel.
min_users as (
    select least(3, count(distinct user_key), (select max(kinds.n_users) from kinds)) as n_users
    from negatives
    where is_return
),

acquisition_kinds as (
    select kind from kinds
    where unit_weight >= (
        select max(common.unit_weight) from kinds as common
        where common.n_users >= (select min_users.n_users from min_users)
    )
),

candidates as (
    select
        user_key,
        item_key,
        list(distinct kind) filter (where has_negative_quantity) as returned_kinds
    from negatives
    group by user_key, item_key
),

candidate_events as (
    select
        events.*,
        candidates.returned_kinds
    from $events
    inner join candidates
        on events.user_key = candidates.user_key and events.item_key = candidates.item_key
),

quantity_changes as (
    select
        user_key,
        item_key,
        moment,
        weight < 0 as is_negative,
        -- Events without a timestamp are ordered by batch.
        if(is_timed, 0, batch) as untimed_batch,
        abs(coalesce(quantity, 1))::decimal(38, 9) as units,
        case
            when not is_negative then units
            when quantity < 0 or regexp_matches(kind, '(?i)return|refund|cancel') then -units
            -- A dislike cancels all earlier events.
            else -sum(units) over (partition by user_key, item_key)
        end as change
    from candidate_events
    where
        weight < 0 or kind is null or list_contains(returned_kinds, lower(kind))
        or lower(kind) in (select acquisition_kinds.kind from acquisition_kinds)
),

balances as (
    select
        *,
        sum(change) over (
            partition by user_key, item_key order by moment, untimed_batch, is_negative
        ) as balance
    from quantity_changes
)

-- The quantity owned is clamped at zero, so it is zero if the running balance ends at its minimum.
select
    user_key,
    item_key
from balances
group by user_key, item_key
having sum(change) <= least(min(balance), 0);
