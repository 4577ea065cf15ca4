-- One row per variant that references its parent, as in WooCommerce: its line and the parent's.
-- `id:12` is looked up in the column $id_index, and any other reference in $key_index.
with parent_keys as (
    select
        line,
        field_text as reference
    from $field_values
    where column_index = $key_index
    union all
    select
        line,
        'id:' || field_text as reference
    from $field_values
    where column_index = $id_index
)

select
    field_values.line,
    min(parent_keys.line) as product_line
from $field_values
inner join parent_keys on field_values.field_text = parent_keys.reference
where field_values.column_index = $column_index and field_values.line != parent_keys.line
group by field_values.line;
