-- One row: how many of the $ids have a format that no stored id of $role has.
with combined_ids as (
    select distinct
        id,
        false as is_stored
    from $ids
    union all
    select
        id,
        true as is_stored
    from $stored
    where role = $role
),

-- For SKU-0042, the pattern is SKU-9, the alphabet is -9A, and the normalized id is sku-42.
id_features as (
    select
        id,
        is_stored,
        regexp_replace(id, '\d+', '9', 'g') as pattern,
        regexp_replace(regexp_replace(pattern, '\p{Lu}', 'A', 'g'), '[^\PL\p{Lu}]', 'a', 'g')
            as classes,
        list_sort(list_distinct(string_split(classes, ''))) as alphabet,
        regexp_replace(lower(id), '(^|\D)0+(\d)', '\1\2', 'g') as normalized_id
    from combined_ids
),

match_counts as (
    select
        id,
        is_stored,
        sum(is_stored::integer) over (partition by id) as n_exact,
        sum(is_stored::integer) over (partition by normalized_id) as n_normalized,
        sum(is_stored::integer) over (partition by pattern) as n_pattern,
        sum(is_stored::integer) over (partition by alphabet) as n_alphabet
    from id_features
),

-- If many stored ids have a unique format, as names and hashes do, a new format is not a signal.
stored_format as (
    select
        avg((n_pattern = 1)::integer) <= 0.2 as has_patterns,
        avg((n_alphabet = 1)::integer) <= 0.2 as has_alphabets,
        min(length(id)) - 5 as min_length,
        max(length(id)) + 5 as max_length,
        arg_max(id, (n_pattern, id)) as stored_id
    from match_counts
    where is_stored
),

classified as (
    select
        match_counts.id,
        stored_format.stored_id,
        match_counts.n_exact = 0 and (
            match_counts.n_normalized > 0
            or (stored_format.has_patterns and match_counts.n_pattern = 0)
            or (stored_format.has_alphabets and match_counts.n_alphabet = 0)
            or (
                stored_format.has_alphabets
                and length(match_counts.id)
                not between stored_format.min_length and stored_format.max_length
            )
        ) as is_new_format
    from match_counts
    cross join stored_format
    where not match_counts.is_stored
)

select
    count(*) as n_ids,
    count(*) filter (where is_new_format) as n_new_format,
    min(id) filter (where is_new_format) as example_id,
    min(stored_id) as stored_id
from classified;
