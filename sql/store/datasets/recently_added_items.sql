-- The items that a later item file added, as long as the event log has grown by at most 10 % since.
with growth as (
    select
        batch,
        sum(n_loaded) over (order by batch) as cumulative_count,
        sum(n_loaded) over () as total_count
    from _store.batches
)

select items.item_key from _store.items
inner join growth on items.joined_after = growth.batch
where growth.total_count <= 1.1 * growth.cumulative_count;
