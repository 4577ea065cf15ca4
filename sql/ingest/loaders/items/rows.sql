-- One row per row of the item file.
select
    coalesce(line, row_number() over ()) as line,
    problem,
    row_text,
    item_text,
    _id(item_text) as id,
    _normalize_text(title_text) as title,
    nfc_normalize(_trim_to_null(genres_text)) as genres
from $role_fields;
