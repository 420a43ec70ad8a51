"""A value far from the rest of its column does not make overlapping classes separated."""

import numpy as np
import pytest
from scipy import special

import slopewise as sw


def draw():
    rng = np.random.default_rng(1)
    X = rng.normal(size=(200, 3))
    return X, (rng.random(200) < special.expit(X.sum(axis=1))).astype(int)


def figures(model):
    return model.coefficients().select("coef", "se").to_numpy()


@pytest.mark.parametrize(("far", "columns"), [*((10.0**e, [0]) for e in (*range(4, 14), 30)), (1e13, [0, 1])])
def test_far_row_that_agrees_changes_nothing(far, columns):
    X, y = draw()
    X[0, columns], y[0] = far * (1 + np.arange(len(columns))), 1
    model = sw.fit(X, y)
    assert model.to_dict()["method"] == "mle"
    np.testing.assert_allclose(figures(model), figures(sw.fit(X[1:], y[1:])), rtol=1e-6)


@pytest.mark.parametrize("far", [1e12, 1e20])
def test_far_row_that_disagrees_holds_its_slope_near_zero(far):
    X, y = draw()
    X[0, 0], y[0] = far, 0
    coef, rest = figures(sw.fit(X, y))[:, 0], sw.fit(X[1:, 1:], y[1:])
    np.testing.assert_allclose(coef[[0, 2, 3]], figures(rest)[:, 0], rtol=1e-6)
    # The far row's pull on the slope balances that of all others.
    pull = (y[1:] - rest.predict_proba(X[1:, 1:])[:, 1]) @ X[1:, 0]
    assert coef[0] + X[0] @ coef[1:] == pytest.approx(special.logit(pull / far), rel=1e-6)


def test_separated_classes_stay_so_beside_a_far_row():
    X, _ = draw()
    X[0, 0] = 1e12
    assert "separation" in [finding.kind for finding in sw.fit(X, X.sum(axis=1) > 0).findings]
