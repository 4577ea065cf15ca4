-- One row per epoch of each model's latest run. Loss functions differ between models, so the loss
-- is relative to that of the first epoch.
with latest_runs as (
    select
        runs.model,
        max(runs.run_id) as run_id
    from runs
    semi join split_stats on runs.split = split_stats.split and split_stats.is_current
    group by runs.model
)

select
    latest_runs.run_id as run,
    log.epoch,
    log.loss / nullif(first_value(log.loss) over (partition by log.run_id order by log.epoch), 0)
        as relative_loss
from training_log as log
inner join latest_runs on log.run_id = latest_runs.run_id
order by all;
