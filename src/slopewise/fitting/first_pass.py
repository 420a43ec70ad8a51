"""The first pass over a table in memory. Its sums give the moments, and are finite only if every value is.

Where the fit is to be a linear one, it takes X'X instead, which holds those sums and so saves a pass.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np

from slopewise.design.block import Block
from slopewise.design.matrix import Matrix
from slopewise.engines.memory import MemoryEngine
from slopewise.engines.threads import single_threaded_blas
from slopewise.linalg import Array
from slopewise.objectives.quadratic import Sums, sums_of
from slopewise.options import Options
from slopewise.solvers.screening import FEW_COLUMNS
from slopewise.stats.moments import FAR

_PROBED_VALUES = 20_000
# With fewer values, the pass that is saved takes less time than the probe.
_LEAST_FUSED = 500_000


@dataclass(frozen=True)
class FirstPass:
    # Its `column_sums`.
    columns: Array
    # Those of least squares, for a model that is only this intercept.
    products: Sums | None = None
    intercept: float = 0.0

    def products_at(self, intercept: float) -> Sums | None:
        if self.products is None:
            return None
        (squares, cross, gram), move = self.products, intercept - self.intercept
        return squares + move * (2 * cross[0, 0] + move * gram[0, 0]), cross + move * gram[:1], gram


def is_large(x: Matrix) -> bool:
    return x.compiled or x.dense.size >= _LEAST_FUSED


def linear_pass(engine: MemoryEngine, options: Options) -> FirstPass | None:
    """That of a linear fit, unless it would have no use for X'X."""
    if not _will_use_products(engine, options):
        return None
    coef = np.zeros((1, engine.width))
    # Residuals from near the mean keep the digits that a target far from zero would lose.
    coef[0, 0] = np.median(engine.rows.y[:: engine.n_rows // 100 + 1])
    with single_threaded_blas():
        products = engine.sum(partial(_unchecked_sums, coef))
    return FirstPass(np.array([products[2][0], products[2].diagonal()]), products, coef[0, 0])


@np.errstate(all="ignore")
def _unchecked_sums(coef: Array, block: Block) -> Sums:
    return sums_of(block.with_x(block.x.shifted()), coef)


@np.errstate(all="ignore")
def _will_use_products(engine: MemoryEngine, options: Options) -> bool:
    """A gap, or a column that must be shifted, would have them taken again. A few rows show most."""
    x, is_ridge = engine.rows.x, options.alpha and not options.l1_ratio
    if is_ridge or options.alpha == "cv" or options.folds or options.test_size or options.descends:
        return False
    if not is_large(x) or x.sparse is not None or x.width > min(FEW_COLUMNS, x.n_rows):
        return False
    if options.offset is not None or engine.rows.offset is not None or options.device != "cpu":
        return False
    some = x.dense[:: x.dense.size // _PROBED_VALUES + 1].astype(np.float64)
    spread = some.std(axis=0)
    return bool(np.all((spread == 0) | (np.abs(some[0]) < FAR * spread)))
