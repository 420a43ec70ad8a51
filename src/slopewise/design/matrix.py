"""The design matrix, and the three products through which every solver sees it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np

from slopewise.design.products import category_grams, dense_gram, many_dense_grams, sparse_cross, sparse_forms
from slopewise.linalg import Array
from slopewise.losses import Loss, Squared

Rows = slice | Array

# BLAS is as fast as the compiled X'WX on more columns than this, and in single precision on fewer.
_MOST_COMPILED_COLUMNS: dict[type, int] = {np.float64: 400, np.float32: 160}
# A compiled pass copies 72 rows at a time, however few there are. Of more columns, that would be felt.
_MOST_TILED_COLUMNS = 32_768
_CACHED_SCORES = 60_000


@dataclass(slots=True)
class Matrix:
    """Dense columns beside sparse ones, after a column of ones that is never stored.

    Categories are the sparse part: a CSR matrix whose indices are their codes. Coefficients have the
    shape (scores, width) with the intercept first; `dense_at` and `sparse_at` place each part among them.
    """

    dense: Array
    sparse: Any = None
    dense_at: Rows = None  # type: ignore[assignment]
    sparse_at: Rows = None  # type: ignore[assignment]
    # Whether passes are compiled. It is set for a whole table, so that every block and run rounds alike.
    compiled: bool = False
    # Where the sparse part is plain categories: the columns of each. Every row then has one entry for each
    # category, which is 0 for its baseline level.
    widths: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        if self.dense_at is None:
            first_sparse = 1 + self.dense.shape[1]
            self.dense_at, self.sparse_at = slice(1, first_sparse), slice(first_sparse, None)

    @classmethod
    def of(cls, values: Any) -> Matrix:
        """Wrap a 2-D array or a SciPy sparse matrix."""
        if isinstance(values, np.ndarray):
            return cls(values)
        rows = values.tocsr().astype(np.float64, copy=False)
        if not rows.has_canonical_format:
            # A cell stored in two parts would be squared part by part.
            rows = rows.copy() if rows is values else rows
            rows.sum_duplicates()
        return cls(np.empty((values.shape[0], 0)), rows)

    @classmethod
    def of_ones(cls, n_rows: int, *, compiled: bool = False) -> Matrix:
        """With no other column."""
        return cls(np.empty((n_rows, 0)), compiled=compiled)

    @property
    def n_rows(self) -> int:
        return int(self.dense.shape[0])

    @property
    def width(self) -> int:
        return int(1 + self.dense.shape[1] + (0 if self.sparse is None else self.sparse.shape[1]))

    @property
    def n_stored(self) -> int:
        return int(self.dense.size + (0 if self.sparse is None else self.sparse.nnz))

    @property
    def ones_and_dense_at(self) -> Array:
        return np.append(0, np.arange(self.width)[self.dense_at])

    def times(self, coef: Array) -> Array:
        """X w, one row of scores for each row of coefficients."""
        scores: Array = coef[:, self.dense_at] @ self.dense.T
        if self.sparse is not None:
            scores += (self.sparse @ coef[:, self.sparse_at].T).T
        scores += coef[:, :1]
        return scores

    def transpose_times(self, residuals: Array) -> Array:
        """X' r, for each row of residuals."""
        product = np.empty((len(residuals), self.width))
        product[:, 0] = residuals.sum(axis=1)
        product[:, self.dense_at] = residuals @ self.dense
        if self.sparse is not None:
            product[:, self.sparse_at] = (self._transposed() @ residuals.T).T
        return product

    def gram_times(self, weights: Array, coef: Array) -> Array:
        """X' W X w, for one row of coefficients, without X' W X."""
        if self.compiled:
            return self.sweep(Squared(), np.zeros(self.n_rows), weights, None, coef)[1]
        return self.transpose_times(weights * self.times(coef))

    def sweep(
        self,
        loss: Loss,
        y: Array,
        weights: Array | None,
        offset: Array | None,
        coef: Array,
        wanted: Collection[str] = ("gradient",),
    ) -> tuple[float, Array, Array, Array]:
        """From one compiled reading: the total loss, and if `wanted` its "gradient", "means" and "grams"."""
        from slopewise.kernels.passes import sweep

        by_part, back = self._orders()
        total, gradient, means, grams = sweep(
            loss, *self._parts(), y, weights, offset, coef[:, by_part], wanted
        )
        return total, gradient[:, back], means, _reordered(grams, back)

    def with_compiled_passes(self) -> Matrix:
        return replace(self, compiled=True) if self.dense.shape[1] <= _MOST_TILED_COLUMNS else self

    def has_compiled_gram(self, dtype: type = np.float64) -> bool:
        return self.compiled and self.dense.shape[1] <= _MOST_COMPILED_COLUMNS[dtype]

    def sums_and_squares(self, weights: Array | None) -> tuple[Array, Array]:
        """Each column's weighted sum and sum of squares, for each row of weights."""
        if self.compiled:
            from slopewise.kernels.passes import sums_and_squares

            sums, squares = sums_and_squares(*self._parts(), weights)[..., self._orders()[1]]
            return sums, squares
        rows = np.ones((1, self.n_rows)) if weights is None else weights
        if weights is None and self.sparse is None:
            squares = np.concatenate([[self.n_rows], np.einsum("ij,ij->j", self.dense, self.dense)])
            return self.transpose_times(rows), squares[None]
        return self.transpose_times(rows), self.squared().transpose_times(rows)

    def _parts(self) -> tuple[Array, Any]:
        return self.shifted().dense, self.sparse

    def _orders(self) -> tuple[Rows, Rows]:
        """What puts the dense columns before the sparse ones, as compiled passes have them, and back."""
        if isinstance(self.dense_at, slice):
            return slice(None), slice(None)
        by_part = np.concatenate([[0], self.dense_at, self.sparse_at])
        back = np.empty_like(by_part)
        back[by_part] = np.arange(len(by_part))
        return by_part, back

    def gram(self, weights: Array | None, dtype: type = np.float64) -> Array:
        """X' W X, for weights that are not negative. `dtype` is the least precision that will do."""
        if weights is not None and 2 * np.count_nonzero(weights) < self.n_rows:
            rows = np.flatnonzero(weights)
            return self.take(rows).gram(weights[rows], dtype)
        if self.has_compiled_gram(dtype):
            return np.asarray(self._compiled_grams(None if weights is None else weights[None])[0])
        if self.sparse is not None:
            return np.asarray(self.grams(np.ones((1, self.n_rows)) if weights is None else weights[None])[0])
        return dense_gram(self.dense, weights, dtype)

    def grams(self, weights: Array) -> Array:
        """X' W X for each row of weights."""
        if self.has_compiled_gram():
            return self._compiled_grams(weights)
        if self.sparse is None:
            if len(weights) > 1 and self.width <= min(6 * len(weights), 100):
                return many_dense_grams(self.dense, weights)
            return np.array([self.gram(row) for row in weights])
        places, grams = np.arange(self.width), np.empty((len(weights), self.width, self.width))
        dense_at, sparse_at = self.ones_and_dense_at, places[self.sparse_at]
        grams[:, dense_at[:, None], dense_at] = Matrix(self.dense).grams(weights)
        if self.widths:
            grams[:, sparse_at[:, None], sparse_at] = category_grams(self.sparse, self.widths, weights)
        for gram, row in zip(grams, weights, strict=True):
            cross = self._sparse_by_dense(row)
            gram[sparse_at[:, None], dense_at], gram[dense_at[:, None], sparse_at] = cross, cross.T
            if not self.widths:
                gram[sparse_at[:, None], sparse_at] = sparse_cross(self.sparse, row, self.sparse)
        return grams

    def gram_columns(self, weights: Array, places: Array) -> Array:
        """The columns of X' W X at these rising places, which leave out none but sparse columns."""
        if self.has_compiled_gram() and self.width**2 < self.n_stored:
            return self.gram(weights)[:, places]
        dense_at, sparse_at = self.ones_and_dense_at, np.arange(self.width)[self.sparse_at]
        some = np.flatnonzero(np.isin(sparse_at, places, kind="table"))
        dense_to, sparse_to = np.searchsorted(places, dense_at), np.searchsorted(places, sparse_at[some])
        gram, cross = np.empty((self.width, len(places))), self._sparse_by_dense(weights)
        gram[dense_at[:, None], dense_to] = dense_gram(self.dense, weights, np.float64)
        gram[sparse_at[:, None], dense_to], gram[dense_at[:, None], sparse_to] = cross, cross[some].T
        if len(some):
            gram[sparse_at[:, None], sparse_to] = sparse_cross(self.sparse[:, some], weights, self.sparse).T
        return gram

    def _sparse_by_dense(self, weights: Array) -> Array:
        """The part of X' W X between the sparse columns, and the ones and the dense ones."""
        weighted = np.empty((self.n_rows, 1 + self.dense.shape[1]))
        weighted[:, 0] = weights
        np.multiply(self.dense, weights[:, None], out=weighted[:, 1:])
        return np.asarray(self._transposed() @ weighted)

    def _compiled_grams(self, weights: Array | None) -> Array:
        from slopewise.kernels.passes import grams

        return _reordered(grams(*self._parts(), weights), self._orders()[1])

    def squared_scores(self, coef: Array) -> Array:
        """The sum of the squares of each row's scores."""
        longest = np.inf if self.sparse is None else float(np.diff(self.sparse.indptr).max())
        if 6 * longest**2 * self.n_rows < len(coef) * self.n_stored and self.width**2 < 10 * self.n_stored:
            # A row has few pairs of entries, however many scores there are.
            form, dense_at = coef.T @ coef, self.ones_and_dense_at
            dense, of_sparse = Matrix(self.dense).to_array(), form[self.sparse_at]
            halves = dense @ form[np.ix_(dense_at, dense_at)] + 2 * (self.sparse @ of_sparse[:, dense_at])
            among_sparse = sparse_forms(self.sparse, np.ascontiguousarray(of_sparse[:, self.sparse_at]))
            return np.asarray(np.einsum("ij,ij->i", halves, dense) + among_sparse)
        step = max(_CACHED_SCORES // max(len(coef), 1), 1024)
        pieces = (self.take(slice(at, at + step)).times(coef) for at in range(0, self.n_rows, step))
        return np.concatenate([np.einsum("ij,ij->j", scores, scores) for scores in pieces])

    def inner_products(self, weights: Array) -> Array:
        """X W X', with a weight for each column."""
        products = (self.dense * weights[self.dense_at]) @ self.dense.T + weights[0]
        if self.sparse is not None:
            columns = self.sparse.T.tocsr()
            products += sparse_cross(columns, weights[self.sparse_at], columns)
        return np.asarray(products)

    def squared(self) -> Matrix:
        is_own_square = self.sparse is None or self.widths
        sparse = self.sparse if is_own_square else self._sparse_with(np.square(self.sparse.data))
        return self._with(np.square(self.dense, dtype=np.float64), sparse)

    def mapped(self, function: Callable[[Array], Array]) -> Matrix:
        """A function of each stored value, which must leave a zero as it is."""
        sparse = None if self.sparse is None else self._sparse_with(function(self.sparse.data))
        return self._with(function(self.dense), sparse)

    def ranges(self) -> Array:
        """Each column's least and greatest value, in two rows."""
        ranges = np.ones((2, self.width))
        ranges[:, self.dense_at] = self.dense.min(axis=0), self.dense.max(axis=0)
        if self.widths:
            counts = self._transposed() @ np.ones(self.n_rows)
            ranges[:, self.sparse_at] = counts == self.n_rows, counts > 0
        elif self.sparse is not None:
            columns = self.sparse.tocsc()
            ends = columns.min(axis=0), columns.max(axis=0)
            ranges[:, self.sparse_at] = [end.toarray().ravel() for end in ends]
        return ranges

    def shifted(self, shift: Array | None = None) -> Matrix:
        """The matrix as floats that a pass can read in place, less `shift` on its dense columns."""
        dense = self.dense
        if shift is not None:
            return self._with(dense - shift[self.dense_at], self.sparse)
        is_readable = dense.dtype == np.float64 or (self.compiled and dense.dtype == np.float32)
        if is_readable and (dense.itemsize in dense.strides or not dense.size):
            return self
        return self._with(dense.astype(np.float64), self.sparse)

    def with_columns(self, more: Array) -> Matrix:
        """With dense columns after all of its own."""
        dense = np.hstack([self.dense, more])
        if self.sparse is None:
            return Matrix(dense, compiled=self.compiled)
        places, added = np.arange(self.width), self.width + np.arange(more.shape[1])
        dense_at = np.append(places[self.dense_at], added)
        return Matrix(dense, self.sparse, dense_at, places[self.sparse_at], self.compiled, self.widths)

    def take(self, rows: Rows) -> Matrix:
        """Some of the rows. A slice copies nothing."""
        sparse = self.sparse
        if sparse is not None and isinstance(rows, slice):
            start, stop, _ = rows.indices(self.n_rows)
            first, last = sparse.indptr[start], sparse.indptr[stop]
            pointers = sparse.indptr[start : stop + 1] - first
            sparse = self._sparse_view(sparse.data[first:last], sparse.indices[first:last], pointers)
        elif sparse is not None and self.widths:
            shape = -1, len(self.widths)
            data, indices = (part.reshape(shape).take(rows, 0) for part in (sparse.data, sparse.indices))
            pointers = np.arange(0, data.size + 1, len(self.widths), dtype=indices.dtype)
            sparse = self._sparse_view(data.ravel(), indices.ravel(), pointers)
        elif sparse is not None:
            sparse = sparse[rows]
        # `take` is several times faster than indexing, but would first copy all of a strided array.
        by_rows = not isinstance(rows, slice) and self.dense.flags.c_contiguous
        return self._with(self.dense.take(rows, axis=0) if by_rows else self.dense[rows], sparse)  # type: ignore[arg-type]

    def columns(self, places: Array) -> Matrix:
        """The ones, then the columns at these rising places."""
        if self.sparse is None:
            dense = self.dense
            some = dense.take(places - 1, axis=1) if dense.flags.c_contiguous else dense[:, places - 1]
            return Matrix(some, compiled=self.compiled)
        new = np.zeros(self.width, dtype=np.intp)
        new[places] = np.arange(1, 1 + len(places))
        dense_at, sparse_at = new[self.dense_at], new[self.sparse_at]
        dense, sparse = np.flatnonzero(dense_at), np.flatnonzero(sparse_at)
        return Matrix(
            self.dense[:, dense], self.sparse[:, sparse], dense_at[dense], sparse_at[sparse], self.compiled
        )

    def dense_where_needed(self) -> Matrix:
        """A column far from zero, such as a timestamp, must be shifted, and no sparse one can be.

        A wide matrix that is mostly full is dense too, for the solvers that work from its rows.
        """
        if self.sparse is None or self.dense.shape[1]:
            return self
        if self.n_rows < self.width and 2 * self.n_stored > self.n_rows * self.sparse.shape[1]:
            return Matrix(self.sparse.toarray(), compiled=self.compiled)
        some = self.sparse[np.linspace(0, self.n_rows - 1, 32).astype(np.intp)]
        full = np.flatnonzero(np.bincount(some.indices) == 32)
        values = some[:, full].toarray()
        spread = np.ptp(values, axis=0)
        far = full[(spread > 0) & (100 * spread < np.abs(values[0]))]
        if not len(far):
            return self
        rest = np.setdiff1d(np.arange(self.sparse.shape[1]), far)
        return Matrix(self.sparse[:, far].toarray(), self.sparse[:, rest], far + 1, rest + 1, self.compiled)

    def to_array(self) -> Array:
        """Every column written out, the ones included."""
        array = np.ones((self.n_rows, self.width))
        array[:, self.dense_at] = self.dense
        if self.sparse is not None:
            array[:, self.sparse_at] = self.sparse.toarray()
        return array

    @staticmethod
    def stack(pieces: Sequence[Matrix]) -> Matrix:
        sparse = None
        if pieces[0].sparse is not None:
            from scipy.sparse import vstack

            sparse = vstack([piece.sparse for piece in pieces], format="csr")
        return pieces[0]._with(np.concatenate([piece.dense for piece in pieces]), sparse)

    def _with(self, dense: Array, sparse: Any) -> Matrix:
        return Matrix(dense, sparse, self.dense_at, self.sparse_at, self.compiled, self.widths)

    def _sparse_with(self, data: Array) -> Any:
        return self._sparse_view(data, self.sparse.indices, self.sparse.indptr)

    def _transposed(self) -> Any:
        """`sparse.T`, which would also copy."""
        from scipy.sparse import csc_array

        view = copy(_blank_sparse(csc_array, *self.sparse.shape[::-1]))
        view.indptr, view.indices, view.data = self.sparse.indptr, self.sparse.indices, self.sparse.data
        return view

    def _sparse_view(self, data: Array, indices: Array, pointers: Array) -> Any:
        # SciPy's constructor would copy arrays that are small views of large ones.
        view = copy(_blank_sparse(self.sparse.__class__, len(pointers) - 1, self.sparse.shape[1]))
        view.data, view.indices, view.indptr = data, indices, pointers
        return view


@lru_cache(32)
def _blank_sparse(kind: Any, n_rows: int, n_columns: int) -> Any:
    """A matrix to be copied and given its arrays, which spares the checks in SciPy's constructor."""
    blank = kind((n_rows, n_columns))
    blank.indptr = None
    return blank


def _reordered(grams: Array, order: Rows) -> Array:
    return grams if isinstance(order, slice) else grams.take(order, axis=1).take(order, axis=2)
