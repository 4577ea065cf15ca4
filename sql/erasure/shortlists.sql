-- Deletes the shortlists and the folded-in users of a run. Returns the number of those users.
delete from _store.shortlists
where run_id = $run_id;

delete from _store.run_users
where run_id = $run_id and batch > $batch;
