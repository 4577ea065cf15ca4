-- Caches the live runs, since the macros look them up on every call.
delete from _store.live_runs;

insert into _store.live_runs by name
select * exclude (is_deployed) from _store.answering;
