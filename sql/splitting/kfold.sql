-- The k-fold split: the test events of one of $n_folds folds of equal size.
select * exclude (random_key)
from $events
qualify ntile($n_folds) over (order by random_key, moment) = $fold;
