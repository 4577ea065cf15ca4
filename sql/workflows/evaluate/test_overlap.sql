-- One row: the overlap of an external tool's rows with a split's test set.
with test_pairs as (
    select distinct
        user_key,
        item_key
    from _store.test_set($split_id)
)

select
    count(*) as n_rows,
    count(test_pairs.user_key) as n_test_pairs,
    count(distinct file_rows.user_key) filter (
        where file_rows.user_key in (select test_users.user_key from test_pairs as test_users)
    ) as n_test_users,
    median(file_rows.value) as median_value
from $file_rows
left join test_pairs
    on file_rows.user_key = test_pairs.user_key and file_rows.item_key = test_pairs.item_key;
