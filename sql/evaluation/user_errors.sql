-- One row per user with a test rating: the sums of their errors.
select
    user_key,
    count(*) as n_test,
    count(*) filter (where is_fallback) as n_fallback,
    sum(abs(prediction - rating)) as absolute_error,
    sum(pow(prediction - rating, 2)) as squared_error,
    sum(abs($mean_rating - rating)) as absolute_error_of_mean
from $predictions
group by user_key;
