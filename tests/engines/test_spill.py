"""What comes back from the spill, and what it keeps in memory."""

from contextlib import closing

import numpy as np
from scipy import sparse

from slopewise.design.matrix import Matrix
from slopewise.engines.spill import Spill


def test_rows_drawn_from_a_part_do_not_keep_it_mapped():
    x = Matrix(
        np.arange(8.0).reshape(4, 2), sparse.eye_array(4, format="csr"), np.arange(1, 3), np.arange(3, 7)
    )
    with closing(Spill()) as spill:
        drawn = spill.load(spill.save(x)).take(np.array([0, 3]))
        assert not spill._mappings
    np.testing.assert_array_equal(drawn.to_array(), x.to_array()[[0, 3]])
