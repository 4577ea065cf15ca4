-- The tables that the split methods read, built from a training set's arrays. Users and items have
-- their indices as ids. Untimed events have a `moment` far below any real timestamp.
create schema _store;

create table _store.users as
select
    range as user_key,
    range::varchar as user_id
from range($n_users);

create table _store.items as
select
    range as item_key,
    range::varchar as item_id
from range($n_items);

create view _store.item_order as
select
    item_key,
    item_key::integer as item_position
from _store.items;

create table _store.events as
select
    *,
    case when $is_implicit then 1 end as weight,
    moment > $min_real_timestamp_us as is_timed
from $events;
