-- DuckDB 1 checks a view against the column types that it was created with, so this file runs again
-- whenever an item file changes the columns.
create or replace view _store.named_details as
select
    items.item_id,
    details.* exclude (_item_key)
from _store.item_details as details
inner join _store.items on details._item_key = items.item_key;

create or replace view item_details as
select * from _store.named_details;

comment on view item_details is 'One row per item of the item files, with all their columns.';
