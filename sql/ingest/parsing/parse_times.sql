-- One row per row of $time_fields, with its time in microseconds, or NULL if it is invalid.
with parsed_times as (
    select
        time_text,
        try_cast(time_text as double) as time_number,
        _parse_time(time_text, time_number, $time_kind, $time_patterns) as raw_timestamp_us
    from $time_fields
)

select
    time_text,
    _validate_timestamp(raw_timestamp_us) as timestamp_us
from parsed_times;
