-- One row per title, list of genres and retirement that a load changed, with its previous value.
with compared as (
    select
        items.item_key,
        unnest(['title', 'genres', 'is_retired']) as field,
        unnest([
            previous_items.title,
            to_json(previous_items.genres)::varchar,
            previous_items.is_retired::varchar
        ]) as previous_value,
        unnest([
            previous_items.title is distinct from items.title,
            previous_items.genres != items.genres,
            previous_items.is_retired != items.is_retired
        ]) as is_changed
    from _store.items
    inner join $previous_items on items.item_key = previous_items.item_key
)

select
    item_key,
    field,
    previous_value
from compared
where is_changed;
