"""Validates and records the events of `POST /events`."""

from collections.abc import Mapping

from fastapi import HTTPException, Request

from recsql.common.errors import InputError
from recsql.ingest import posted_values
from recsql.ingest.live_events import EventValidator
from recsql.server.recorder import EventBatch
from recsql.server.schemas import PostedEvent, PostedEvents, parse_body
from recsql.server.watcher import Watcher
from recsql.store import spool

# How far a client's clock may be ahead of the server's.
MAX_CLOCK_SKEW_MINUTES = 5
_MICROSECONDS_PER_MINUTE = 60_000_000


async def record_events(watcher: Watcher, http_request: Request) -> dict[str, int]:
    """Append the request's events to the spool, and return the body of the response."""
    if watcher.recorder is None:
        raise HTTPException(
            403, "This server is read-only. To accept events, start it with --record."
        )
    # A web page can post a form or plain text to any origin, but JSON only with CORS permission.
    content_type = http_request.headers.get("content-type", "").partition(";")[0]
    if content_type.strip().lower() != "application/json":
        raise HTTPException(415, "Send events with the header Content-Type: application/json.")
    body = await parse_body(PostedEvents, http_request)
    validator = watcher.state.snapshot.event_validator
    assert validator is not None
    events = _build_events(validator, body.root)
    # As in an ingested file, an event of weight 0 is skipped.
    nonzero_events = [(event_id, event) for event_id, event in events if event.weight != 0]
    return {"n_events": len(events), "n_new": await watcher.recorder.add_events(nonzero_events)}


def _build_events(validator: EventValidator, posted_events: list[PostedEvent]) -> EventBatch:
    now_us = spool.get_current_time_us()
    timestamps = posted_values.parse_times(fields.time for fields in posted_events if fields.time)
    user_ids = validator.strip_float_suffixes("user", [fields.user for fields in posted_events])
    item_ids = validator.strip_float_suffixes("item", [fields.item for fields in posted_events])
    events = []
    for index, fields in enumerate(posted_events):
        values = (fields.kind, fields.weight, fields.rating, fields.price)
        try:
            timestamp_us = _resolve_time(fields.time, timestamps, now_us)
            event = validator.build_event(user_ids[index], item_ids[index], timestamp_us, *values)
        except InputError as error:
            raise HTTPException(422, f"{index}: {error} No event was stored.") from None
        events.append((fields.id, event))
    return events


def _resolve_time(text: str | None, timestamps: Mapping[str, int], now_us: int) -> int:
    if text is None:
        return now_us
    if text not in timestamps:
        raise InputError(
            f"The time {text!r} is unreadable or ambiguous. Send ISO 8601, or seconds since 1970."
        )
    if timestamps[text] > now_us + MAX_CLOCK_SKEW_MINUTES * _MICROSECONDS_PER_MINUTE:
        raise InputError(
            f"The time {text!r} is more than {MAX_CLOCK_SKEW_MINUTES} minutes in the future. A "
            "time with no offset is in UTC. Omit `time` to use the server's clock."
        )
    return timestamps[text]
