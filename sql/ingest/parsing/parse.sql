-- One row per source row, with rating, weight and price as numbers and the time in microseconds.
with parsed_numbers as (
    select
        *,
        if($is_implicit, 1, _parse_number(rating_text, $rating_separator)) as raw_rating,
        try_cast(time_text as double) as time_number,
        case when $has_kind then nullif(trim(kind_text), '') end as kind,
        case
            when not $has_weight then null
            -- With kinds, events such as views may have no quantity.
            when $has_kind and _is_blank(weight_text) then 1
            else _parse_number(weight_text, $weight_separator)
        end as raw_quantity,
        case when $has_price then _parse_number(price_text, $price_separator) end as raw_price,
        case when abs(raw_price) < 1e12 then raw_price end as price,
        case when abs(raw_quantity) <= $max_weight then raw_quantity end as quantity,
        case
            when len($kinds::varchar[]) = 0 then 1
            else
                list_extract($kind_weights::double[], list_position($kinds::varchar[], lower(kind)))
        end as kind_weight,
        case
            when not $is_implicit or problem is not null then null
            when _is_missing_user(user_text)
                then if(concat(trim(user_text), item_text, time_text) = '', null, 'user')
            when _is_missing_item(item_text) then 'item'
        end as missing_id
    from $role_fields
),

parsed_times as (
    select
        *,
        _parse_time(time_text, time_number, $time_kind, $time_patterns) as raw_timestamp_us
    from parsed_numbers
)

select
    * exclude (time_number, raw_timestamp_us, raw_price),
    -- A refund is negative even if both its kind weight and its quantity are negative.
    coalesce(quantity, 1) * if(quantity < 0, abs(kind_weight), kind_weight) as weight,
    $has_weight and quantity is null as has_invalid_quantity,
    case when $requires_valid_price and price is null then not _is_blank(price_text) else false end
        as has_invalid_price,
    -- NaN sorts above every number, so this drops it along with infinity.
    case
        when
            raw_rating between $min_rating and $max_rating
            or raw_rating = $unrated::double
            then raw_rating
    end as rating,
    _validate_timestamp(raw_timestamp_us) as moment
from parsed_times;
