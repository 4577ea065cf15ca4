"""Samples a split's users, so that `run` can compare models quickly on large data."""

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from recsql.common.messages import log_warning
from recsql.store import splits, views
from recsql.store.engine.session import Session
from recsql.store.engine.sql_template import Relation
from recsql.store.splits import Split

# A split with more than _MAX_TRAIN_PAIRS training pairs is sampled down to about _SAMPLE_PAIRS.
_MAX_TRAIN_PAIRS = 1_250_000
_SAMPLE_PAIRS = 400_000
# Ranking computes users × items scores, and a few thousand users suffice for list metrics.
_MAX_SCORE_COUNT = 1_500_000_000
_MIN_TEST_USERS = 5000
_TEST_USER_COUNT_QUERY = "select count(distinct user_key) from _store.test_set($split_id)"
_SAMPLE_COUNTS_QUERY = "select count_if(is_trained)::int, count_if(is_tested)::int from $users"


class SamplePlan(NamedTuple):
    """The size limits for a sample of a split that has `n_users` users."""

    n_users: int
    train_pair_fraction: float
    max_test_users: int


def plan_sample(split_stats: Mapping[str, int]) -> SamplePlan | None:
    """Return the sample's limits, or None if the split is small enough to use in full."""
    n_users = split_stats["n_users"]
    n_pairs = split_stats["n_train_filtered"]
    fraction = 1 if n_pairs <= _MAX_TRAIN_PAIRS else _SAMPLE_PAIRS / n_pairs
    max_test_users = max(_MIN_TEST_USERS, _MAX_SCORE_COUNT // split_stats["n_items"])
    if fraction == 1 and 2 * max_test_users > n_users:
        return None
    return SamplePlan(n_users, fraction, max_test_users)


def create_sample_split(session: Session, full_split: Split, plan: SamplePlan, seed: int) -> Split:
    """Store a sample of `full_split`, or reuse an identical one, and make it the current split."""
    n_test_users = session.fetch_value(_TEST_USER_COUNT_QUERY, split_id=full_split.split_id)
    # Above _MIN_TEST_USERS, test users are sampled at the same rate as the training pairs.
    proportional_count = max(_MIN_TEST_USERS, int(plan.train_pair_fraction * n_test_users))
    sampled_users = session.create_temp_table(
        "splitting/sample_users",
        split_id=full_split.split_id,
        batch=full_split.batch,
        funnel=full_split.funnel,
        seed=seed,
        max_pairs=_SAMPLE_PAIRS if plan.train_pair_fraction < 1 else None,
        max_test_users=min(plan.max_test_users, proportional_count),
    )
    [(n_trained, n_tested)] = session.run(_SAMPLE_COUNTS_QUERY, users=sampled_users).values
    sample = {"n_trained": n_trained, "n_tested": n_tested, "seed": seed, "of": full_split.name}
    settings_json = json.dumps(full_split.options | {"sample": sample})
    stored_splits = splits.list_splits(session)
    definition = replace(full_split, settings=settings_json).definition
    name = next((split.family for split in stored_splits if split.definition == definition), None)
    if name is None:
        name = splits.generate_unique_name(f"{full_split.name}-sample", stored_splits)
        _insert_sample(session, name, full_split, settings_json, sampled_users)
    [sample_split] = splits.set_current_split(session, name)
    # The filter may have removed all of a sampled user's test items.
    n_scored_users = session.fetch_value(_TEST_USER_COUNT_QUERY, split_id=sample_split.split_id)
    log_warning(
        f"The data is large, so models are compared on the split {name!r}: they are trained on "
        f"{n_trained:,} of {plan.n_users:,} users, and are tested on {n_scored_users:,} of the "
        f"{n_test_users:,} test users. These runs store no model, and the best are refitted on "
        "all the data. `whole=True` compares on all users, and "
        f"`use_split({full_split.name!r})` selects the full split."
    )
    return sample_split


def _insert_sample(
    session: Session, name: str, full_split: Split, settings_json: str, sampled_users: Relation
) -> None:
    split_id = session.fetch_value(
        "splitting/insert_split",
        name=name,
        family=name,
        parent_id=None,
        method=full_split.method,
        settings=settings_json,
        is_filtered=full_split.is_filtered,
        repeats=full_split.repeats,
        funnel=full_split.funnel,
        batch=full_split.batch,
    )
    session.run(
        "splitting/insert_sample",
        split_id=split_id,
        full_split_id=full_split.split_id,
        sampled_users=sampled_users,
        is_filtered=full_split.is_filtered,
        batch=full_split.batch,
    )
    views.sync_splits(session)
