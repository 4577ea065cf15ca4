-- Assigns an integer key for the undo log to each user with details, with or without events.
insert into _store.user_detail_keys by name
select
    details._user_id as user_id,
    (select coalesce(max(used.detail_key), 0) from _store.user_detail_keys as used)
    + row_number() over (order by details._user_id) as detail_key
from _store.user_details as details
anti join _store.user_detail_keys as assigned on details._user_id = assigned.user_id;
