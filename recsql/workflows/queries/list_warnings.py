"""Logs the warnings that accompany a list."""

from collections.abc import Collection

from recsql.common.messages import log_warning
from recsql.common.rows import Rows
from recsql.recommend.request import ListRequest
from recsql.store.runs import RunRecord

_MAX_IDS_IN_MESSAGE = 5


def warn_if_trained_on_split(run: RunRecord) -> None:
    if run.split_id is not None:
        log_warning(
            f"This answer is from {run}, which saw only a split. For real use, fit on all the "
            f"data: `train({run.model!r}, all=True)`."
        )


def warn_about_fallbacks(rows: Rows, subject: str, run: RunRecord) -> None:
    """Warn if `rows` has fallbacks. `subject` names the list's user or item."""
    fallback_count = sum(rows.get_column("is_fallback"))
    if not fallback_count:
        return
    run_label = f"Run {run.run_id} ({run.model})"
    if fallback_count == len(rows):
        log_warning(
            f"{run_label} has no scores for {subject}: as a fallback, these are the most popular."
        )
    else:
        log_warning(
            f"{run_label} has scores for only {len(rows) - fallback_count} of these; "
            "the others are the most popular items, as a fallback."
        )


def warn_about_empty_list(request: ListRequest, is_implicit: bool) -> None:
    matching_ids = request.conditions.matching_ids
    if matching_ids == [] or request.among == frozenset():
        log_warning("No item passes the filters.")
        return
    if request.offset:
        log_warning(f"The list has no more than {request.offset:,} rows.")
        return
    user_id = request.user_context.user_id
    verb = "had" if is_implicit else "rated"
    subject = f"user {user_id} has {verb}" if user_id else "you have had"
    qualifiers = []
    if matching_ids or request.among or request.exclude or request.exclude_query:
        qualifiers.append("allowed")
    if request.genre:
        qualifiers.append(" or ".join(sorted(request.genre)))
    log_warning(f"Nothing is left to recommend: {subject} every {' '.join([*qualifiers, 'item'])}.")


def warn_about_unused_attributes(
    request_attributes: Collection[str], run_attributes: Collection[str], run: RunRecord
) -> None:
    used_names = set(map(str.lower, run_attributes))
    unused_names = [name for name in request_attributes if name.lower() not in used_names]
    if unused_names:
        log_warning(f"The lists of {run} do not depend on {', '.join(unused_names)}.")


def warn_about_unknown_items(item_ids: list[str], run: RunRecord) -> None:
    if not item_ids:
        return
    formatted_ids = ", ".join(map(repr, item_ids[:_MAX_IDS_IN_MESSAGE]))
    if len(item_ids) > _MAX_IDS_IN_MESSAGE:
        formatted_ids += ", …"
    log_warning(f"Skipping {len(item_ids)} of these items, unknown to {run}: {formatted_ids}.")
