-- MAE and RMSE, from the per-user sums of user_errors.sql. MAE is the mean of |prediction - rating|
-- over all test ratings. Rounded, because a sum's last digits depend on the thread count.
select
    sum(n_test)::double as n_test,
    sum(n_fallback)::double as n_fallback,
    round(sum(absolute_error) / sum(n_test), 11) as mae,
    round(sqrt(sum(squared_error) / sum(n_test)), 11) as rmse,
    round(avg(absolute_error / n_test), 11) as mae_per_user,
    round(avg(sqrt(squared_error / n_test)), 11) as rmse_per_user,
    round(sum(absolute_error_of_mean) / sum(n_test), 11) as mae_of_mean
from $user_errors;
