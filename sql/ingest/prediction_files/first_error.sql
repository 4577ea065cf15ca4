-- The first invalid row, if any, with the total number of invalid rows.
with validated as (
    select
        *,
        min(line) over (partition by user_key, item_key) as item_line,
        min(line) over (partition by user_key, value) as rank_line,
        case
            when problem is not null then 'malformed_row'
            when user_key is null then 'unknown_user'
            when item_key is null then 'unknown_item'
            when value is null or not isfinite(value) then 'invalid_number'
            when $is_rank and (value != floor(value) or value not between 0 and 1e9)
                then 'invalid_rank'
            when line > item_line then 'duplicate_item'
            when $is_rank and line > rank_line then 'duplicate_rank'
        end as error_type
    from $keyed_rows
)

select
    *,
    count(*) over () as error_count
from validated
where error_type is not null
order by line
limit 1;
