-- For three users: their latest items, and their stored list from the live run.
with live_run as (
    select runs.run_id from runs
    where list_contains(runs.live_for, 'recommend')
),

lists as (
    select recommendations.* from recommendations
    semi join live_run on recommendations.run_id = live_run.run_id
    where recommendations.rank <= 10
    qualify dense_rank() over (order by length(user_id), user_id) <= 3
),

histories as (
    select
        ratings.*,
        row_number() over (
            partition by ratings.user_id
            order by ratings.rated_at desc, ratings.rating desc, ratings.item_id asc
        ) as rank
    from ratings
    semi join lists on ratings.user_id = lists.user_id
    qualify rank <= 10
),

sample_items as (
    select * from lists
    union all by name
    select * from histories
)

select
    sample_items.user_id,
    sample_items.run_id,
    sample_items.rank,
    coalesce(items.title, items.item_id) as title,
    sample_items.rating
from sample_items
inner join items on sample_items.item_id = items.item_id
order by length(sample_items.user_id), sample_items.user_id, sample_items.run_id, sample_items.rank;
