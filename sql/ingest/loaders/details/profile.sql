-- One row per column: what all its values could be, apart from numbers.
select
    place,
    bool_or(_is_code(cell)) as has_codes,
    bool_and(regexp_full_match(cell, '-?\d+\.0')) as was_float,
    count(*) = count(_parse_boolean(cell)) as is_truth,
    bool_and(_may_be_date(cell)) as may_be_dates,
    bool_or(contains(cell, ':')) as has_clock
from $cells
group by place;
