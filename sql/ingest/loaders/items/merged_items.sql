-- One row per item, with the last title and all genres of its rows. If $separator is NULL, genres
-- are split at | if the file contains any, else at commas or semicolons; a stored genre is not
-- split. List literals are accepted too: ['Drama', 'War'] or [{"id": 18, "name": "Drama"}].
with stored_genres as (
    select distinct unnest(items.genres) as genre from _store.items
),

parsed_rows as (
    select
        id,
        line,
        if($has_titles, title, null) as title,
        list_transform(
            case
                when starts_with(genres, '[{')
                    then regexp_extract_all(genres, '["'']name["'']: *["''](.*?)["''] *[,}]', 1)
                when try_cast(genres as varchar[]) is not null then try_cast(genres as varchar[])
                when $separator::varchar = 'none' then [genres]
                when $separator::varchar is not null then string_split(genres, $separator::varchar)
                when genres in (select stored_genres.genre from stored_genres) then [genres]
                else
                    regexp_split_to_array(
                        genres, if(bool_or(contains(genres, '|')) over (), '\|', '[,;]')
                    )
            end,
            lambda genre: trim(genre)
        ) as genres
    from $file_rows
    where id is not null and line not in (select rejects.line from $rejects)
),

merged as (
    select
        id,
        arg_max(title, line) as title,
        list_filter(
            flatten(list(genres order by line)),
            lambda genre: genre not in ('', '(no genres listed)')
        ) as all_genres
    from parsed_rows
    group by id
)

select
    id,
    title,
    list_select(
        all_genres,
        list_sort(
            list_distinct(
                list_transform(all_genres, lambda genre: list_position(all_genres, genre))
            )
        )
    ) as genres
from merged;
