-- Inserts spooled impressions, one row per served list.
insert into _store.lists
select
    request_id,
    make_timestamp(moment) as shown_at,
    user_id,
    scenario,
    experiment,
    run_id as answered_by,
    first_rank,
    from_json(item_ids, '["varchar"]') as item_ids
from $spooled
order by moment;
