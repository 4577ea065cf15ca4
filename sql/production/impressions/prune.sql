-- Deletes expired impressions, except each user's first in an experiment, which marks enrollment.
delete from _store.lists
where
    shown_at < now() at time zone 'UTC' - to_days($retention_days)
    and request_id not in (
        select arg_min(enrolled.request_id, enrolled.shown_at) from _store.lists as enrolled
        where enrolled.experiment is not null
        group by enrolled.experiment, enrolled.user_id
    );
