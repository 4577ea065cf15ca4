-- One row per item and genre, with the genres numbered from 0.
with item_genres as (
    select
        item_key,
        unnest(list_distinct(genres)) as genre
    from _store.items
)

select
    item_key,
    dense_rank() over (order by genre) - 1 as feature_index
from item_genres;
