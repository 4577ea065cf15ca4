-- An expression's value for each item. A column name that is in both tables resolves to `items`,
-- since that is the inner query.
select
    item_details.item_id,
    (
        select (
            $expression
        ) from main.items
        where items.item_id = item_details.item_id
    ) as value
from (
    select
        items.item_id,
        details.* exclude (item_id)
    from _store.items
    left join _store.named_details as details on items.item_id = details.item_id
) as item_details
semi join main.items as listed on item_details.item_id = listed.item_id
