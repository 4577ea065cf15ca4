-- One row per element of the factor matrix that Spark wrote.
select
    id as row_index,
    generate_subscripts(features, 1)::smallint - 1 as factor_index,
    unnest(features) as value
from read_parquet($path, hive_partitioning = false);
