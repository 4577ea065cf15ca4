"""Computes the range of valid ratings from the `scale` option or the stored ratings."""

from dataclasses import dataclass

from recsql.ingest.options import MAX_RATING, ReadOptions
from recsql.store.engine.session import Session
from recsql.store.tables import get_events_table

# A scale can't be inferred reliably from fewer ratings than this.
MIN_RATING_COUNT = 100
# Appended ratings may exceed the stored range by this fraction of its width.
_MARGIN_FRACTION = 0.25
# If the stored range is unreliable, the margin is this multiple of its largest magnitude.
_FALLBACK_MARGIN_FACTOR = 20


@dataclass(frozen=True)
class RatingBounds:
    """The range of valid ratings. A row with any other value except `unrated` is invalid."""

    low: float = -MAX_RATING
    high: float = MAX_RATING
    unrated: float | None = None
    error_reason: str = f"is not between {-MAX_RATING:.0f} and {MAX_RATING:.0f}"

    def apply_scale(self, scale: tuple[float, float] | None) -> RatingBounds:
        """Return the bounds of `scale`, or these bounds if it is None."""
        if scale is None:
            return self
        low, high = scale
        return RatingBounds(low, high, self.unrated, f"is outside `scale=({low:g}, {high:g})`")


def compute_bounds(
    session: Session, options: ReadOptions, append: bool, has_tables: bool
) -> RatingBounds:
    """Return the stored range plus a margin if `append` is set, or else the default bounds."""
    stored_scale = {}
    if has_tables:
        stored_scale = session.fetch_record(
            "ingest/loaders/stored_scale", events=get_events_table(session)
        )
    unrated = stored_scale.get("unrated") if options.unrated is None else options.unrated
    if not (append and stored_scale.get("n_ratings")) or options.implicit:
        return RatingBounds(unrated=unrated)
    low = stored_scale["low"]
    high = stored_scale["high"]
    if stored_scale["n_ratings"] >= MIN_RATING_COUNT and low < high:
        margin = (high - low) * _MARGIN_FRACTION
    else:
        margin = _FALLBACK_MARGIN_FACTOR * max(abs(low), abs(high), 1)
    return RatingBounds(
        max(low - margin, -MAX_RATING),
        min(high + margin, MAX_RATING),
        unrated,
        f"is far outside the stored scale, {low:g} to {high:g} (`scale` states a wider one)",
    )
