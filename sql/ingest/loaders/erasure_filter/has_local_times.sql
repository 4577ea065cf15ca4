-- Whether any of the first 2,000 times may be local: neither an epoch value nor with a UTC offset.
with sampled_times as (
    select trim(time_text) as time_value from $raw_fields
    limit 2000  -- noqa: AM09
)

select count(*) > 0 as has_local_times
from sampled_times
where
    time_value != ''
    and not regexp_matches(
        time_value, '(?i):\d\d(\.\d+)? ?([+-]\d\d(:?\d\d)?|Z|UTC|GMT|\w+/[\w/-]+)$'
    )
    and not ($accepts_epochs and try_cast(time_value as double) is not null);
