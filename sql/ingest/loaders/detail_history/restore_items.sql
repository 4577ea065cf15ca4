-- Restores titles, genres and retirements, after the table of details is restored.
update _store.items set title = restored.previous_value
from $restored
where items.item_key = restored._key and restored.field = 'title';

update _store.items set genres = restored.previous_value::json::varchar[]
from $restored
where items.item_key = restored._key and restored.field = 'genres';

update _store.items set is_retired = (restored.previous_value = 'true')
from $restored
where
    items.item_key = restored._key
    and restored.field = 'is_retired'
    and items.item_key not in (select withdrawn.item_key from _store.withdrawn_items as withdrawn);

-- An item that only this load added is hidden, not deleted: a run may reference it.
update _store.items set is_dropped = true
where
    item_key in (
        select restored._key from $restored
        where restored.field = 'row'
    )
    and item_key not in (select events.item_key from _store.events)
    and title is null and genres = [];
