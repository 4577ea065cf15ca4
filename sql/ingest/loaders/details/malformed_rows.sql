-- One row per row of an item or user file that is malformed or has no valid id.
select
    line,
    if(problem is null, $id_column, null) as column_name,
    if(problem is null, item_text, null) as value,
    coalesce(problem, _describe_id_error(item_text)) as reason,
    row_text
from $file_rows
where problem is not null or (id is null and coalesce(_trim_to_null(item_text), title) is not null);
