"""Resolves an anonymous user's ratings to item ids, and rescales them to the dataset's scale."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from recsql.common.errors import InputError, OptionError
from recsql.common.ids import normalize_id
from recsql.common.messages import log_warning
from recsql.ingest import rating_exports
from recsql.ingest.rating_exports import ExportEntry, Scale
from recsql.search.title_index import TitledItem, TitleIndex

_COMMON_SCALES: tuple[Scale, ...] = ((0.5, 5), (0, 5), (1, 10), (0, 10), (0, 100))
_MAX_SUGGESTIONS = 5


class GuestRatings(NamedTuple):
    # By item id, unordered.
    ratings: dict[str, float]
    # Also has the items of unrated entries, and the probable matches of unmatched ones.
    seen_ids: set[str]


def resolve_ratings(
    source: Mapping[Any, float] | str | Path,
    titles: Mapping[str, str | None],
    source_scale: Scale | None,
    dataset_scale: Scale | None,
) -> GuestRatings:
    """Match ratings to catalog items, and convert them to `dataset_scale`.

    Args:
        source: Ratings by id or title, or the path of an exported ratings file.
        titles: The catalog's titles, by item id.
        source_scale: The scale of `source`, or None to infer it.
        dataset_scale: None for implicit feedback, in which case every rating becomes 1.
    """
    index = TitleIndex(titles.items())
    if isinstance(source, Mapping):
        ratings = _match_names(source, index, titles)
        seen_ids = set(ratings)
        source_scale = source_scale or dataset_scale
    else:
        export = rating_exports.read_export(source)
        ratings, seen_ids = _match_entries(export.entries, index)
        source_scale = source_scale or export.scale or _infer_scale(export.entries, dataset_scale)
    if not ratings:
        raise InputError("None of these ratings is of an item in the database.")
    return GuestRatings(_rescale_ratings(ratings, source_scale, dataset_scale), seen_ids)


def _match_names(
    ratings_by_name: Mapping[Any, float], index: TitleIndex, titles: Mapping[str, str | None]
) -> dict[str, float]:
    """Key the ratings by item id. A name that is both a title and an id is read as the title."""
    ratings = {}
    for name, rating in ratings_by_name.items():
        is_title = isinstance(name, str) and bool(index.find_exact_matches(name))
        if normalize_id(name) in titles and not is_title:
            ratings[normalize_id(name)] = float(rating)
            continue
        item = index.resolve_title(str(name))
        if name in titles and name != item.item_id:
            log_warning(f"{name!r} is taken as the title of {item}, not as an id.")
        ratings[item.item_id] = float(rating)
    return ratings


def _match_entries(entries: list[ExportEntry], index: TitleIndex) -> GuestRatings:
    exact_matches = {entry: _find_exact_matches(entry, index) for entry in entries}
    # "Heat: Part Two" must not match "Heat" if the export lists "Heat" too.
    matched_items = {items[0] for items in exact_matches.values() if len(items) == 1}
    seen_ids: set[str] = set()
    ratings = {}
    fuzzy_lines = []
    unmatched_lines = []
    # Of two ratings of one item the later wins, and on the same day the higher, as in `ingest`.
    for entry in sorted(entries, key=lambda entry: (entry.logged_on, entry.rating or 0)):
        matches = exact_matches[entry] or [
            item for item in _find_fuzzy_matches(entry, index) if item not in matched_items
        ]
        candidates = matches or _find_probable_matches(entry, index)
        seen_ids.update(item.item_id for item in candidates)
        if entry.rating is None:
            continue
        if len(matches) == 1:
            ratings[matches[0].item_id] = entry.rating
            if not exact_matches[entry]:
                fuzzy_lines.append(f"{entry} as {matches[0]}")
        elif candidates:
            suggestions = " or ".join(map(str, candidates[:_MAX_SUGGESTIONS]))
            unmatched_lines.append(f"{entry}, perhaps {suggestions}")
        else:
            unmatched_lines.append(str(entry))
    if fuzzy_lines:
        heading = "These titles are taken for items with another name:"
        log_warning("\n  ".join([heading, *fuzzy_lines]))
    if unmatched_lines:
        rated_count = sum(entry.rating is not None for entry in entries)
        heading = f"{len(unmatched_lines)} of {rated_count} titles are unmatched:"
        log_warning("\n  ".join([heading, *unmatched_lines]))
    return GuestRatings(ratings, seen_ids)


def _list_title_years(entry: ExportEntry) -> list[tuple[str, int | None]]:
    return [(title, year) for title in entry.titles for year in entry.years or [None]]


def _find_exact_matches(entry: ExportEntry, index: TitleIndex) -> list[TitledItem]:
    for title, year in _list_title_years(entry):
        if matches := index.find_exact_matches(title, year):
            return [
                item for item in matches if not entry.is_mini_series or item.year in entry.years
            ]
    return []


def _find_fuzzy_matches(entry: ExportEntry, index: TitleIndex) -> list[TitledItem]:
    if entry.is_mini_series:
        return []
    for title, year in _list_title_years(entry):
        if matches := index.find_fuzzy_matches(title, year):
            return matches
    return []


def _find_probable_matches(entry: ExportEntry, index: TitleIndex) -> list[TitledItem]:
    matches = [
        item
        for title, year in _list_title_years(entry)
        for item in index.find_probable_matches(title, year)
    ]
    # The catalog may give a book the year of any edition.
    editions = index.find_exact_matches(entry.titles[0]) if entry.is_book else []
    return list(dict.fromkeys(editions + matches))


def _infer_scale(entries: list[ExportEntry], dataset_scale: Scale | None) -> Scale | None:
    """Return `dataset_scale` if the ratings reach its upper half, else the smallest that fits."""
    if dataset_scale is None:
        return None
    ratings = [entry.rating for entry in entries if entry.rating is not None]
    min_rating = min(ratings)
    max_rating = max(ratings)
    scales = list(_COMMON_SCALES)
    if max_rating > dataset_scale[1] / 2:
        scales.insert(0, dataset_scale)
    low, high = next(
        (scale for scale in scales if scale[0] <= min_rating and max_rating <= scale[1]),
        dataset_scale,
    )
    log_warning(f"The file's scale is taken to be {low:g} to {high:g}. If not, give `scale`.")
    return low, high


def _rescale_ratings(
    ratings: dict[str, float], source_scale: Scale | None, dataset_scale: Scale | None
) -> dict[str, float]:
    if dataset_scale is None or source_scale is None:
        return dict.fromkeys(ratings, 1.0)
    low = source_scale[0]
    high = source_scale[1]
    for rating in ratings.values():
        if not low <= rating <= high:
            raise OptionError(
                f"The rating {rating:g} is outside the scale {low:g} to {high:g}. "
                "If you rate on another scale, give it with `scale=(LOW, HIGH)`."
            )
    if tuple(source_scale) != dataset_scale:
        log_warning(
            f"Ratings from {low:g} to {high:g} are mapped to "
            f"{dataset_scale[0]:g} to {dataset_scale[1]:g}."
        )
    return {
        item_id: float(np.interp(rating, source_scale, dataset_scale))
        for item_id, rating in ratings.items()
    }
