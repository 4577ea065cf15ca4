-- One row per erasure of any of the $ids. Only a restored database has several salts.
with salts as (
    select distinct salt from _store.erased_users
)

select
    candidates.*,
    erased_users.salt,
    erased_users.erased_at,
    erased_users.event_hashes
from $ids as candidates
cross join salts
inner join _store.erased_users
    on erased_users.id_hash = sha256(salts.salt || candidates.id::varchar);
