-- One row per untitled row of a group, such as a Shopify handle: its line, and the line of the
-- group's first row with a title.
with grouped as (
    select
        file_rows.line,
        file_rows.id,
        file_rows.title,
        min(file_rows.line) filter (where file_rows.title is not null)
            over (partition by field_values.field_text) as product_line
    from $file_rows
    inner join $field_values
        on file_rows.line = field_values.line and field_values.column_index = $column_index
)

select
    line,
    product_line
from grouped
where title is null and id is not null and product_line is not null;
