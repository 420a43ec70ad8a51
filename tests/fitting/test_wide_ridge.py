"""Ridge fits on many columns, against plain algebra."""

import numpy as np
import pytest
from scipy import sparse, special
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import log_loss

import slopewise as sw
from slopewise.design.block import Block
from slopewise.design.matrix import Matrix
from slopewise.engines.memory import MemoryEngine
from slopewise.engines.views import rows_of
from slopewise.losses import Logistic
from slopewise.objectives.heavy_rows import HeavyRows
from slopewise.objectives.likelihood import Likelihood
from slopewise.objectives.matrix_free import DiagonalOnly, _Products
from slopewise.solvers.newton import Plan, minimize
from slopewise.stats.moments import measure


def draw(n_rows, n_columns, decades=0):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, n_columns))
    return X * 10 ** rng.uniform(-decades, decades, n_columns), X[:, :5].sum(axis=1)


def slopes_of(model):
    return model.coefficients()["coef"].to_numpy()[1:]


@pytest.mark.parametrize(
    ("shape", "decades", "alpha", "level"),
    [((60, 1200), 5, 1e-4, 0), ((60, 1200), 0, 1e-5, 1e6), ((150, 400), 0, 1e-7, 1e6)],
)
def test_weak_linear_ridge(shape, decades, alpha, level):
    X, y = draw(*shape, decades)
    model = sw.fit(X, y + level, alpha=alpha, standardize=False)
    left, values, right = np.linalg.svd(X - X.mean(axis=0), full_matrices=False)
    expected = ((y - y.mean()) @ left * values / (values**2 + len(y) * alpha))[:-1] @ right[:-1]
    assert model.converged
    assert np.linalg.norm(slopes_of(model) - expected) < 1e-7 * np.linalg.norm(expected)


@pytest.mark.parametrize(("shape", "decades", "alpha"), [((60, 400), 0, 5e-8), ((20, 1200), 3, 1e-3)])
def test_weak_logistic_ridge(shape, decades, alpha):
    X, z = draw(*shape, decades)
    model = sw.fit(X, z > 0, alpha=alpha, standardize=False)
    coef = model.coefficients()["coef"].to_numpy()
    pulls = np.sign(z) * special.expit(-np.sign(z) * (coef[0] + X @ coef[1:]))
    assert model.converged
    assert np.linalg.norm(pulls @ X / len(z) / alpha - coef[1:]) < 1e-3 * np.linalg.norm(coef[1:])


def test_components_lost_to_rounding_are_owned_up_to():
    X, y = draw(20, 300)
    X[:, 0] *= 1e20
    model = sw.fit(X, y, alpha=1e-3, standardize=False)
    assert not model.converged or np.abs(model.predict(X) - y).max() < 0.01


def ridge_by_algebra(X, y, alpha, weights):
    shares = weights / weights.sum()
    rows, target = (X - shares @ X) * np.sqrt(shares)[:, None], (y - shares @ y) * np.sqrt(shares)
    if len(X) > X.shape[1]:
        return np.linalg.solve(rows.T @ rows + alpha * np.eye(X.shape[1]), target @ rows)
    return np.linalg.solve(rows @ rows.T + alpha * np.eye(len(X)), target) @ rows


@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("intercept", [True, False])
def test_a_classifier_on_far_more_columns_than_rows_has_no_gradient_left(n_classes, intercept):
    X, _ = draw(50, 700, decades=1)
    X[7], y, weights = X[6], np.arange(50) % n_classes, 1.0 + np.arange(50) % 3
    fitted = sw.LogisticRegression(0.02, standardize=False, fit_intercept=intercept).fit(X, y, weights)
    residuals = (np.eye(n_classes)[y] - fitted.predict_proba(X)).T[-len(fitted.coef_) :] * weights
    assert residuals @ X / weights.sum() / 0.02 == pytest.approx(fitted.coef_, abs=1e-7)
    assert not intercept or np.abs(residuals.sum(axis=1)).max() < 1e-7


@pytest.mark.parametrize(
    ("shape", "decades"),
    [((60, 900), 1), ((300, 8), 1), ((4000, 150), 1), ((1000, 320), 6)],
    ids=["among the rows", "one solve each", "by eigenvalues", "too unlike for eigenvalues"],
)
def test_a_ridge_path_matches_algebra(shape, decades):
    (X, y), alphas = draw(*shape, decades), [10.0, 0.1, 1e-3]
    weights, spread = 1.0 + np.arange(len(y)) % 3, X.std(axis=0)
    found = sw.path(X, y + 100, alphas=alphas, l1_ratio=0, standardize=False, weights=weights)
    for coef, alpha in zip(found.coef, alphas, strict=True):
        assert coef * spread == pytest.approx(ridge_by_algebra(X, y, alpha, weights) * spread, abs=1e-6)


def test_a_strong_ridge_by_conjugate_gradients_is_exact():
    X, y = draw(900, 700)
    X += X[:, :1]
    expected = ridge_by_algebra(X, y, 2.0, np.ones(900))
    assert slopes_of(sw.fit(X, y, alpha=2.0, standardize=False)) == pytest.approx(expected, abs=1e-8)


def test_a_far_row_that_is_held_out_does_not_spoil_its_fold():
    rng = np.random.default_rng(0)
    factor = rng.normal(size=100)
    X, y = rng.normal(size=(100, 1500)) + factor[:, None], factor + 0.1 * rng.normal(size=100)
    X[0, 0] = 999_999_999
    assert sw.fit(X, y, alpha="cv").to_dict()["alpha"] < 100


def test_a_long_softmax_ridge_with_rare_levels_reaches_the_optimum():
    rng, n_rows, n_levels, alpha = np.random.default_rng(2), 200_000, 210, 1e-3
    chances = (np.arange(n_levels) + 1.0) ** -1.6
    level = rng.choice(n_levels, n_rows, p=chances / chances.sum())
    y = (3 * rng.normal(size=(n_levels, 3))[level] + rng.gumbel(size=(n_rows, 3))).argmax(axis=1)
    X = sparse.csr_array((np.ones(n_rows), level, np.arange(n_rows + 1)), (n_rows, n_levels))
    cells, counts = np.unique([level, y], axis=1, return_counts=True)
    theirs = LogisticRegression(C=1 / (alpha * n_rows), solver="newton-cholesky", tol=1e-12)
    theirs.fit(np.eye(n_levels)[cells[0]], cells[1], counts)

    def objective(model):
        return log_loss(y, model.predict_proba(X)) + alpha / 2 * np.sum(model.coef_**2)

    ours = sw.LogisticRegression(alpha=alpha, standardize=False).fit(X, y)
    assert objective(ours) == pytest.approx(objective(theirs), rel=1e-6)


def test_a_path_on_columns_that_never_vary_has_no_slopes():
    assert not sw.path(np.ones((20, 400)), np.arange(20.0), l1_ratio=0, alphas=[1, 0.1]).coef.any()


def documents(n_classes, n_rows=1500, n_words=6000):
    """Mostly rare words, and some documents that come twice under different labels."""
    rng, chances = np.random.default_rng(0), np.cumsum(1 / (np.arange(n_words) + 10.0))
    rows = np.repeat(np.arange(n_rows), rng.geometric(1 / 25, n_rows))
    words = np.searchsorted(chances, rng.random(len(rows)) * chances[-1])
    X = sparse.csr_array((np.ones(len(rows)), (rows, words)), (n_rows, n_words))
    y = (X @ rng.normal(size=(n_words, n_classes))).argmax(axis=1)
    return sparse.vstack([X, X[:30]], format="csr"), np.append(y, (y[:30] + 1) % n_classes)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_contradictory_documents_do_not_make_a_weak_ridge_crawl(n_classes, monkeypatch):
    X, y = documents(n_classes)
    passes, one_pass, alpha = [], MemoryEngine.sum, 1e-6
    monkeypatch.setattr(MemoryEngine, "sum", lambda *given: passes.append(1) or one_pass(*given))
    model = sw.LogisticRegression(alpha, standardize=False).fit(X, y)
    residuals = (model.predict_proba(X) - np.eye(n_classes)[y])[:, -len(model.coef_) :]
    gradient = (X.T @ residuals).T / len(y) + alpha * model.coef_
    # No direction curves less than the ridge, so this bounds what is left of the objective.
    assert np.sum(gradient**2) / alpha / 2 < 1e-6 * log_loss(y, model.predict_proba(X))
    assert len(passes) < 500


@pytest.mark.parametrize("intercept", [True, False])
def test_heavy_rows_alone_give_the_exact_newton_step(intercept):
    rng = np.random.default_rng(0)
    x = Matrix(
        5 + rng.normal(size=(200, 2)), sparse.random_array((200, 30), density=0.2, format="csr", rng=0)
    )
    curvature = np.where(np.arange(200) % 40 == 0, 0.2, 1e-9)[None]
    engine = MemoryEngine(Block(x, rng.random(200)), 2)
    engine.blocks = engine.rows.split(64)
    scaling = measure(engine, Logistic()).scaling(intercept)
    ridge = 1e-3 * (scaling.kept > 0)
    objective = Likelihood(engine, Logistic(), scaling, 200.0, ridge)
    heavy = HeavyRows(objective, *x.sums_and_squares(curvature), lambda block: curvature[:, rows_of(block)])
    rows, gradient = scaling.rows(x), rng.normal(size=(1, scaling.size))
    hessian = rows.T * curvature @ rows / 200 + np.diag(ridge)
    np.testing.assert_allclose(heavy.solve(gradient) @ hessian, gradient, atol=0.02)


@pytest.mark.parametrize(
    ("shape", "n_classes", "shared", "alpha"),
    [
        ((150, 280), 5, 1, 0.01),
        ((200, 150), 2, 0, 0.01),
        ((64, 400), 4, 0, 1e-3),
        ((1000, 1100), 5, 3, 0.1),
    ],
    ids=["on components", "by the diagonal", "wide, by the diagonal", "large, from near the optimum"],
)
def test_a_squarish_classifier_reaches_the_optimum(shape, n_classes, shared, alpha):
    rng = np.random.default_rng(0)
    X = rng.normal(size=shape) + shared * rng.normal(size=(shape[0], 1))
    y = (X[:, :n_classes] + rng.gumbel(size=(len(X), n_classes))).argmax(axis=1)
    ours, theirs = (
        log_loss(y, model.fit(X, y).predict_proba(X)) + alpha / 2 * np.sum(model.coef_**2)
        for model in (
            sw.LogisticRegression(alpha, standardize=False),
            LogisticRegression(C=1 / (alpha * len(y)), solver="newton-cg", tol=1e-8),
        )
    )
    assert ours / theirs - 1 < (1e-6 if X.size > 1e6 else 1e-12)


def test_the_unchecked_last_step_cannot_overshoot():
    """Along equal columns the diagonal understates the curvature by their number."""
    rng = np.random.default_rng(0)
    X, y = np.repeat(rng.normal(size=(50, 1)), 400, axis=1), np.arange(50) % 2.0
    engine = MemoryEngine(Block(Matrix(X), y))
    scaling = measure(engine, Logistic()).scaling(True)
    objective = Likelihood(engine, Logistic(), scaling, 50.0, ridge=np.full(401, 0.1))
    best = minimize(objective, np.zeros((1, 401)), Plan())
    found = minimize(DiagonalOnly(objective), best.parameters + 1e-7, Plan(None, gap_tolerance=1e-6))
    assert found.status == "converged"
    assert objective.evaluate(found.parameters).value / best.point.value - 1 < 1e-8


def counted_passes(monkeypatch):
    passes, plain = [], MemoryEngine.sum
    monkeypatch.setattr(MemoryEngine, "sum", lambda *given: passes.append(1) or plain(*given))
    return passes


def from_few_factors(n_rows, n_columns):
    rng = np.random.default_rng(0)
    X = np.maximum(
        rng.normal(size=(n_rows, 30)) * np.geomspace(1, 0.01, 30) @ rng.normal(size=(30, n_columns)), 0
    )
    return X, X[:, :20] @ rng.normal(size=20) + rng.normal(size=n_rows)


@pytest.mark.parametrize("shape", [(800, 700), (700, 1100)])
def test_a_large_linear_ridge_turns_to_a_matrix_when_conjugate_gradients_crawl(shape, monkeypatch):
    monkeypatch.setattr("slopewise.objectives.likelihood.MOST_MATRIX_TERMS", 100)
    monkeypatch.setattr("slopewise.objectives.few_rows._MOST_ROWS", 100)
    passes = counted_passes(monkeypatch)
    X, y = from_few_factors(*shape)
    ours = sw.LinearRegression(alpha=1e-6, standardize=False).fit(X, y)
    theirs = Ridge(alpha=1e-6 * len(y), solver="svd").fit(X, y)
    assert ours.coef_ == pytest.approx(theirs.coef_, abs=1e-6) and len(passes) < 100


def test_a_ridge_path_turns_to_a_matrix_when_its_steps_crawl(monkeypatch):
    passes = counted_passes(monkeypatch)
    X, y = from_few_factors(1500, 700)
    alphas, y = np.geomspace(1e-2, 1e-6, 10), y > np.median(y)
    path = sw.path(X, y, alphas=alphas, l1_ratio=0, standardize=False)
    assert len(passes) < 400
    theirs = LogisticRegression(C=1e6 / len(y), solver="newton-cholesky", tol=1e-10).fit(X, y)
    assert X @ path.coef[-1] + path.intercept[-1] == pytest.approx(theirs.decision_function(X), abs=0.02)


@pytest.mark.parametrize(("n_rows", "n_lags"), [(650, 700), (4000, 400)])
def test_a_short_weak_path_on_lags_turns_to_a_matrix(monkeypatch, n_rows, n_lags):
    # Without its sums, a tall table is solved as one too wide for them would be.
    monkeypatch.setattr("slopewise.fitting.penalized.course._MOST_SUMMED", 10)
    monkeypatch.setattr("slopewise.fitting.penalized.ridge_path._repays_matrix", lambda _: False)
    products, times = [], _Products.times
    monkeypatch.setattr(_Products, "times", lambda *given: products.append(1) or times(*given))
    walk = np.random.default_rng(0).normal(size=n_rows + n_lags).cumsum().cumsum()
    windows = np.lib.stride_tricks.sliding_window_view(walk, n_lags + 1)
    X, y = windows[:, :-1] / walk.std(), windows[:, -1] / walk.std()
    path = sw.path(X, y, [1e-7, 1e-8], l1_ratio=0, standardize=False)
    expected = Ridge(1e-8 * n_rows, solver="svd").fit(X, y).coef_
    assert path.converged and len(products) < 1000
    assert np.linalg.norm(path.coef[-1] - expected) < 1e-3 * np.linalg.norm(expected)
