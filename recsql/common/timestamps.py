"""Converts datetimes to the stored format: microseconds since the Unix epoch."""

from datetime import UTC, datetime, timedelta

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def to_timestamp_us(time: datetime) -> int:
    """Return `time` in microseconds since the epoch. A naive datetime is treated as UTC."""
    return (time.replace(tzinfo=time.tzinfo or UTC) - _EPOCH) // timedelta(microseconds=1)
