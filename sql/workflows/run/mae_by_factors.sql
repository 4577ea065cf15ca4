-- MAE and RMSE by number of factors, with the MAE of always predicting the training mean.
select
    series.factors,
    max(metrics.value) filter (where metrics.metric = 'mae') as mae,
    max(metrics.value) filter (where metrics.metric = 'rmse') as rmse,
    max(metrics.value) filter (where metrics.metric = 'mae_of_mean') as mae_of_mean
from _store.factor_series($run_ids) as series
inner join metrics on series.run_id = metrics.run_id
group by series.factors
order by series.factors;
