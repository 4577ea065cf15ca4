-- One row per row of an external prediction file. $value_role selects the value column.
select
    coalesce(line, row_number() over ()) as line,
    nullif(problem, '') as problem,
    user_text,
    item_text,
    case $value_role
        when 'rank' then rank_text
        when 'score' then score_text
        else prediction_text
    end as value_text,
    coalesce(try_cast(fallback_text as boolean), false) as is_fallback
from $role_fields;
