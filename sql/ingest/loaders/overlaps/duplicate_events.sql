-- One row per staged event that is already stored. Identical events are matched one to one.
select staged_row from $compared
window identical_events as (partition by user_key, item_key, match_time_us, kind, quantity)
qualify
    staged_row is not null
    and row_number() over (identical_events order by staged_row nulls last)
    <= count(batch) over identical_events;
