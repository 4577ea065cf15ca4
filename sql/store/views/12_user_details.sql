-- Like 11_item_details.sql, this file runs again whenever a user file changes the columns.
create or replace view user_details as
select
    details._user_id as user_id,
    details.* exclude (_user_id)
from _store.user_details as details;

comment on view user_details is 'One row per user of the user files, with all their columns.';

-- One row per user and non-NULL column, as lowercase text and, if it is numeric, as a number. A
-- date's number is its Unix time.
create or replace view _store.user_attributes as
with as_text as (
    select
        -- No detail column is named user_id.
        _user_id as user_id,
        columns(*)::varchar
    from _store.user_details
)

select
    user_id,
    name,
    lower(content) as content,
    coalesce(try_cast(content as double), epoch(try_cast(content as timestamp))) as amount
from as_text
unpivot (content for name in (columns(* exclude (user_id))))
where name != '_user_id';

create or replace view _store.counted_users as
with counts as (
    select
        user_key,
        count(*) as n_ratings
    from _store.pairs
    group by user_key
)

select
    coalesce(stored.user_id, details._user_id) as user_id,
    coalesce(counts.n_ratings, 0) as n_ratings
from _store.users as stored
left join counts on stored.user_key = counts.user_key
full join _store.user_details as details on stored.user_id = details._user_id;

create or replace view users as
select * from _store.counted_users;

comment on view users is 'One row per user who has an event or is in a user file.';
