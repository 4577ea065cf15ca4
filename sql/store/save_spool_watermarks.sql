delete from _store.spools
where spool_id = $spool_id;

insert into _store.spools values ($spool_id, $last_event, $last_list, $last_moment);
