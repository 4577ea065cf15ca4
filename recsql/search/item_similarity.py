"""Builds item vectors whose dot products measure the similarity that a customer perceives."""

from dataclasses import replace
from typing import Any

from recsql.data.index import Index
from recsql.data.interactions import Interactions
from recsql.models.blend import content_vectors
from recsql.store import datasets
from recsql.store.database_file import DatabaseFile
from recsql.store.engine.session import Session
from recsql.store.engine.sql_template import Relation, SqlQuery

_ALL_PAIRS = Relation("_store.pairs")


def build_content_vectors(session: Session, items: Index) -> Any:
    """Return a sparse row per item, with unit norm if it has a title, a genre or a detail."""
    return _build_vectors(items, **datasets.load_item_features(session, items))


def load_item_vectors(
    file: DatabaseFile, items: Index, pairs: SqlQuery | Relation = _ALL_PAIRS
) -> Any:
    """Return content vectors or, if no item has content, vectors of the items' users in `pairs`."""
    with file.read() as session:
        vectors = build_content_vectors(session, items)
        if vectors.nnz:
            return vectors
        item_users = session.fetch_arrays("search/item_users", pairs=pairs)
    return _build_vectors(items, genres=datasets.build_feature_matrix(item_users, items))


def _build_vectors(items: Index, **feature_matrices: Any) -> Any:
    return content_vectors.build_vectors(
        replace(Interactions.create_empty(0, len(items)), **feature_matrices)
    ).sorted_indices()
