-- Whether the first rows of the source are sorted by user, as in most exports.
with transitions as (
    select user_key < lag(user_key) over (order by staged_row) as is_descending
    from $incoming
    where staged_row < 50000
)

select coalesce(avg(is_descending::integer), 0) < 0.001 as is_in_user_order from transitions;
