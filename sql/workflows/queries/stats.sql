-- One row: the statistics of the dataset, and of the current split if there is one.
with current_stats as (
    select * from split_stats
    where is_current
)

select
    dataset_stats.*,
    current_stats.* exclude (settings, is_current)
from dataset_stats
left join current_stats on true;
