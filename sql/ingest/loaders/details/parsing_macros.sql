-- Macros that parse the fields of an item or user file. The parsers return NULL for invalid text.
create or replace temp macro _parse_boolean(field_text) as
case
    when lower(field_text) in ('true', 'yes', '1') then true
    when lower(field_text) in ('false', 'no', '0') then false
end;

-- Digits are a code, not a number, with a leading zero or plus, 12 or more digits, or as in 12E3.
create or replace temp macro _is_code(field_text) as
regexp_full_match(field_text, '''?(\+.*|-?0\d.*|-?\d{12,}|.*\d([eE]\d+|E\+[1-9]\d*))');

create or replace temp macro _may_be_date(field_text) as
regexp_matches(field_text, '^\w+[-/. ]+\w+[-/., ]+\d');

-- The year needs four digits: with two, the century is ambiguous and 10-12-14 may be a size.
-- Time zone abbreviations are not accepted, as for events.
create or replace temp macro _parse_timestamp_field(field_text, patterns) as
case
    when
        regexp_full_match(
            field_text, '\d{4}-\d\d-\d\d([T ][\d:.]+ ?(Z|UTC|[-+][\d:]+|\w+/[\w/-]+)?)?'
        )
        then try(field_text::timestamptz)::timestamp
    when regexp_matches(_normalize_date(field_text), '^(\d{4} \w+ \w+|\w+ \w+ \d{4})\b')
        then make_timestamp(epoch_us(try_strptime(_normalize_date(field_text), patterns)))
end;

-- NaN would pass every filter such as price > 20. The list evaluates `amount` only once.
create or replace temp macro _nullify_non_finite(amount) as
list_filter([amount], lambda candidate: isfinite(candidate))[1];
