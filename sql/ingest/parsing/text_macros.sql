-- Macros that parse ids and dates. Each returns NULL for input that it can't parse.
set timezone = 'UTC';

create or replace temp macro _strip_whitespace(field) as
regexp_replace(field, '^[\s\pZ\x00\x{feff}]+|[\s\pZ\x00]+$', '', 'g');

create or replace temp macro _trim_to_null(field) as
nullif(_strip_whitespace(field), '');

-- A title or detail in NFC form, with no-break spaces and NULs replaced by spaces.
create or replace temp macro _normalize_text(field) as
nfc_normalize(replace(replace(_trim_to_null(field), chr(160), ' '), chr(0), ' '));

-- As ids, spreadsheet errors (#N/A), rounded numbers (9.78014E+12) and a dump's NULL (\N) would
-- merge distinct users or items. So would a double from 2^53 on, where integers are rounded.
create or replace temp macro _is_corrupted_id(field) as
regexp_full_match(_trim_to_null(field), '#(N/A|[A-Z/0]+[!?])|-?\d([.,]\d+)?[eE]\+\d\d|\\N')
or (regexp_full_match(field, '-?\d{16,}\.0+') and abs(try_cast(field as double)) >= 2 ** 53);

-- A 32-bit float rounds integers from 2^24 on, so scientific notation marks those as corrupted ids.
create or replace temp macro _to_id_text(field) as
case
    when typeof(field) = 'FLOAT' and abs(try_cast(field::varchar as double)) >= 2 ** 24
        then printf('%.7E', try_cast(field::varchar as double))
    else field::varchar
end;

-- PostgreSQL can't store a NUL, so one such id would break every export to it.
create or replace temp macro _id(field) as
case
    when not (regexp_matches(_trim_to_null(field), '[\r\n\x00]') or _is_corrupted_id(field))
        then nfc_normalize(_trim_to_null(field))
end;

create or replace temp macro _describe_id_error(field) as
if(
    _is_corrupted_id(field),
    'is not an id, but what a spreadsheet or export left of one (keep ids as text)',
    'is not an id'
);

-- The placeholders for a missing user or item. The first branch is a fast path for numeric ids.
create or replace temp macro _is_placeholder(field, extra_values) as
case
    when field >= '0' and field < ':' then false
    else
        coalesce(trim(field), '') in ('', 'NA', 'NaN', 'nan', 'NAN', 'None', 'none', '<NA>', '\N')
        or lower(trim(field)) in ('null', '(null)', 'n/a', '-', 'undefined', '(not set)')
        or list_contains(extra_values, lower(trim(field)))
end;

create or replace temp macro _is_missing_user(field) as
_is_placeholder(field, ['#n/a', 'unknown', 'anonymous', 'guest']);

create or replace temp macro _is_missing_item(field) as
_is_placeholder(field, ['(none)']);

create or replace temp macro _id_number(id) as
case when regexp_full_match(id, '-?\d+') then try_cast(id as hugeint) end;

-- A spreadsheet's serial date, for the years 1954 to 2091.
create or replace temp macro _is_serial_date(days) as
days between 20000 and 70000;

-- Converts epoch seconds, milliseconds, microseconds or nanoseconds. The magnitude gives the unit.
create or replace temp macro _epoch_to_us(epoch_value) as
case
    when abs(epoch_value) < 1e10 then (epoch_value * 1e6)::bigint
    when abs(epoch_value) < 1e13 then (epoch_value * 1e3)::bigint
    when abs(epoch_value) < 1e16 then epoch_value::bigint
    when abs(epoch_value) < 1e19 then (epoch_value / 1e3)::bigint
end;

-- A date's three parts separated by single spaces, then its time of day. A lost leading zero is
-- restored in a date that has only digits.
create or replace temp macro _normalize_date(field) as
trim(
    regexp_replace(
        regexp_replace(
            regexp_replace(_trim_to_null(field), '^(\d{5}|\d{7})$', '0\1'), ' ?(Z|UTC|GMT)$', ''
        ),
        '^(\w+)[-/. ]+(\w+)[-/., ]+(\d+)[T, ]*',
        '\1 \2 \3 '
    )
);

-- Microseconds since 1970. `time_kind` and `patterns` are the column's format (dates.py).
-- `numeric_value` is the field cast to a number, or NULL.
create or replace temp macro _parse_time(field, numeric_value, time_kind, patterns) as
case
    when time_kind = 'none' then null
    when time_kind = 'pattern'
        then epoch_us(try_strptime(_trim_to_null(field), patterns))
    when time_kind = 'serial'
        then
            case
                when _is_serial_date(numeric_value)
                    then round((numeric_value - 25569) * 86400)::bigint * 1000000
            end
    when numeric_value is not null and time_kind != 'dates'
        then _epoch_to_us(numeric_value)
    when regexp_full_match(field, '\d{4}-\d\d-\d\d([T ][\d:.]+)?')
        then epoch_us(try_cast(field as timestamp))
    -- Time zone abbreviations are ambiguous: DuckDB reads BST as Bangladesh, not British, time.
    when regexp_matches(field, '(?i)^\s*\d{4}-.*(\d|\d ?Z|UTC|GMT|/[\w-]+)\s*$')
        then
            coalesce(
                epoch_us(try(field::timestamptz)),
                epoch_us(
                    try_strptime(_normalize_date(field), patterns)
                )
            )
    -- A spreadsheet may format an epoch time with thousands separators.
    when regexp_full_match(field, '\s*\d{1,3}([,.''’\pZ]\d{3}){2,}\s*')
        then _epoch_to_us(try_cast(regexp_replace(field, '\D', '', 'g') as double))
    else epoch_us(try_strptime(_normalize_date(field), patterns))
end;

-- The years 1000 to 9999: a two-digit year must not be accepted as the year 20.
create or replace temp macro _validate_timestamp(timestamp_us) as
case when timestamp_us between -30610224000000000 and 253402300799000000 then timestamp_us end;
