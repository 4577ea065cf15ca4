-- The stored ids and rejected-row tokens whose hashes are in $new_erasures.
with candidates as (
    select id from $stored_ids
    union
    select id::varchar as id from $tokens
),

salts as (
    select distinct salt from $new_erasures
)

select distinct candidates.id
from candidates
cross join salts
semi join $new_erasures on new_erasures.id_hash = sha256(salts.salt || candidates.id)
order by candidates.id;
