"""Which rows to show of a coefficient table that is too long to show whole."""

from __future__ import annotations

import numpy as np

from slopewise.findings import separating_places
from slopewise.linalg import Array
from slopewise.model.record import Record


def shortlist(record: Record, count: int) -> Array:
    """Rising places in `coefficient_table`: intercepts, separating terms, plain terms, and then levels."""
    first, scores = int(not record.intercept), record.listed_scores()
    sizes = np.abs(record.coef * record.term_spread)[scores]
    tiers = np.ones(sizes.shape, np.intp)
    # Neither many classes, many separating levels nor a large category may take all the room.
    share = count // 4
    for effect, places in record.recipe.places():
        if effect.is_categorical:
            tiers[:, places.start : places.stop] = 2 if effect.width <= share else 3
    if record.penalty is not None:
        tiers[sizes == 0] = 4
    tiers[:share, 0] = 0
    if separating := separating_places(record.findings, record.recipe.term_names())[:share]:
        tiers[sizes[:, separating].argmax(axis=0), separating] = 0
    return np.sort(np.lexsort((-sizes[:, first:].ravel(), tiers[:, first:].ravel()))[:count])
