"""Rejects implausible rating columns, and event kinds that have no weights."""

from dataclasses import dataclass

from recsql.common.errors import InputError
from recsql.ingest.event_kinds import PURCHASE_KINDS, EventKinds
from recsql.ingest.options import ReadOptions
from recsql.ingest.parsing.scales import MIN_RATING_COUNT
from recsql.ingest.parsing.staging import StagedEvents
from recsql.store.engine.session import Session

# A column of 1s always suggests events. Any other constant needs this many ratings.
_MIN_CONSTANT_RATING_COUNT = 1000
# No common rating scale is wider than 0 to 100, or has more levels than 0 to 10.
_MAX_SCALE_WIDTH = 100
_MAX_SCALE_LEVELS = 11
# Fewer distinct values suggest like and dislike, possibly with a neutral value.
_MIN_DISTINCT_VALUES = 4
# An extreme value is an outlier if its gap is this many times the range of the other values.
_OUTLIER_GAP_RATIO = 4
_MAX_LISTED_KINDS = 12
_IMPLICIT_HINT = "If the rows are clicks, plays or purchases, use `implicit=True`."


@dataclass(frozen=True)
class _RatingProfile:
    """The result row of sql/ingest/loaders/rating_profile.sql."""

    n_ratings: int
    n_values: int
    low: float
    second_lowest: float
    median: float
    second_highest: float
    high: float
    n_lowest: int
    n_just_above_lowest: int


def check_ratings(
    session: Session, staged: StagedEvents, options: ReadOptions, unrated: float | None
) -> None:
    """Raise InputError if the staged ratings look like events, counts or another column."""
    if staged.n_valid < MIN_RATING_COUNT:
        return
    profile_row = session.fetch_record(
        "ingest/loaders/rating_profile", staged=staged.rows, unrated=unrated
    )
    profile = _RatingProfile(**profile_row)
    if not (staged.has_header or options.item_column or options.rating_column):
        _check_column_order(session, staged, profile)
    if options.scale or profile.n_ratings < MIN_RATING_COUNT:
        return
    diagnosis = (
        _diagnose_constant(profile, unrated)
        or _diagnose_sentinel(profile)
        or _diagnose_counts(profile)
    )
    if diagnosis:
        raise InputError(
            f"{staged.source}, column {staged.columns['rating']!r}: {diagnosis} "
            "If all these values are ratings, specify their scale with `scale=(LOW, HIGH)`."
        )


def check_kinds(session: Session, staged: StagedEvents, options: ReadOptions) -> None:
    """Raise InputError if there are several event kinds and `kind_weights` is not set."""
    if "kind" not in staged.columns or options.kind_weights:
        return
    kinds = session.run("ingest/parsing/kinds", staged=staged.rows).get_column("kind")
    location = f"{staged.source}, column {staged.columns['kind']!r}"
    if len(kinds) > 1:
        listed_kinds = kinds[:_MAX_LISTED_KINDS]
        listing = ", ".join(map(repr, listed_kinds))
        if len(kinds) > _MAX_LISTED_KINDS:
            listing += " and more"
        example = ",".join(f"{kind}=1" for kind in listed_kinds)
        raise InputError(
            f"{location}: there are several kinds of event, {listing}. Specify the weight of "
            f"each, as in `kind_weights={example!r}` (0 excludes a kind), or weight them all "
            "equally with `kind_column='none'`."
        )
    if kinds and kinds[0] not in PURCHASE_KINDS and EventKinds.load(session, {}).is_kindless:
        example = f"{kinds[0]}=0.1,purchase=1"
        raise InputError(
            f"{location}: the stored events have no kinds, so the kind {kinds[0]!r} would count "
            f"as a purchase. Make it an auxiliary event with `kind_weights={example!r}`, or "
            "weight all events equally with `kind_column='none'`."
        )


def _check_column_order(session: Session, staged: StagedEvents, profile: _RatingProfile) -> None:
    """Raise InputError if few ids and many duplicate pairs suggest swapped headerless columns."""
    id_counts = session.fetch_record(
        "ingest/loaders/id_counts", staged=staged.rows, spellings=staged.id_mapping
    )
    id_count, role = min((id_counts["n_items"], "item"), (id_counts["n_users"], "user"))
    if id_count > _MAX_SCALE_LEVELS or id_count >= profile.n_values:
        return
    pair_count = session.fetch_value(
        "select count(*) from (select distinct user_text, item_text from $staged)",
        staged=staged.rows,
    )
    duplicate_count = staged.n_valid - pair_count
    if duplicate_count > staged.n_valid / 5:
        role_noun = role if id_count == 1 else f"{role}s"
        raise InputError(
            f"{staged.source} has no header. Read as user, item, rating, it has only {id_count} "
            f"{role_noun}, and {duplicate_count:,} of {staged.n_valid:,} rows repeat a pair, so "
            "the columns seem to be in another order. Specify their numbers with `user_column`, "
            "`item_column` and `rating_column`."
        )


def _diagnose_constant(profile: _RatingProfile, unrated: float | None) -> str | None:
    """Return a message if all ratings are equal."""
    is_significant = profile.low == 1 or profile.n_ratings >= _MIN_CONSTANT_RATING_COUNT
    if profile.n_values == 1 and is_significant and unrated is None:
        return f"all {profile.n_ratings:,} values are {profile.low:g}. {_IMPLICIT_HINT}"
    return None


def _diagnose_sentinel(profile: _RatingProfile) -> str | None:
    """Return a message if the minimum or maximum looks like a sentinel for "not rated"."""
    if profile.n_values < _MIN_DISTINCT_VALUES:
        return None
    low = profile.low
    high = profile.high
    has_zero_spike = (
        low == 0
        and profile.n_lowest >= profile.n_ratings / 20
        and profile.n_lowest > 3 * profile.n_just_above_lowest
    )
    has_isolated_minus_one = low == -1 and profile.second_lowest >= 0 and high >= 3
    low_gap = profile.second_lowest - low
    high_gap = high - profile.second_highest
    has_low_outlier = low_gap > _OUTLIER_GAP_RATIO * (high - profile.second_lowest)
    has_high_outlier = high_gap > _OUTLIER_GAP_RATIO * (profile.second_highest - low)
    if has_high_outlier:
        sentinel = high
        high = profile.second_highest
    elif has_zero_spike or has_isolated_minus_one or has_low_outlier:
        sentinel = low
        low = profile.second_lowest
    else:
        return None
    if high - low > _MAX_SCALE_WIDTH:
        return None
    return (
        f"{sentinel:g} is an outlier among the other values, {low:g} to {high:g}. "
        f"If it means seen but not rated, specify `unrated={sentinel:g}`. {_IMPLICIT_HINT}"
    )


def _diagnose_counts(profile: _RatingProfile) -> str | None:
    """Return a message if the values look like counts: mostly low, with a long tail."""
    low = profile.low
    high = profile.high
    has_tail = profile.n_values >= _MIN_DISTINCT_VALUES and low >= -1 and high > 5
    if has_tail and profile.median <= low + (high - low) / 10:
        return (
            f"the values reach {high:g}, but half are {profile.median:g} or less, so they look "
            f"like counts. {_IMPLICIT_HINT}"
        )
    return None
