-- The timestamp for rows without a time, after all stored events. With $is_file_order it is that of
-- the first row; otherwise all rows share it. It stays -2^61 while no stored event is ordered.
select
    case
        when $is_file_order then greatest(max(moment) + 1, -(1::bigint << 60))
        when max(moment) > -(1::bigint << 61) then max(moment) + 1
        else -(1::bigint << 61)
    end as first_timestamp_us
from _store.events;
