-- One row per user-item pair of the training set, with its rating or its events' summed weight.
select
    user_key,
    item_key,
    rating as value
from $events
where not $is_implicit
union all
select
    user_key,
    item_key,
    sum(weight) as value
from $events
where $is_implicit
group by user_key, item_key;
