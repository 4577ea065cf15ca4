-- One row: the format of a time column, as implied by its first $row_count values.
with trimmed_fields as (
    select _trim_to_null(time_text) as field from $time_fields
    limit $row_count  -- noqa: AM09
),

date_parts as (
    select
        field,
        try_cast(field as double) as number,
        regexp_extract(
            _normalize_date(field), '^(\d\d?) (\d\d?) (\d\d|\d{4})\b', ['a', 'b', 'c']
        ) as parts_text,
        try_cast(parts_text['a'] as integer) as part_1,
        try_cast(parts_text['b'] as integer) as part_2,
        try_cast(parts_text['c'] as integer) as part_3
    from trimmed_fields
),

classified as (
    select
        *,
        part_1 between 1 and 31 and part_2 between 1 and 12 as is_dmy,
        part_1 between 1 and 12 and part_2 between 1 and 31 as is_mdy,
        length(parts_text['a']) = 2 and part_2 between 1 and 12 and part_3 between 1 and 31
            as is_ymd,
        is_dmy or is_mdy or is_ymd as needs_order,
        -- Numbers that may not be epoch times: 45322, 20240131, and 31012024 or 240131.
        _is_serial_date(number) as is_serial_date,
        regexp_full_match(
            field, '(19|20)\d\d((0[1-9]|1[0-2])((0[1-9]|[12]\d|3[01])([0-2]\d(\d\d){0,2})?)?)?'
        ) as is_year_first,
        case
            when regexp_full_match(field, '\d{3,4}(19|20)\d\d')
                then try_strptime(_normalize_date(field), ['%d%m%Y', '%m%d%Y'])
            when regexp_full_match(field, '\d{6}')
                then try_strptime(field, ['%d%m%y', '%m%d%y', '%y%m%d'])
        end is not null as is_undelimited_date
    from date_parts
)

select
    count(field) = 0 as is_empty,
    bool_and(abs(number) < 1e8) as has_only_small_numbers,
    -- A few placeholders, such as 0, must not make a date column parse as epoch times.
    2 * count_if(is_serial_date) >= nullif(count(number), 0)
    and count(distinct number) filter (where not is_serial_date) <= 2 as is_serial,
    2 * count_if(is_year_first and number > 1e7) >= nullif(count(number), 0) as is_compact,
    bool_and(is_year_first and length(field) = 4) as is_years,
    bool_and(is_year_first and length(field) = 6) as is_months,
    if(
        2 * count_if(is_undelimited_date) >= count(number),
        min(field) filter (where is_undelimited_date),
        null
    ) as undelimited_example,
    min(field) filter (where needs_order) as ambiguous_example,
    bool_and(is_dmy) filter (where needs_order) as dmy,
    bool_and(is_mdy) filter (where needs_order) as mdy,
    bool_and(is_ymd) filter (where needs_order) as ymd,
    bool_and(part_1 = part_2 and not is_ymd) filter (where needs_order) as is_symmetric
from classified;
