-- The clocks of the server and of the export differ, so matching events within $tolerance_us of a
-- live event get the same match_time_us.
update $compared set match_time_us = aligned.match_time_us
from (
    with live_pair_events as (
        select
            events.rowid as compared_row,
            events.*,
            coalesce(
                events.match_time_us - lag(events.match_time_us) over by_time > $tolerance_us, true
            ) as is_chain_start
        from $compared as events
        semi join $compared as live
            on events.user_key = live.user_key and events.item_key = live.item_key and live.is_live
        window
            by_time as (
                partition by events.user_key, events.item_key, events.kind, events.quantity
                order by events.match_time_us
            )
    ),

    chained as (
        select
            * exclude (match_time_us),
            max(match_time_us) filter (where is_chain_start)
                over (partition by user_key, item_key, kind, quantity order by match_time_us)
                as chain_start_us
        from live_pair_events
    )

    select
        compared_row,
        chain_start_us as match_time_us
    from chained
    qualify
        bool_or(is_live) over (partition by user_key, item_key, kind, quantity, chain_start_us)
) as aligned
where compared.rowid = aligned.compared_row;
