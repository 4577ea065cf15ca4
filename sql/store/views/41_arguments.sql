-- An argument may be a column of the caller's query, such as `user_id`. Where it is compared with a
-- table, that table's columns are renamed first, or they would shadow the argument.

-- Normalizes an id as ingest does: trimmed, and in Unicode NFC.
create or replace macro _store.normalize_id(argument) as
nfc_normalize(regexp_replace(argument::varchar, '^[\s\pZ\x00\x{feff}]+|[\s\pZ\x00]+$', '', 'g'));

-- Whether an argument was given. A typed NULL, such as list() of no rows, counts as given.
create or replace macro _store.is_given(argument) as
typeof(argument) != typeof(null);

-- Converts one value or a list of values to a list of strings.
create or replace macro _store.to_text_list(argument) as
case
    when argument is null then []
    when ends_with(typeof(argument), ']') then try_cast(argument as varchar[])
    else [argument::varchar]
end;

-- One row per known item in one id or a list of ids, with its index in the list.
create or replace macro _store.item_keys(requested_ids) as table
    with _id_list as (
        select _store.to_text_list(requested_ids) as _ids
        where _store.is_given(requested_ids)
    ),

    _indexed_ids as (
        select
            unnest(_id_list._ids) as id,
            unnest(range(len(_id_list._ids))) as list_index
        from _id_list
    )

    select
        items.item_key,
        _indexed_ids.list_index
    from _store.items
    inner join _indexed_ids on items.item_id = _store.normalize_id(_indexed_ids.id);
