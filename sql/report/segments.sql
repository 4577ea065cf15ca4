-- The hit rate of the best ranking model and of `popular`, by history length and by each user
-- attribute. A group needs 20 users, so that it identifies no individual.
with split_runs as (
    select
        leaderboard.*,
        (select bool_or(ingests.is_implicit) from ingests) as is_implicit
    from leaderboard
    semi join split_stats on leaderboard.split = split_stats.split and split_stats.is_current
),

selected_runs as (
    select
        arg_max(run_id, if(is_implicit, ndcg_at_10, ndcg_liked_at_10)) as best_run_id,
        max(run_id) filter (where model = 'popular') as popular_run_id
    from split_runs
),

hits as (
    select
        user_id,
        max(value) filter (where run_id = selected_runs.best_run_id) as best_hit,
        max(value) filter (where run_id = selected_runs.popular_run_id) as popular_hit
    from $user_metrics
    cross join selected_runs
    where
        metric = 'hit_rate_at_10'
        and run_id in (selected_runs.best_run_id, selected_runs.popular_run_id)
    group by user_id
),

history_lengths as (
    select
        hits.user_id,
        count(train.item_id) as n_items
    from hits
    left join train on hits.user_id = train.user_id
    group by hits.user_id
),

user_attributes as (
    select
        user_id as _segment_user_id,
        columns(*)::varchar
    from $user_details
),

members as (
    select
        user_id,
        'Items in their history' as segment,
        len(list_filter([1, 5, 20, 100], lambda threshold: n_items >= threshold)) + 1 as sort_key,
        ['none', '1 to 4', '5 to 19', '20 to 99', '100 or more'][sort_key] as segment_value
    from history_lengths
    union all
    select
        _segment_user_id as user_id,
        segment,
        9 as sort_key,
        segment_value
    from user_attributes
    unpivot (segment_value for segment in (columns(* exclude (_segment_user_id))))
    where segment != 'user_id'
)

select
    members.segment,
    members.segment_value,
    count(*) as n_users,
    avg(hits.best_hit) as best_hit_rate,
    avg(hits.popular_hit) as popular_hit_rate
from members
inner join hits on members.user_id = hits.user_id
group by members.segment, members.sort_key, members.segment_value
having count(*) >= 20
qualify
    row_number() over (
        partition by members.segment order by count(*) desc, members.segment_value
    ) <= 6
order by members.sort_key = 9 asc, members.segment asc, members.sort_key asc, n_users desc;
