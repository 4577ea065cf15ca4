-- One row per user with an accepted row. Details are keyed by id, since only users with events have
-- an integer key.
select distinct
    file_rows.id,
    file_rows.id as _key
from $file_rows
anti join $rejects on file_rows.line = rejects.line
where file_rows.id is not null;
