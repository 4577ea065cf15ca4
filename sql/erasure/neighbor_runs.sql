-- The k-NN runs that have shortlists and were trained on any of $user_keys.
select run_id from _store.runs
where
    shape = 'neighbors'
    and run_id in (select shortlists.run_id from _store.shortlists)
    and run_id in (
        select run_users.run_id from _store.run_users
        where run_users.user_key in (select unnest($user_keys::integer[]))
    )
order by run_id;
