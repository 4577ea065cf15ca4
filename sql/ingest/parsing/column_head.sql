-- The first $row_count fields of one column, as text.
with column_fields as (
    select coalesce(trim((columns(lambda c: c = $column_name))::varchar), '') as field from $source
)

select field from column_fields
where field != '' or not $skip_empty
limit $row_count;  -- noqa: AM09
