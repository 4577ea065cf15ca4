-- One row per user, item and timestamp, so that such events stay in one partition. Goal events are
-- merged separately from auxiliary events.
select
    user_key,
    item_key,
    max(rating) as rating,
    sum(weight) as weight,
    moment,
    bool_or(is_timed) as is_timed,
    _store.is_auxiliary(kind, $funnel::varchar[][]) as is_evidence
from $events
group by all;
