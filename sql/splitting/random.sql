-- The random split: the test events are those with the highest random keys, regardless of user.
select * exclude (random_key)
from $events
qualify
    row_number() over (order by random_key, moment)
    > greatest(1, count(*) over () * $train_numerator // $train_denominator);
