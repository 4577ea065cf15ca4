-- The list metrics at the cutoff $k, each stored as NAME_at_K. Means are rounded, because their
-- last digits depend on the thread count.
select
    sum(n_hits) / ($k * count(*)) as precision,
    sum(n_hits) / sum(n_test) as recall,
    round(avg(n_hits / n_test), 11) as recall_per_user,
    round(avg(ndcg), 11) as ndcg,
    round(avg(ndcg_liked), 11) as ndcg_liked,
    avg((n_hits > 0)::integer) as hit_rate,
    round(avg(reciprocal_rank), 11) as mrr,
    round(avg(average_precision), 11) as map,
    avg(n_hits) filter (where is_known) / $k as precision_known,
    sum(n_hits) filter (where is_known) / sum(n_test) filter (where is_known) as recall_known,
    round(avg(ndcg) filter (where is_known), 11) as ndcg_known,
    (
        select
            count(*) filter (where split_items.item_key in (
                select lists.item_key from $lists
                where lists.rank <= $k
            )) / count(*)
        from _store.split_items
        where split_items.split_id = $split_id and split_items.is_kept and split_items.n_train > 0
    ) as coverage
from $user_hits
having count(*) > 0;
