-- About one in $sampling_interval of the staged pairs of a range of users.
select
    staged.user,
    staged.item,
    staged.rating
from read_parquet($path, hive_partitioning = false) as staged
where
    staged.user >= $start_user and staged.user < $stop_user
    and hash(staged.user, staged.item) % $sampling_interval = 0;
