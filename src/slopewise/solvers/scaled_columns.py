"""A copy of the scaled columns, each in one piece, for coordinate descent to sweep."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from slopewise.design.basis import Scaling
from slopewise.design.matrix import Matrix
from slopewise.linalg import Array
from slopewise.solvers.local_model import nearly_repeat


@dataclass(frozen=True)
class ScaledColumns:
    # An array or a CSC matrix, and its squares.
    matrix: Any
    squares: Any
    # The pointers, rows and values that the sweeps read. Dense columns list no rows.
    parts: tuple[Array, Array, Array]
    heights: Array
    # What is still to be subtracted, from columns that centring would fill.
    means: Array
    # Whether some columns may be nearly equal, and whether two sparse ones are known to be.
    may_repeat: bool = True
    has_twins: bool = False

    @classmethod
    def of(cls, x: Matrix, scaling: Scaling) -> ScaledColumns:
        """`x` is that of a prepared block."""
        return _of_dense(x, scaling) if x.sparse is None else _of_sparse(x, scaling)


def weighted(columns: Any, weights: Array, classes: Array) -> Any:
    """Columns that lie one to a row, in an array or a CSR matrix, each times the weights of its class."""
    if isinstance(columns, np.ndarray):
        return columns * weights[classes]
    cells = np.repeat(classes, np.diff(columns.indptr)), columns.indices
    return _holding(columns, columns.data * weights[cells])


def inner_products(columns: Any) -> Array:
    products = columns @ columns.T
    return products if isinstance(products, np.ndarray) else np.asarray(products.toarray())


def _of_dense(x: Matrix, scaling: Scaling) -> ScaledColumns:
    columns = np.asfortranarray(scaling.pull(x.to_array()))
    pointers = np.arange(0, columns.size + 1, x.n_rows, dtype=np.uint64)
    parts, squares = (pointers, np.zeros(0, np.uint32), columns.ravel("F")), np.square(columns)
    return ScaledColumns(columns, squares, parts, np.sqrt(squares.max(axis=0)), np.zeros(scaling.size))


def _of_sparse(x: Matrix, scaling: Scaling) -> ScaledColumns:
    from scipy import sparse

    order = np.argsort(np.append(x.ones_and_dense_at, np.arange(x.width)[x.sparse_at]))
    pieces = sparse.csc_array(Matrix(x.dense).to_array()), x.sparse.tocsc()
    columns = sparse.hstack(pieces, format="csc")[:, order[scaling.kept]]
    columns.eliminate_zeros()
    # Uncentred, such a column as a year would all but repeat the intercept.
    is_filled = 2 * np.diff(columns.indptr) > x.n_rows
    if (centres := sparse.csc_array((scaling.centre * is_filled)[None])).nnz:
        columns = columns - sparse.csc_array(np.ones((x.n_rows, 1))) @ centres
    # The sweeps read a full column without its rows.
    columns.sort_indices()
    columns.data /= np.repeat(scaling.scale, np.diff(columns.indptr))
    squares = _holding(columns, columns.data**2)
    filled, has_twins = columns[:, is_filled].toarray(), _has_twins(columns, np.sqrt(squares.sum(axis=0)))
    return ScaledColumns(
        columns,
        squares,
        parts=(columns.indptr.astype(np.uint64), columns.indices.astype(np.uint32), columns.data),
        heights=np.sqrt(squares.max(axis=0).toarray().ravel()),
        means=np.where(is_filled, 0.0, scaling.centre / scaling.scale),
        may_repeat=has_twins or nearly_repeat(filled.T @ filled, filled.shape[1]),
        has_twins=has_twins,
    )


def _holding(columns: Any, values: Array) -> Any:
    """Other values in the same cells."""
    return type(columns)((values, columns.indices, columns.indptr), columns.shape)


def _has_twins(columns: Any, lengths: Array) -> bool:
    """Whether two columns fill the same rows and are all but proportional."""
    patterns = np.random.default_rng(0).random(columns.shape[0]) @ _holding(columns, np.ones(columns.nnz))
    order = np.argsort(patterns)
    (alike,) = np.nonzero(np.diff(patterns[order]) == 0)
    first, second = order[alike], order[alike + 1]
    cosines = (columns[:, first] * columns[:, second]).sum(axis=0) / (lengths[first] * lengths[second])
    return bool(np.any((np.abs(cosines) > 1 - 1e-4) & (np.abs(cosines) < 1 - 1e-13)))
