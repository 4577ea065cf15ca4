-- One row per attribute feature of a run, with its items and their effects.
select
    name,
    content,
    low,
    high,
    list(item_key order by item_key) as item_keys,
    list(effect order by item_key) as effects,
    list(relative_effect order by item_key) as relative_effects
from _store.attribute_effects
where run_id = $run_id
group by name, content, low, high
order by name, content, low;
