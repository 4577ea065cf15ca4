-- One row: the scale of the stored ratings, and the value that means unrated.
select
    count(rating) as n_ratings,
    min(rating) as low,
    max(rating) as high,
    (select arg_max(batches.unrated_value, batches.batch) from _store.batches) as unrated
from $events;
