-- Records each item's latest `drop --item` or `--undo` by id, for the ledger. `changed_at_us`
-- increases even if the clock is set back.
insert into _store.withdrawal_states
select
    unnest(list_distinct($item_ids::varchar[])) as item_id,
    $is_withdrawn as is_withdrawn,
    greatest(
        epoch_us(now()),
        (select max(states.changed_at_us) + 1 from _store.withdrawal_states as states)
    ) as changed_at_us;

delete from _store.withdrawal_states
where
    item_id in (select unnest($item_ids::varchar[]))
    and changed_at_us < (select max(states.changed_at_us) from _store.withdrawal_states as states);
