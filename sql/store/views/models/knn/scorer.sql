-- The SQL equivalent of recsql/models/knn/scorer.py, for single pairs. Lists come from shortlists.

-- The training set with users as rows and items as columns or, for item-knn, the reverse.
create or replace macro _store.neighbor_ratings(request_rows) as table
    with knn_run as (
        select * from query_table(request_rows)
        where shape = 'neighbors'
    )

    select
        case
            when (knn_run.settings ->> 'by_item')::boolean then rated.item_key else rated.user_key
        end as row_key,
        case
            when (knn_run.settings ->> 'by_item')::boolean then rated.user_key else rated.item_key
        end as column_key,
        rated.rating
    from
        _store.training_set(
            (select knn_run.split_id from knn_run), (select knn_run.batch from knn_run)
        ) as rated
    cross join knn_run;

-- An aggregate over the co-rated entries x and y of two centered rows with the given norms.
create or replace macro _store.compute_raw_similarity(is_pearson, x, y, x_norm, y_norm) as
case
    when is_pearson and least(regr_sxx(y, x), regr_syy(y, x)) > $KNN_ZERO_TOLERANCE then corr(y, x)
    when not is_pearson and least(x_norm, y_norm) > $KNN_ZERO_TOLERANCE
        then sum(x * y) / (x_norm * y_norm)
    else 0
end;

create or replace macro _store.compute_similarity(settings, x, y, x_norm, y_norm) as
round(
    _store.compute_raw_similarity((settings ->> 'similarity') = 'pearson', x, y, x_norm, y_norm)
    * case when count(*) >= (settings ->> 'min_overlap')::integer then count(*) else 0 end
    / (count(*) + (settings ->> 'shrinkage')::double),
    $KNN_SIMILARITY_DECIMALS
);

-- One row per target item and neighbor that contributes to its score for this user.
create or replace macro _store.neighbor_terms(request_rows, history_rows, target_rows) as table
    with knn_run as (
        select
            *,
            (settings ->> 'by_item')::boolean as by_item
        from query_table(request_rows)
        where shape = 'neighbors'
    ),

    entries as (
        select * from _store.neighbor_ratings(request_rows)
    ),

    row_stats as (
        select
            row_key,
            avg(rating) as mean,
            sqrt(var_pop(rating) * count(*)) as norm
        from entries
        group by row_key
    ),

    user_entries as (
        select
            case when knn_run.by_item then rated.item_key else knn_run.user_key end as row_key,
            case when knn_run.by_item then knn_run.user_key else rated.item_key end as column_key,
            rated.rating
        from query_table(history_rows) as rated
        cross join knn_run
    ),

    -- The rows to score: those of the target items for item-knn, or else the user's row.
    queries as (
        select
            row_key,
            column_key,
            avg(rating) over by_row as mean,
            sqrt(var_pop(rating) over by_row * count(*) over by_row) as norm,
            rating - mean as centered
        from (
            select entries.* from entries
            where
                entries.row_key in (
                    select targets.item_key from query_table(target_rows) as targets
                    cross join knn_run
                    where knn_run.by_item
                )
            union all
            select user_entries.* from user_entries
            where (select not knn_run.by_item from knn_run)
        ) as query_entries
        window by_row as (partition by row_key)
    ),

    -- The ratings that can contribute: the user's for item-knn, or else the target items'.
    neighbor_entries as (
        select user_entries.* from user_entries
        where (select knn_run.by_item from knn_run)
        union all
        select entries.* from entries
        where entries.column_key in (
            select targets.item_key from query_table(target_rows) as targets
            cross join knn_run
            where not knn_run.by_item
        )
    ),

    similarities as (
        select
            queries.row_key,
            entries.row_key as neighbor_key,
            _store.compute_similarity(
                (select knn_run.settings from knn_run),
                queries.centered,
                entries.rating - row_stats.mean,
                any_value(queries.norm),
                any_value(row_stats.norm)
            ) as similarity
        from entries
        semi join neighbor_entries on entries.row_key = neighbor_entries.row_key
        inner join queries on entries.column_key = queries.column_key
        inner join row_stats on entries.row_key = row_stats.row_key
        group by queries.row_key, entries.row_key
    ),

    -- A neighbor with no overlap has similarity 0, which ranks above a negative similarity.
    nearest as (
        select
            case when knn_run.by_item then targets.row_key else neighbor_entries.column_key end
                as item_key,
            neighbor_entries.row_key as source_key,
            neighbor_entries.rating,
            targets.mean as base,
            neighbor_entries.row_key != targets.row_key as is_other,
            case when is_other then coalesce(similarities.similarity, 0) else 0 end as weight,
            neighbor_entries.rating - row_stats.mean as centered
        from (select distinct
            queries.row_key,
            queries.mean
        from queries) as targets
        cross join neighbor_entries
        cross join knn_run
        inner join row_stats on neighbor_entries.row_key = row_stats.row_key
        left join similarities
            on
                targets.row_key = similarities.row_key
                and neighbor_entries.row_key = similarities.neighbor_key
        left join _store.users on neighbor_entries.row_key = users.user_key
        left join _store.items on neighbor_entries.row_key = items.item_key
        qualify
            row_number() over (
                partition by targets.row_key, neighbor_entries.column_key
                order by
                    is_other desc,
                    weight desc,
                    case when knn_run.by_item then items.id_number else users.id_number end asc,
                    case when knn_run.by_item then items.item_id else users.user_id end asc
            ) <= (knn_run.settings ->> 'neighbors')::integer
    )

    select
        item_key,
        source_key,
        rating,
        weight * centered / (sum(abs(weight)) over (partition by item_key) + $KNN_EPSILON)
            as contribution,
        base
    from nearest;

create or replace macro _store.neighbor_similarities(request_rows) as table
    with entries as (
        select
            row_key,
            column_key,
            rating - avg(rating) over by_row as centered,
            sqrt(var_pop(rating) over by_row * count(*) over by_row) as norm
        from _store.neighbor_ratings(request_rows)
        window by_row as (partition by row_key)
    )

    select
        others.row_key as item_key,
        _store.compute_similarity(
            (select knn_run.settings from query_table(request_rows) as knn_run),
            source.centered,
            others.centered,
            any_value(source.norm),
            any_value(others.norm)
        ) as similarity
    from entries as source
    semi join query_table(request_rows) as request on source.row_key = request.item_key
    inner join entries as others on source.column_key = others.column_key
    group by others.row_key;
