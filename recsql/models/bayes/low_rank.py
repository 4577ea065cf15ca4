"""A running sum of low-rank matrix products, compressed to a bounded rank."""

from collections.abc import Callable

import numpy as np
from scipy import linalg

from recsql.kernels import Array
from recsql.kernels.threads import map_parallel, split_range

_MAX_PENDING_COLUMNS = 96
_ROW_BATCH_SIZE = 2048
# These keep the Cholesky pivots and the singular values away from 0.
_RELATIVE_JITTER = 1e-5
_MIN_RELATIVE_EIGENVALUE = 1e-12
_EPSILON = 1e-20


class LowRankSum:
    """Stores Σ Lₛ Rₛᵀ as [L₁ L₂ …] [R₁ R₂ …]ᵀ, and truncates it when it has too many columns.

    The truncation minimizes the squared error, with the rows weighted by `left_weights` and the
    columns by `right_weights`.
    """

    def __init__(self, left_weights: Array, right_weights: Array, rank: int) -> None:
        self._left_scale = np.sqrt(left_weights, dtype=np.float32)[:, None]
        self._right_scale = np.sqrt(right_weights, dtype=np.float32)[:, None]
        self._rank = rank
        self._left_blocks: list[Array] = []
        self._right_blocks: list[Array] = []

    def add_product(self, left: Array, right: Array) -> None:
        """Add `left @ right.T` to the sum."""
        self._left_blocks.append(self._left_scale * left)
        self._right_blocks.append(self._right_scale * right)
        # The extra columns let a weak but consistent component accumulate before it is truncated.
        working_rank = self._rank * 3 // 2
        column_count = sum(block.shape[1] for block in self._left_blocks)
        if column_count >= working_rank + _MAX_PENDING_COLUMNS:
            self._truncate_rank(working_rank)

    def compute_factors(self) -> tuple[Array, Array]:
        """Return L and R with at most `rank` columns, such that L Rᵀ approximates the sum."""
        self._truncate_rank(self._rank)
        return self._left_blocks[0] / self._left_scale, self._right_blocks[0] / self._right_scale

    def _truncate_rank(self, rank: int) -> None:
        """Replace the blocks by a truncated SVD, computed from their two small Gram matrices."""
        right_gram = _compute_gram(self._right_blocks)
        jitter = _RELATIVE_JITTER * right_gram.diagonal().max() + _EPSILON
        cholesky_factor = np.linalg.cholesky(right_gram + jitter * np.eye(len(right_gram)))
        eigenvalues, eigenvectors = np.linalg.eigh(
            cholesky_factor.T @ _compute_gram(self._left_blocks) @ cholesky_factor
        )
        eigenvalues = eigenvalues[::-1][:rank]
        eigenvectors = eigenvectors[:, ::-1][:, :rank]
        # Each of the two factors is scaled by the square roots of the singular values.
        min_eigenvalue = _MIN_RELATIVE_EIGENVALUE * eigenvalues[0] + _EPSILON
        scales = np.maximum(eigenvalues, min_eigenvalue) ** 0.25
        left_projection = cholesky_factor @ eigenvectors / scales
        right_projection = linalg.solve_triangular(cholesky_factor.T, eigenvectors) * scales
        self._left_blocks = [_project_blocks(self._left_blocks, left_projection)]
        self._right_blocks = [_project_blocks(self._right_blocks, right_projection)]


def _map_row_batches(blocks: list[Array], function: Callable[[Array], Array]) -> list[Array]:
    """Apply `function` to `np.hstack(blocks)`, in row batches that fit in the CPU cache."""
    return map_parallel(
        lambda row_slice: function(np.hstack([block[row_slice] for block in blocks])),
        split_range(len(blocks[0]), _ROW_BATCH_SIZE),
    )


def _compute_gram(blocks: list[Array]) -> Array:
    return np.asarray(np.sum(_map_row_batches(blocks, lambda rows: rows.T @ rows), 0, np.float64))


def _project_blocks(blocks: list[Array], projection: Array) -> Array:
    projection = projection.astype(np.float32)
    return np.vstack(_map_row_batches(blocks, lambda rows: rows @ projection))
