-- Macros that parse numbers and money. Each returns NULL for input that it can't parse.

-- The trimmed field, or NULL if it is empty or a missing-value marker.
create or replace temp macro _nullify_missing(field) as
case
    when
        not regexp_full_match(
            _trim_to_null(field), '(?i)na|#?n/a|nan|null|none|<na>|\\N|-|#[A-Z/0]+[!?]'
        )
        then _trim_to_null(field)
end;

-- Only known codes match, since three uppercase letters can also be a unit or part of an id.
create or replace temp macro _get_currency_pattern() as
concat(
    '(?:US|CA?|AU?|NZ|HK|S|R|MX|NT)?\$|\p{Sc}|zł|Kč|\b(?:kr|Ft|Rs|Rp|Fr)\b\.?|',
    'AED|ARS|AUD|BGN|BRL|CAD|CHF|CLP|CNY|COP|CZK|DKK|EGP|EUR|GBP|HKD|HUF|IDR|ILS|INR|ISK|JPY|',
    'KES|KRW|KWD|MAD|MXN|MYR|NGN|NOK|NZD|PEN|PHP|PKR|PLN|QAR|RON|RUB|SAR|SEK|SGD|THB|TRY|TWD|',
    'UAH|USD|VND|ZAR'
);

-- The currency symbols and codes in the field, such as [$, USD].
create or replace temp macro _extract_currencies(field) as
regexp_extract_all(field, _get_currency_pattern());

-- The sign, digits, periods and commas. Removes a spreadsheet's leading quote, the currency and the
-- dash of 12,-. A space or quote between thousands becomes _. In accounting, (5) and 5- mean -5.
create or replace temp macro _extract_digits(field) as
regexp_replace(regexp_replace(regexp_replace(regexp_replace(
    translate(_strip_whitespace(field), '０１２３４５６７８９．−－–', '0123456789.---'),
    concat(
        '^''?([-+(]?)\pZ*(?:(?:', _get_currency_pattern(), ')\pZ*){0,2}',
        '(-?[\d.,](?:[\d.,]|[\pZ''’]\d\d\d)*?)(?:[.,]--?)?',
        '(?:\pZ*(?:', _get_currency_pattern(), ')){0,2}(\)?)$'
    ),
    '\1\2\3'
), '^\((.*)\)$|^([\d.,]*\d)-$', '-\1\2'),
'^([-+]?\d{1,3})[\pZ''’](\d{3})', '\1_\2'), '[\pZ''’]', '_', 'g');

create or replace temp macro _is_ambiguous(digits) as
regexp_full_match(digits, '[-+]?[1-9]\d{0,2}[.,]\d{3}');

-- The decimal separator that `digits` contains, or implies by its thousands separator.
create or replace temp macro _infer_separator(digits) as
case
    when _is_ambiguous(digits) then null
    when regexp_full_match(digits, '[-+]?(\d*|\d{1,3}(_\d{3})+)\.\d*([eE][-+]?\d+)?') then '.'
    when regexp_full_match(digits, '[-+]?(\d+|\d{1,3}(_\d{3})+),\d+([eE][-+]?\d+)?') then ','
    when regexp_full_match(digits, '[-+]?[1-9]\d{0,2}(,\d\d\d?)*,\d{3}(\.\d*)?') then '.'
    when regexp_full_match(digits, '[-+]?[1-9]\d{0,2}(\.\d{3})+(,\d*)?') then ','
end;

create or replace temp macro _cast_digits(digits, decimal_separator) as
case
    when decimal_separator = '.' then try_cast(translate(digits, '_,', '') as double)
    when decimal_separator = ',' then try_cast(translate(digits, ',._', '.') as double)
    when regexp_full_match(digits, '[-+]?(\d+|\d{1,3}(_\d{3})+)([eE][-+]?\d+)?')
        then try_cast(digits as double)
end;

-- A cast parses most fields much faster than a regex. 1.200 is excluded as ambiguous.
create or replace temp macro _cast_simple_number(field) as
case
    when strlen(field) < 5 then try_cast(field as double)
    when
        not regexp_matches(field, '^\s*[-+]?[1-9]\d{0,2}\.\d{3}\s*$|_')
        then try_cast(field as double)
end;

-- `decimal_separator` resolves ambiguous fields. The lambda makes DuckDB compute `digits` once.
create or replace temp macro _parse_amount(field, decimal_separator) as
case
    when _cast_simple_number(field) is not null then _cast_simple_number(field)
    when not contains(field, '_')
        then list_transform([_extract_digits(field)], lambda digits: _cast_digits(
            digits, if(_is_ambiguous(digits), decimal_separator, _infer_separator(digits))
        ))[1]
end;

-- If `decimal_separator` is NULL, only the fast path is used.
create or replace temp macro _parse_number(field, decimal_separator) as
case
    when decimal_separator::varchar is null then _cast_simple_number(field)
    else _parse_amount(field, decimal_separator::varchar)
end;

-- NaN and spreadsheet errors are failed calculations, not blank fields.
create or replace temp macro _is_blank(field) as
case
    when field >= '0' and field < ':' then false
    else _nullify_missing(field) is null and not regexp_matches(coalesce(field, ''), '(?i)nan|#')
end;
