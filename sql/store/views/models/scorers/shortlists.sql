-- For scorer types that have no ranking macro: the top items that the run stored for each user.
create or replace macro _store.shortlist_scores(history_rows) as table
    select
        shortlists.item_key,
        shortlists.score
    from _store.shortlists
    semi join query_table(history_rows) as history
        on
            shortlists.run_id = history.run_id and shortlists.user_key = history.user_key
            and shortlists.batch = history.batch;
