"""Rows that are dated in the future do not move the data's current time."""

import time

import pandas as pd
import pytest
from helpers import generate_events

DAY_SECONDS = 86_400


@pytest.mark.slow
def test_future_rows_do_not_change_trending(empty):
    events = generate_events()
    now = int(time.time())
    events["time"] += now - events.time.max()
    empty.ingest(events, implicit=True)
    expected = empty.trending()
    future_events = pd.DataFrame(
        {"user": range(901, 911), "item": 999, "time": now + 40 * DAY_SECONDS}
    )
    [outlier] = empty.ingest(future_events, append=True).outliers
    assert outlier.startswith("10 rows are dated long after")
    pd.testing.assert_frame_equal(empty.trending(), expected)


def test_trending_is_unchanged_when_all_timestamps_are_in_future(empty, events):
    shifted_events = generate_events()
    shifted_events["time"] += int(time.time())
    empty.ingest(shifted_events, implicit=True)
    columns = ["item_id", "score", "is_fallback"]
    pd.testing.assert_frame_equal(empty.trending()[columns], events.trending()[columns])
