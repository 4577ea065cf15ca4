select
    run_id as run,
    live_for,
    started_at,
    split,
    n_new_ratings
from runs
where is_live
order by run_id;
