-- Inserts the erasures and copies of a ledger that are not yet stored.
insert into _store.erased_users by name
with ledger_erasures as (
    select
        unnest(
            from_json(
                $erasures::json,
                '[{"salt": "varchar", "id_hash": "varchar", "erased_at": "bigint",
                "erasure_id": "varchar", "event_hashes": "varchar[]"}]'
            ),
            max_depth := 2
        )
)

select
    salt,
    id_hash,
    -- An earlier release may have used the timestamp of an outlier event; see migration 0004.
    case
        when make_timestamp(erased_at) > now() at time zone 'UTC' + interval 1 year
            then now() at time zone 'UTC'
        else make_timestamp(erased_at)
    end as erased_at,
    erasure_id,
    coalesce(event_hashes, []) as event_hashes
from ledger_erasures
except
select
    salt,
    id_hash,
    erased_at,
    erasure_id,
    event_hashes
from _store.erased_users;

insert into _store.copies
select unnest($copies::varchar[]) as path
except
select path from _store.copies;
