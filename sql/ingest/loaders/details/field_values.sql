-- One row per non-empty field of the well-formed rows of an item or user file. `column_index` is
-- zero-based.
with row_lists as (
    select
        list_value(unpack(columns(lambda c: list_contains($column_aliases, c))::varchar))
            as row_values
    from $source
),

unnested as (
    select
        file_rows.line,
        unnest(range(len(row_lists.row_values)))::integer as column_index,
        unnest(row_lists.row_values) as raw_text
    from row_lists
    positional join $file_rows
    where file_rows.problem is null
),

normalized as (
    select
        line,
        column_index,
        _normalize_text(raw_text) as field_text
    from unnested
    where raw_text != ''
)

select * from normalized
where field_text is not null;
