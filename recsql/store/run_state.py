"""Saves the fitted state of a run to tables, and loads it back."""

import json
from typing import Any

import numpy as np
from scipy import sparse

from recsql.data.index import Columns, Index
from recsql.data.interactions import Interactions
from recsql.data.lists import ScoredLists
from recsql.data.state import ItemEdges, RunState, Side, State
from recsql.kernels import Array
from recsql.kernels.grouping import get_entry_positions, group_rows
from recsql.store import datasets, event_log, user_attributes
from recsql.store.engine.session import Session
from recsql.store.engine.sql_template import Frame, Relation, SqlQuery
from recsql.store.runs import RunRecord

_EDGE_BATCH_SIZE = 2**23


def insert_rows(
    session: Session, table: str, run_id: int, rows: Columns | SqlQuery | Relation
) -> None:
    """Insert `rows` into `_store.<table>`, with a `run_id` column added."""
    new_rows = rows if isinstance(rows, SqlQuery | Relation) else to_frame(rows)
    statement = f"insert into _store.{table} by name select $run_id as run_id, * from $new_rows"
    session.run(statement, run_id=run_id, new_rows=new_rows)


def to_frame(columns: Columns) -> Frame:
    return Frame({name: np.ascontiguousarray(column) for name, column in columns.items()})


def save_state(session: Session, run: RunRecord, state: RunState) -> None:
    scorer_state = state.scorer
    item_keys = state.items.keys
    item_columns: Columns = {
        "item_key": item_keys,
        "item_index": np.arange(len(item_keys)),
        "support": state.support,
        "baseline_bias": state.baseline_item_bias,
    }
    item_rows = _add_parameter_columns(item_columns, scorer_state.items)
    insert_rows(session, "run_items", run.run_id, item_rows)
    save_users(
        session,
        run.run_id,
        {"user_key": state.users.keys, "batch": np.full(len(state.users), run.batch, np.int32)},
        scorer_state.users,
        state.baseline_user_bias,
        state.shortlists,
        state.items,
    )
    for name, array in scorer_state.arrays.items():
        _save_array(session, run.run_id, name, array)
    if scorer_state.effects is not None:
        effect_rows = user_attributes.build_effect_rows_query(scorer_state.effects, state.items)
        insert_rows(session, "attribute_effects", run.run_id, effect_rows)
    if scorer_state.weights is not None:
        _save_weights(session, run.run_id, scorer_state.weights, item_keys)
    if scorer_state.edges is not None:
        _save_edges(session, run.run_id, scorer_state.edges, item_keys)


def save_users(
    session: Session,
    run_id: int,
    user_columns: Columns,
    parameters: Side,
    baseline_bias: Array,
    shortlists: ScoredLists | None,
    items: Index,
) -> None:
    """Store the biases, vectors and shortlists of some users of a run.

    `user_columns` has `user_key`, and `batch`: the last ingest that the parameters reflect.
    """
    user_rows = _add_parameter_columns(user_columns | {"baseline_bias": baseline_bias}, parameters)
    insert_rows(session, "run_users", run_id, user_rows)
    if shortlists is not None:
        entry_indices = shortlists.get_entry_indices()
        user_indices = entry_indices[0]
        columns = {name: column[user_indices] for name, column in user_columns.items()}
        columns["item_key"] = items.keys[shortlists.items[entry_indices]]
        columns["score"] = shortlists.scores[entry_indices]
        insert_rows(session, "shortlists", run_id, columns)


def _add_parameter_columns(columns: Columns, parameters: Side) -> Columns | SqlQuery:
    """Return `columns` with a `bias` column and, if there are vectors, a `vector` column."""
    row_count = len(columns["baseline_bias"])
    bias = np.zeros(row_count) if parameters.bias is None else parameters.bias
    columns = columns | {"bias": bias}
    if parameters.vectors is None:
        return columns
    factors = np.ascontiguousarray(parameters.vectors.T, np.float32)
    columns |= {f"f{factor_index}": factor for factor_index, factor in enumerate(factors)}
    return SqlQuery("store/run_state/pack_vectors", factor_rows=to_frame(columns))


def _save_array(session: Session, run_id: int, name: str, array: Array) -> None:
    elements = to_frame({"element": array.ravel(), "flat_index": np.arange(array.size)})
    row = SqlQuery(
        "store/run_state/pack_array", name=name, shape=list(array.shape), elements=elements
    )
    insert_rows(session, "run_arrays", run_id, row)


def _pack_source_keys(run_id: int, item_keys: Array) -> Array:
    """Return the `source_slot` of each item, as the macro `_store.pack_source_key` does."""
    return (run_id << 32) + item_keys.astype(np.int64)


def _save_weights(
    session: Session, run_id: int, weights: sparse.csr_array, item_keys: Array
) -> None:
    coo_weights = weights.tocoo()
    columns = {
        "source_slot": _pack_source_keys(run_id, item_keys)[coo_weights.row],
        "item_key": item_keys[coo_weights.col],
        "weight": coo_weights.data,
    }
    insert_rows(session, "item_weights", run_id, columns)


def _save_edges(session: Session, run_id: int, edges: ItemEdges, item_keys: Array) -> None:
    packed_keys = _pack_source_keys(run_id, item_keys)
    n_batches = 1 + len(edges.targets) // _EDGE_BATCH_SIZE
    # Rows are sorted by source key, so that a query for a few items skips most row groups.
    for source_indices in np.array_split(np.argsort(item_keys), n_batches):
        edge_indices, edge_counts = get_entry_positions(edges.starts, source_indices)
        columns = {
            "source_slot": np.repeat(packed_keys[source_indices], edge_counts),
            "item_key": item_keys[edges.targets[edge_indices]],
        }
        columns |= {f"w{index}": codes for index, codes in enumerate(edges.codes[edge_indices].T)}
        insert_rows(session, "item_links", run_id, columns)


def load_state(session: Session, run: RunRecord) -> RunState:
    user_columns = session.fetch_arrays("store/run_state/users", run_id=run.run_id, batch=run.batch)
    item_query = "select * from _store.run_items where run_id = $run_id order by item_index"
    item_columns = session.fetch_arrays(item_query, run_id=run.run_id)
    users = Index(user_columns["user_key"])
    items = Index(item_columns["item_key"])

    def load_training_set() -> Interactions:
        events = datasets.build_training_set_query(run.split_id, run.batch)
        is_implicit = event_log.load_event_log(session).is_implicit
        columns = datasets.fetch_event_columns(session, events, is_implicit, True)
        return Interactions.from_columns(columns, users, items)

    scorer_state = State(
        settings=json.loads(run.settings),
        users=_unpack_parameters(user_columns),
        items=_unpack_parameters(item_columns),
        weights=_load_weights(session, run, items),
        arrays=_load_arrays(session, run),
        edges=_load_edges(session, run, items),
        training=load_training_set,
        effects=user_attributes.load_effects(session, run.run_id, items),
    )
    return RunState(
        scorer_state,
        users,
        items,
        item_columns["support"],
        user_columns["baseline_bias"],
        item_columns["baseline_bias"],
        _load_shortlists(session, run, users, items),
    )


def _unpack_parameters(columns: dict[str, Any]) -> Side:
    has_vectors = len(columns["vector"]) and not np.ma.is_masked(columns["vector"])
    return Side(columns["bias"], np.stack(columns["vector"]) if has_vectors else None)


def _load_arrays(session: Session, run: RunRecord) -> dict[str, Array]:
    query = "select name, dimensions, entries from _store.run_arrays where run_id = $run_id"
    rows = zip(*session.fetch_arrays(query, run_id=run.run_id).values(), strict=True)
    return {name: np.reshape(elements, shape) for name, shape, elements in rows}


def _fetch_item_pairs(session: Session, table: str, run: RunRecord) -> Columns:
    """Fetch the rows of `run` in `table`, with `source_slot` unpacked to `source_key`."""
    source_key = "(source_slot - _store.pack_source_key($run_id, 0))::integer as source_key"
    query = f"select * exclude (source_slot, run_id), {source_key} from _store.{table}"
    return session.fetch_arrays(f"{query} where run_id = $run_id", run_id=run.run_id)


def _load_weights(session: Session, run: RunRecord, items: Index) -> sparse.csr_array:
    columns = _fetch_item_pairs(session, "item_weights", run)
    sources = items.get_indices(columns["source_key"])
    targets = items.get_indices(columns["item_key"])
    return sparse.csr_array((columns["weight"], (sources, targets)), shape=(len(items), len(items)))


def _load_edges(session: Session, run: RunRecord, items: Index) -> ItemEdges:
    columns = _fetch_item_pairs(session, "item_links", run)
    sources = items.get_indices(columns.pop("source_key"))
    targets = items.get_indices(columns.pop("item_key"))
    codes = np.column_stack(list(columns.values()))
    if (sources[1:] < sources[:-1]).any():
        sort_order = group_rows(sources, len(items))[1]
        sources = sources[sort_order]
        targets = targets[sort_order]
        codes = codes[sort_order]
    row_starts = np.searchsorted(sources, np.arange(len(items) + 1, dtype=np.int32))
    return ItemEdges(row_starts, targets, codes)


def _load_shortlists(
    session: Session, run: RunRecord, users: Index, items: Index
) -> ScoredLists | None:
    columns = session.fetch_arrays(
        "store/run_state/shortlists",
        run_id=run.run_id,
        batch=run.batch,
        min_support=run.min_support,
    )
    positions = columns["list_position"]
    if not len(positions):
        return None
    shortlists = ScoredLists.create_empty(len(users), positions.max() + 1)
    user_indices = users.get_indices(columns["user_key"])
    shortlists.items[user_indices, positions] = items.get_indices(columns["item_key"])
    shortlists.scores[user_indices, positions] = columns["score"]
    return shortlists
