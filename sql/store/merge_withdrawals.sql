-- Adds a ledger's withdrawal states, and keeps the latest state of each item.
insert into _store.withdrawal_states by name
select
    unnest(
        from_json(
            $withdrawals::json,
            '[{"item_id": "varchar", "is_withdrawn": "boolean", "changed_at_us": "bigint"}]'
        ),
        max_depth := 2
    );

delete from _store.withdrawal_states
where rowid not in (
    select arg_max(states.rowid, (states.changed_at_us, states.is_withdrawn))
    from _store.withdrawal_states as states
    group by states.item_id
);
