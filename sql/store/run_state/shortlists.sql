-- The shortlists of the original fit, with the zero-based position of each entry.
select
    shortlists.user_key,
    shortlists.item_key,
    shortlists.score,
    row_number() over (
        partition by shortlists.user_key
        order by
            run_items.support < $min_support asc, shortlists.score desc, run_items.item_index asc
    ) - 1 as list_position
from _store.shortlists
inner join _store.run_items
    on shortlists.run_id = run_items.run_id and shortlists.item_key = run_items.item_key
where shortlists.run_id = $run_id and shortlists.batch = $batch;
