-- Spark's training targets: each rating's baseline residual, in standard deviations, or each pair's
-- weight as in HistoryWeights. Sorted by user, so that a range of users can be read efficiently.
select
    users.row_index as "user",
    items.row_index as item,
    (case
        when $is_implicit then pow(log2(1 + pairs.value / $geometric_mean), $power)
        else (pairs.value - $mean - users.bias - items.bias) / $std
    end)::float as rating
from $pairs
inner join $users on pairs.user_key = users.user_key
inner join $items on pairs.item_key = items.item_key
order by users.row_index, items.row_index;
