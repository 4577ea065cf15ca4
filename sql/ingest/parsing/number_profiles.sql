-- One row per column: its number format, as implied by its fields.
with distinct_fields as (
    select distinct
        place as column_index,
        cell as raw_field
    from $field_rows
),

cleaned_fields as (
    select
        column_index,
        _nullify_missing(raw_field) as field
    from distinct_fields
),

parsed as (
    select
        column_index,
        field,
        if(regexp_matches(field, '[\d０-９]') and length(field) < 40, _extract_digits(field), null)
            as digits,
        coalesce(isfinite(case when digits is not null then _parse_amount(field, '.') end), false)
            as is_number,
        case when is_number then _extract_currencies(field) end as currencies
    from cleaned_fields
)

select
    column_index,
    count(field) as n_values,
    min(field) filter (where not is_number) as non_numeric_example,
    list_sort(list_distinct(list(if(is_number, _infer_separator(digits), null))))
        as decimal_separators,
    min(field) filter (where is_number and _is_ambiguous(digits)) as ambiguous_example,
    count(*) filter (
        where is_number and not _is_ambiguous(digits)
        and (contains(digits, _infer_separator(digits)) or contains(lower(digits), 'e'))
    ) > 0 as has_decimals,
    list_sort(list_distinct(flatten(list(currencies)))) as currencies
from parsed
group by column_index;
