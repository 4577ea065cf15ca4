-- One row per item and feature: a genre, a title word, or a detail. A short detail or a URL is one
-- feature, a longer one is split into words, and a number is mapped to its decile over all items.
with text_details as not materialized (
    select
        -- No detail is called item_id.
        _item_key as item_id,
        columns(*)::varchar
    from _store.item_details
),

all_fields as not materialized (
    select
        item_id as item_key,
        name,
        content,
        length(content) > 40 and not regexp_matches(content, '^\w+://') as is_long_text
    from text_details
    unpivot (content for name in (columns(* exclude (item_id))))
    where name != '_item_key'
),

numeric_columns as (
    select column_name from duckdb_columns()
    where
        database_name = current_database() and schema_name = '_store'
        and table_name = 'item_details' and data_type in ('DOUBLE', 'BIGINT')
),

-- A column is informative unless it is constant, or is a label that is unique to each item.
informative_columns as (
    select
        name,
        name in (select numeric_columns.column_name from numeric_columns) as is_number,
        count(distinct hash(content)) as n_values
    from all_fields
    group by name
    having
        (n_values > 1 or count(*) < (select count(*) from _store.item_details))
        and (n_values < count(*) or is_number or bool_or(is_long_text))
),

informative_fields as (
    select
        all_fields.*,
        informative_columns.is_number
    from all_fields
    inner join informative_columns on all_fields.name = informative_columns.name
),

texts as (
    select
        item_key,
        'words' as kind,
        title as content
    from _store.items
    union all
    select
        informative_fields.item_key,
        'words' as kind,
        informative_fields.content
    from informative_fields
    inner join _store.items on informative_fields.item_key = items.item_key
    where
        informative_fields.is_long_text and informative_fields.content is distinct from items.title
),

features as (
    select
        item_key,
        'genres' as kind,
        unnest(genres) as feature
    from _store.items
    union
    select
        item_key,
        kind,
        unnest(regexp_extract_all(lower(content), '[\pL\pN]{2,}')) as feature
    from texts
    union
    select
        informative_fields.item_key,
        'details' as kind,
        concat(informative_fields.name, '=', lower(informative_fields.content)) as feature
    from informative_fields
    inner join _store.items on informative_fields.item_key = items.item_key
    where
        not (informative_fields.is_number or informative_fields.is_long_text)
        and informative_fields.content is distinct from items.title
        and not coalesce(starts_with(informative_fields.content, items.genres[1]), false)
    union
    select
        item_key,
        'details' as kind,
        concat(name, '~', ceil(10 * cume_dist() over by_value)) as feature
    from informative_fields
    where is_number
    window by_value as (partition by name order by try_cast(content as double))
)

select
    item_key,
    list_position(['genres', 'words', 'details'], kind) as kind,
    dense_rank() over (partition by kind order by feature) - 1 as feature_index
from features
-- A feature that only one item has contributes to no similarity.
qualify count(*) over (partition by kind, feature) > 1 or kind = 'genres';
