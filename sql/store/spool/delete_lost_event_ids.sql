-- SQLite. Deletes the ids of the events that are neither in the database nor in the spool.
delete from ids
where
    event_number > :last_event and event_number not in (select events.number from events)
    -- An earlier release stored no event_number. Its unflushed events have the latest ids.
    or event_number is null and moment > :last_flush_time and rowid not in (
        select latest.rowid from ids as latest
        order by latest.rowid desc
        limit (select count(*) from events)
    );
