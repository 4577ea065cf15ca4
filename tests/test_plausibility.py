"""Implausible rating columns are rejected, and common rating scales load unchanged."""

import numpy as np
import pandas as pd
import pytest
from helpers import build_frame, fetch_rows

from recsql.common.errors import InputError, OptionError

STAR_RATINGS = [1, 2, 3, 3, 4, 4, 4, 5, 5]


def build_ratings(values, n_rows=1200):
    indices = np.arange(n_rows)
    return pd.DataFrame(
        {"user": indices // 30, "item": indices % 30, "rating": np.resize(values, n_rows)}
    )


@pytest.mark.parametrize(
    "values",
    [
        [0, 0, 0, 0, 1],
        [-1, 1],
        [-1, 0, 1],
        [0, *STAR_RATINGS],
        [1, 1, 1, 1, 1, 2, 3, 4, 5],
        [0, 25, 50, 75, 100],
        [0, *range(40, 101)],
        range(101),
        np.linspace(-10, 10, 81),
    ],
)
def test_common_rating_scales_are_accepted(values, empty):
    summary = empty.ingest(build_ratings(values))
    assert (summary.min_rating, summary.max_rating) == (min(values), max(values))


@pytest.mark.parametrize(
    ("values", "expected_hint"),
    [
        ([0] * 30 + [1, 2, 3, 4] + [5, 6, 7, 8, 9, 10] * 3, "`unrated=0`"),
        ([-1, *STAR_RATINGS * 20], "`unrated=-1`"),
        ([99, *range(-10, 11)], "`unrated=99`"),
        ([-999, *STAR_RATINGS], "`unrated=-999`"),
        ([1] * 20 + [2, 2, 2, 3, 4, 6], "like counts"),
        ([4], "all 1,200 values are 4"),
    ],
)
def test_implausible_ratings_are_rejected_without_scale_option(values, expected_hint, empty):
    with pytest.raises(InputError, match=f"{expected_hint}.*`implicit=True`.*`scale="):
        empty.ingest(build_ratings(values))
    assert empty.ingest(build_ratings(values), scale=(-999, 99)).n_loaded == 1200


def test_unrated_value_is_excluded_from_plausibility_check(empty):
    assert empty.ingest(build_ratings([-1, *STAR_RATINGS]), unrated=-1).n_unrated == 120


def test_small_source_skips_plausibility_check(empty):
    assert empty.ingest(build_ratings([1], n_rows=50)).n_loaded == 50


def test_value_outside_scale_option_is_rejected(empty):
    empty.ingest(build_frame((1, 1, 5), (1, 2, 6)), scale=(1, 5), skip_bad_rows=True)
    assert fetch_rows(empty, "select line, reason from rejected_rows") == [
        (2, "is outside `scale=(1, 5)`")
    ]


@pytest.mark.parametrize("scale", [(5, 1), (1, 1), 5, (1, None), (1, "5"), (0, float("nan"))])
def test_scale_option_requires_two_increasing_numbers(scale, empty):
    with pytest.raises(OptionError, match="`scale`"):
        empty.ingest(build_frame((1, 1, 1)), scale=scale)
