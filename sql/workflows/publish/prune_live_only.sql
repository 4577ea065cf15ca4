-- Deletes the data that serving does not need. Impressions are retained for $lookback_hours.
delete from metrics;
delete from _store.user_metrics;
delete from _store.predictions;
delete from _store.recommendations;
delete from _store.training_log;
delete from _store.trials;
delete from _store.rejected_rows;
delete from _store.refreshes;
delete from _store.detail_loads;
delete from _store.detail_coverage;
delete from _store.detail_changes;
delete from _store.user_detail_keys;

delete from _store.lists
where shown_at <= now() at time zone 'UTC' - to_hours($lookback_hours);
