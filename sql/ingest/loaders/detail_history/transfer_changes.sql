-- Transfers a reverted load's previous values to the next load that set each field. A load in
-- between has an entry only if it converted the column's type.
update _store.detail_changes as later set previous_value = reverted.previous_value
from $reverted
where
    later.subject = $subject
    and later.detail_key = reverted.detail_key
    and later.field = reverted.field
    and later.batch > $batch
    and later.batch <= coalesce(reverted.next_batch, later.batch);

insert into _store.detail_changes by name
select
    reverted.next_batch as batch,
    $subject as subject,
    reverted.field,
    reverted.detail_key,
    reverted.previous_value
from $reverted
anti join _store.detail_changes as later
    on
        later.subject = $subject
        and reverted.next_batch = later.batch
        and reverted.detail_key = later.detail_key
        and reverted.field = later.field
where reverted.next_batch is not null;
