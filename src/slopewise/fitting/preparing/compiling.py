"""Whether a fit's passes are compiled.

They then run several times as fast, but a process spends nearly a second loading them. The answer
follows from the job alone, never from what is already loaded, because the two ways round differently.
"""

from __future__ import annotations

from slopewise.design.matrix import Matrix
from slopewise.options import Options

# Dense values in a pass, once for each score. A program that holds its table is likely to fit it again,
# but a file is often read for one fit, which must then repay the loading by itself.
_LEAST_IN_MEMORY, _LEAST_FROM_FILE = 4_000_000, 100_000_000
# What an uncompiled pass spends on a sparse entry, in dense values.
_SPARSE_COST = 4


def compiled_if_worthwhile(
    x: Matrix, options: Options, n_scores: int = 1, *, from_file: bool = False
) -> Matrix:
    least = _LEAST_IN_MEMORY
    # Descent has loops of its own, and a GPU takes most passes itself.
    if options.descends or options.device != "cpu":
        least = _LEAST_FROM_FILE
    elif options.l1_ratio or options.folds or options.alpha == "cv":
        # A lasso loads the compiler anyway, and folds are many fits.
        least = _LEAST_IN_MEMORY // 4
    elif from_file:
        # A ridge takes many passes.
        least = _LEAST_FROM_FILE // (5 if options.alpha else 1)
    n_values = x.dense.size + _SPARSE_COST * (x.n_stored - x.dense.size)
    return x.with_compiled_passes() if n_values * n_scores >= least else x
