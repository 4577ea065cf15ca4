-- One row: the items that were active before a load and those that it retired, in all and among
-- the items that an earlier item file described.
select
    count(*) as n_active,
    count(*) filter (where items.is_retired) as n_retired,
    count(*) filter (where previous_items.is_described) as n_described,
    count(*) filter (where previous_items.is_described and items.is_retired) as n_described_retired
from $previous_items
inner join _store.items on previous_items.item_key = items.item_key
where previous_items.is_active;
