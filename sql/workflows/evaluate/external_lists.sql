-- An external tool's lists, with recsql's exclusions applied: excluded items get rank 0, and the
-- items below them move up. Gaps in the tool's ranks are preserved.
with excluded as (
    select
        user_key,
        item_key
    from _store.unfiltered_training_set($split_id, $batch)
    where not ($repeats or _store.is_auxiliary(kind, $funnel::varchar[][]))
    union
    select
        user_key,
        item_key
    from $unrated_pairs
),

ranked_rows as (
    select
        file_rows.*,
        excluded.user_key is not null as is_excluded,
        case
            when $is_rank then file_rows.value + (min(file_rows.value) over () = 0)::integer
            else row_number() over (
                partition by file_rows.user_key
                order by file_rows.value desc, item_order.item_position asc
            )
        end as position
    from $file_rows
    inner join _store.item_order on file_rows.item_key = item_order.item_key
    left join excluded
        on file_rows.user_key = excluded.user_key and file_rows.item_key = excluded.item_key
)

select
    user_key,
    if(
        is_excluded,
        0,
        position - sum(is_excluded::integer) over (partition by user_key order by position)
    )::integer as rank,
    item_key,
    if($is_rank, 1 / position, greatest(-3e38, least(value, 3e38)))::float as score,
    is_fallback
from ranked_rows
order by user_key, position;
