-- One row per scenario or arm, and user: the user's lists, and outcomes since the first list.
create or replace view _store.outcomes as
with later_events as (
    select
        stored.user_id,
        stored.item_id,
        coalesce(stored.happened_at, batches.ingested_at) as happened_at,
        coalesce(stored.weight > 0, true) as is_positive,
        coalesce(stored.weight > 0, stored.rating is not null)
        and not _store.is_auxiliary(stored.kind, settings.funnel) as is_goal,
        stored.weight < 0
        and (stored.quantity < 0 or regexp_matches(stored.kind, '(?i)return|refund|cancel'))
            as is_return,
        abs(stored.price * coalesce(stored.quantity, 1))::double as amount
    from _store.named_events as stored
    inner join _store.batches on stored.batch = batches.batch
    cross join _store.settings
    where
        coalesce(stored.happened_at, batches.ingested_at)
        >= (select min(lists.shown_at) from _store.lists)
),

lists_with_hit as (
    select distinct lists.request_id
    from _store.lists
    inner join later_events
        on
            lists.user_id = later_events.user_id
            and later_events.happened_at between lists.shown_at and lists.shown_at + interval 7 day
    where later_events.is_positive and list_contains(lists.item_ids, later_events.item_id)
),

user_lists as (
    select
        lists.experiment,
        lists.scenario,
        lists.user_id,
        min(lists.shown_at) as first_shown_at,
        count(*) as n_lists,
        count(lists_with_hit.request_id) as n_followed
    from _store.lists
    left join lists_with_hit on lists.request_id = lists_with_hit.request_id
    group by lists.experiment, lists.scenario, lists.user_id
)

select
    user_lists.experiment,
    user_lists.scenario,
    user_lists.user_id,
    user_lists.n_lists,
    user_lists.n_followed,
    count(*) filter (where later_events.is_goal) as goals,
    coalesce(sum(later_events.amount) filter (where later_events.is_goal), 0)
    - coalesce(sum(later_events.amount) filter (where later_events.is_return), 0) as revenue
from user_lists
left join _store.experiments on user_lists.experiment = experiments.experiment
left join later_events
    on
        user_lists.user_id = later_events.user_id
        and user_lists.first_shown_at <= later_events.happened_at
        and later_events.happened_at <= coalesce(experiments.stopped_at, 'infinity'::timestamp)
group by
    user_lists.experiment,
    user_lists.scenario,
    user_lists.user_id,
    user_lists.n_lists,
    user_lists.n_followed;

-- The half-width, in standard errors, of a 95 % interval that is valid under repeated testing: a
-- normal-mixture confidence sequence. The 5 % is divided among the treatment arms.
create or replace macro _store.compute_critical_value(n_users, n_treatments) as
sqrt((1 + 100 / n_users) * (ln(1 + n_users / 100) + 2 * ln(n_treatments / 0.05)));

create or replace view _store.results as
with arms as (
    select
        experiment,
        unnest(arms) as scenario,
        unnest(range(len(arms))) as arm,
        len(arms) - 1 as n_treatments
    from _store.experiments
),

totals as (
    select
        experiment,
        scenario,
        count(user_id) as n_users,
        sum(n_lists)::bigint as n_lists,
        sum(n_followed) / sum(n_lists) filter (where user_id is not null) as hit_rate,
        avg(goals) filter (where user_id is not null) as goals_per_user,
        avg(revenue) filter (where user_id is not null) as revenue_per_user,
        -- The variance has a floor, since one more user could differ even if all so far are equal.
        case when count(*) > 1 then greatest(var_samp(goals), 1 / count(*)) / count(*) end
            as variance
    from _store.outcomes
    group by experiment, scenario
),

comparisons as (
    select
        coalesce(arms.experiment, totals.experiment) as experiment,
        coalesce(arms.scenario, totals.scenario) as scenario,
        arms.arm,
        coalesce(totals.n_users, 0) as n_users,
        coalesce(totals.n_lists, 0) as n_lists,
        totals.hit_rate,
        totals.goals_per_user,
        totals.revenue_per_user,
        case
            when arms.arm > 0
                then totals.goals_per_user - first_value(totals.goals_per_user) over by_arm
        end as lift,
        case
            when arms.arm > 0
                then
                    sqrt(totals.variance + first_value(totals.variance) over by_arm)
                    * _store.compute_critical_value(
                        least(totals.n_users, first_value(totals.n_users) over by_arm),
                        arms.n_treatments
                    )
        end as margin
    from arms
    full join totals on arms.experiment = totals.experiment and arms.scenario = totals.scenario
    window by_arm as (partition by arms.experiment order by arms.arm)
)

select
    * exclude (arm, lift, margin),
    lift - margin as lift_low,
    lift + margin as lift_high
from comparisons
order by experiment nulls last, arm, scenario nulls last;

create or replace view results as
select * from _store.results;

comment on view results is
'One row per scenario or arm: its users'' outcomes after their first list.';
