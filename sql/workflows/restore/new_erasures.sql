-- The erasures that the copy lacked. Those that it had are not reapplied, since the user may have
-- new events.
select
    merged.salt,
    merged.id_hash
from _store.erased_users as merged
anti join $initial_erasures
    on
        merged.id_hash = initial_erasures.id_hash
        and merged.erasure_id is not distinct from initial_erasures.erasure_id
        and (merged.erasure_id is not null or merged.erased_at <= initial_erasures.erased_at);
