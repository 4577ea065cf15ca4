-- The users with so many rows that they would determine a statistic of all rows. The NumPy
-- equivalent is `flag_dominant_users` in recsql/data/robust_statistics.py.
with user_counts as (
    select
        user_key,
        count(*) as n_rows
    from $pool
    group by user_key
),

totals as (
    select
        least(3 + count(*) // 1000, (count(*) + 1) // 2) as n_top_users,
        sum(n_rows) as n_rows
    from user_counts
),

top_users as (
    select * from user_counts
    order by n_rows desc
    limit (select totals.n_top_users from totals)
)

select user_key from top_users
where
    n_rows > greatest(
        100,
        (select 3 * min(peers.n_rows) from top_users as peers),
        (select totals.n_rows / 50 from totals)
    );
