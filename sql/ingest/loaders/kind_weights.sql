-- One row per stored event kind, including NULL, with its weight per unit of quantity. Sorted by
-- descending weight, then by ascending frequency. $with_live includes posted events.
select
    lower(kind) as name,
    (sum(weight) / sum(coalesce(quantity, 1)))::float as unit_weight
from _store.events
where
    weight > 0
    and ($with_live or batch not in (
        select batches.batch from _store.batches
        where batches.is_live
    ))
group by name
order by unit_weight desc, count(*) asc, name asc;
