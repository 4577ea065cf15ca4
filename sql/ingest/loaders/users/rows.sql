-- One row per row of the user file, with the columns of items/rows.sql.
select
    coalesce(line, row_number() over ()) as line,
    problem,
    row_text,
    user_text as item_text,
    _id(user_text) as id,
    null::varchar as title
from $role_fields;
