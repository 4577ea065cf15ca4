-- The goal events, plus each user's first auxiliary event if it precedes them. A user's first row
-- is always in the training set, so this lets their first goal event be a test event.
with first_goal_times as (
    select
        user_key,
        min(moment) as moment
    from $goal_events
    group by user_key
)

select * from $goal_events
union all
select auxiliary_events.* from $auxiliary_events
inner join first_goal_times
    on
        auxiliary_events.user_key = first_goal_times.user_key
        and auxiliary_events.moment < first_goal_times.moment
qualify
    row_number() over (partition by auxiliary_events.user_key order by auxiliary_events.moment) = 1;
