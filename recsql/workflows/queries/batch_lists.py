"""Generates lists for many users or items in batches. The file is closed during scoring."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from recsql.common.messages import log_warning
from recsql.common.progress import track_progress
from recsql.common.rows import ColumnBatch
from recsql.data.index import Columns
from recsql.kernels.threads import split_csr_rows, split_range, use_thread_pool
from recsql.recommend.co_purchases import CoPurchases
from recsql.recommend.recommender import Recommender
from recsql.recommend.request import ListRequest
from recsql.store.database_file import DatabaseFile

_MAX_EVENTS_PER_LOAD = 4_000_000
_ROWS_PER_BATCH = 100_000
# Shorter lists count as this long, which bounds the number of lists in a batch.
_MIN_ROWS_PER_LIST = 20
# The memory to load one event, plus a margin for DuckDB and the run.
_BUDGET_BYTES_PER_EVENT = 500


def generate_user_lists(
    file: DatabaseFile,
    recommender: Recommender,
    user_ids: Sequence[str],
    event_counts: Mapping[str, int],
    request: ListRequest,
) -> Iterator[ColumnBatch]:
    """Yield the lists of `user_ids` in at least one batch, which may be empty.

    `event_counts` has each user's number of events, which bounds the histories loaded at a time.
    """
    id_array = np.array(user_ids, object)
    event_starts = np.cumsum([0, *(event_counts.get(user_id, 0) for user_id in user_ids)])
    max_events = min(
        _MAX_EVENTS_PER_LOAD, file.limits.get_working_bytes() // _BUDGET_BYTES_PER_EVENT
    )
    fallback_user_count = 0
    # No thread pool stays open across a yield, since a caller that stops early would leak it.
    with track_progress("Ranking users", len(user_ids)) as advance_progress:
        for load_slice in split_csr_rows(event_starts, max_events) or [slice(0, 0)]:
            loaded_ids = id_array[load_slice]
            contexts = [request.user_context._replace(user_id=user_id) for user_id in loaded_ids]
            with use_thread_pool(file.limits.thread_count):
                batch = recommender.history_loader.load_batch(contexts, request)
            for batch_slice in _split_into_batches(len(contexts), request):
                with use_thread_pool(file.limits.thread_count):
                    list_indices, columns = recommender.rank_for_users(batch[batch_slice], request)
                list_count = np.count_nonzero(np.bincount(list_indices))
                scored_count = np.count_nonzero(np.bincount(list_indices[~columns["is_fallback"]]))
                fallback_user_count += int(list_count - scored_count)
                advance_progress(batch_slice.stop - batch_slice.start)
                yield {"user_id": loaded_ids[batch_slice][list_indices]} | columns
    if fallback_user_count:
        log_warning(
            f"{fallback_user_count:,} of {len(user_ids):,} users got only the most popular items, "
            "flagged as fallbacks."
        )


def add_arm_columns(
    batches: Iterator[ColumnBatch], request: ListRequest, arm_requests: Sequence[ListRequest]
) -> Iterator[ColumnBatch]:
    """Add `scenario`, and `is_promoted` if any arm has it, so that all arms have one schema."""
    has_promotion = any(arm_request.promote is not None for arm_request in arm_requests)
    for batch in batches:
        columns = dict(batch)
        row_count = len(batch["rank"])
        if has_promotion:
            columns.setdefault("is_promoted", np.zeros(row_count, bool))
        yield columns | {"scenario": np.full(row_count, request.scenario, object)}


def generate_item_lists(
    file: DatabaseFile,
    backend: Recommender | CoPurchases,
    item_ids: Sequence[str] | None,
    request: ListRequest,
) -> Iterator[Columns]:
    """Yield the lists of `item_ids` in batches. None selects all items."""
    if item_ids is None:
        with file.read() as session:
            item_ids = session.run("recommend/items").get_column("item_id")
    id_array = np.array(item_ids, object)
    with track_progress("Comparing items", len(id_array)) as advance_progress:
        for batch_slice in _split_into_batches(len(id_array), request):
            source_ids = id_array[batch_slice]
            with use_thread_pool(file.limits.thread_count):
                list_indices, columns = backend.rank_for_items(source_ids.tolist(), request)
            advance_progress(len(source_ids))
            yield {"source_id": source_ids[list_indices]} | columns


def _split_into_batches(list_count: int, request: ListRequest) -> list[slice]:
    rows_per_list = max(request.offset + request.n, _MIN_ROWS_PER_LIST)
    return split_range(list_count, 1 + _ROWS_PER_BATCH // rows_per_list) or [slice(0, 0)]
