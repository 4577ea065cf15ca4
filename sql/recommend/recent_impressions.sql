-- One row per user with impressions in the last `$hours`, with the keys of the listed items.
select
    recent.user_id,
    list(distinct items.item_key) as item_keys
from (
    select
        user_id,
        unnest(item_ids) as item_id
    from _store.lists
    where user_id is not null and shown_at > now() at time zone 'UTC' - to_hours($hours)
) as recent
inner join _store.items on recent.item_id = items.item_id
group by recent.user_id;
