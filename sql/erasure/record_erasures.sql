-- Stores a salted hash of each of $user_ids. Must run before their events are deleted. Events that
-- postdate the erasure in some time zone are hashed too, since their timestamps can't identify them
-- as old.
insert into _store.erased_users by name
with salts as (
    select coalesce(min(salt), $new_salt) as salt from _store.erased_users
),

late_events as (
    select
        users.user_id,
        list(
            distinct sha256(
                concat_ws(':', salts.salt, users.user_id, items.item_id, events.moment // 1000000)
            )
        ) as event_hashes
    from _store.events
    inner join _store.users on events.user_key = users.user_key
    inner join _store.items on events.item_key = items.item_key
    cross join salts
    where
        events.is_timed
        and events.moment > epoch_us(now() - to_hours($max_zone_difference_hours))
        and list_contains($user_ids::varchar[], users.user_id)
    group by users.user_id
)

select
    salts.salt,
    sha256(salts.salt || requested.user_id) as id_hash,
    now() at time zone 'UTC' as erased_at,
    uuid()::varchar as erasure_id,
    list_sort(coalesce(late_events.event_hashes, [])) as event_hashes
from unnest($user_ids::varchar[]) as requested (user_id)
cross join salts
left join late_events on requested.user_id = late_events.user_id;
