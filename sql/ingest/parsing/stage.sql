-- One row per source row, in source order. $excluded_columns are omitted to save memory.
with validated_rows as (
    select
        user_text,
        item_text,
        -- A NULL rating marks an invalid row.
        case
            when
                problem is null
                and not (has_invalid_quantity or has_invalid_price)
                and kind_weight is not null
                and (moment is not null or $time_kind = 'none')
                then rating
        end as rating,
        moment,
        kind,
        quantity,
        weight,
        price,
        missing_id
    from $parsed
)

select columns(lambda c: not list_contains($excluded_columns::varchar[], c)) from validated_rows;
