-- Rejects the rows whose field in the column $column_index is one of $invalid_values.
insert into $rejects
select
    field_values.line,
    $column_name as column_name,
    field_values.field_text,
    $reason as reason,
    file_rows.row_text
from $field_values
inner join $file_rows on field_values.line = file_rows.line
anti join $rejects as earlier on field_values.line = earlier.line
where
    field_values.column_index = $column_index
    and field_values.field_text in (select unnest($invalid_values));
