-- Whether a source without timestamps repeats an earlier source or contains all stored events. An
-- earlier source is one batch or, if it was a full export, all batches up to that one.
with batch_digests as (
    select
        batch,
        sum(hash(user_key, item_key, kind, quantity)) as digest,
        sum(digest) over (order by batch nulls last) as cumulative_digest
    from $compared
    where not is_live
    group by batch
),

event_coverage as (
    select count(staged_row) >= count(batch) filter (where not is_live) as is_covered
    from $compared
    group by user_key, item_key, kind, quantity
)

select
    (select bool_and(event_coverage.is_covered) from event_coverage)
    or exists (
        select 1
        from batch_digests as stored
        inner join batch_digests as staged
            on staged.digest in (stored.digest, stored.cumulative_digest)
        where
            stored.batch is not null and staged.batch is null
            and (select count(compared.staged_row) from $compared as compared) = $staged_count
    ) as is_overlap;
