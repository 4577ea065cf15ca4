-- Deletes the fold-in rows of the users in $folded. The rows of the original fit are retained.
delete from _store.run_users
where run_id = $run_id and batch > $batch and user_key in (select folded.user_key from $folded);

delete from _store.shortlists
where run_id = $run_id and batch > $batch and user_key in (select folded.user_key from $folded);
