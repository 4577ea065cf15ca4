-- One row per feature and item. `feature_number` is a one-based index into the four lists.
select
    list_extract($names::varchar[], feature_number) as name,
    list_extract($text_values::varchar[], feature_number) as content,
    list_extract($lower_bounds::double[], feature_number) as low,
    list_extract($upper_bounds::double[], feature_number) as high,
    item_key,
    effect,
    relative_effect
from $effects;
