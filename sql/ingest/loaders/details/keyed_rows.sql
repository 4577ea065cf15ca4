-- One row per accepted row of the file: its key, and a map from column index to field text.
with by_line as (
    select
        line,
        map(list(column_index), list(field_text)) as values_by_index
    from $field_values
    group by line
)

select
    keys._key,
    by_line.line,
    by_line.values_by_index
from by_line
inner join $file_rows on by_line.line = file_rows.line
inner join $keys on file_rows.id = keys.id
anti join $rejects on by_line.line = rejects.line;
