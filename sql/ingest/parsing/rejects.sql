-- One row per invalid source row, with its first error: [role, value, reason].
with validated_rows as (
    select
        coalesce(line, row_number() over ()) as line,
        row_text,
        case
            when problem is not null then [null, null, problem]
            when _trim_to_null(concat(user_text, item_text, rating_text, time_text)) is null
                then null
            when missing_id is not null then null
            when _id(user_text) is null then ['user', user_text, _describe_id_error(user_text)]
            when _id(item_text) is null then ['item', item_text, _describe_id_error(item_text)]
            when rating is null and isfinite(raw_rating)
                then ['rating', rating_text, $out_of_bounds_reason]
            when rating is null then ['rating', rating_text, 'is not a number']
            when has_invalid_quantity and isfinite(raw_quantity)
                then ['weight', weight_text, 'is too large for a weight']
            when has_invalid_quantity
                then ['weight', weight_text, 'is not a number (see `weight_column`)']
            when has_invalid_price
                then ['price', price_text, 'is not a price (see `price_column`)']
            when kind_weight is null
                then ['kind', kind_text, 'is a kind with no weight in `kind_weights`']
            when moment is null and $time_kind != 'none'
                then ['time', time_text, 'is not a time (see `date_format`)']
        end as row_error
    from $parsed
)

select
    line,
    list_extract($column_names, list_position($roles, row_error[1])) as column_name,
    row_error[2] as value,
    row_error[3] as reason,
    row_text
from validated_rows
where row_error is not null;
