select
    n_train_filtered as "train, used",
    n_train - n_train_filtered as "train, filtered out",
    n_test - n_coldstart as "test, known item",
    n_coldstart as "test, cold start"
from split_stats
where is_current;
