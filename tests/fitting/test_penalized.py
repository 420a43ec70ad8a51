"""Lasso, elastic net and ridge against glmnet, scikit-learn and the optimality conditions."""

import json
import subprocess
import sys
import tracemalloc
from unittest.mock import Mock

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse, special
from sklearn import linear_model

import slopewise as sw
from slopewise.fitting.penalized import course
from slopewise.objectives import hessians
from slopewise.objectives.likelihood import Likelihood
from slopewise.solvers import coordinate, local_model, proximal, screening

MODELS = ["linear", "logistic", "softmax"]


def draw(model, n_rows, n_columns, seed=0, density=1.0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, n_columns)) + rng.normal(size=(n_rows, 1))
    X *= rng.random(X.shape) < density
    z = X[:, :3] @ rng.normal(size=(min(3, n_columns), 3))
    X = X * 10 ** rng.uniform(-1, 1, n_columns)
    if model == "linear":
        return X, z[:, 0] + rng.normal(size=n_rows)
    n_classes = 2 if model == "logistic" else 3
    y = (z + rng.gumbel(size=z.shape))[:, :n_classes].argmax(axis=1)
    y[:n_classes] = range(n_classes)
    return X, np.array(list("abc"))[y]


def coef_of(model):
    table = model.coefficients()
    return (
        table["coef"]
        .to_numpy(writable=True)
        .reshape(table["class"].n_unique() if "class" in table else 1, -1)
    )


def violation(X, y, coef, alpha, l1_ratio, weights=None, offset=None, standardize=True, intercept=True):
    """How far the coefficients are from the optimality conditions, in units of alpha."""
    coef = coef if intercept else np.pad(coef, ((0, 0), (1, 0)))
    weights = np.full(len(y), 1 / len(y)) if weights is None else weights / weights.sum()
    z = X @ coef[:, 1:].T + coef[:, 0] + (0 if offset is None else offset)
    if y.dtype.kind == "f":
        residual = z - y[:, None]
    elif len(coef) == 1:
        residual = special.expit(z) - (y == "b")[:, None]
    else:
        residual = special.softmax(z, axis=1) - (y[:, None] == np.unique(y))
    spread = np.sqrt(weights @ (X - weights @ X) ** 2) if standardize else np.ones(X.shape[1])
    spread[spread < 1e-12] = 1
    slopes = coef[:, 1:] * spread
    gradient = (residual.T * weights) @ X / spread + alpha * (1 - l1_ratio) * slopes
    l1 = alpha * l1_ratio
    excess = np.where(slopes == 0, np.abs(gradient) - l1, np.abs(gradient + l1 * np.sign(slopes)))
    return max(excess.max(), np.abs(weights @ residual).max() * intercept) / alpha


def test_every_case_matches_glmnet(reference):
    cases = [c for c in json.loads((reference / "expected.json").read_text())["cases"] if c["penalty"]]
    assert len(cases) == 12
    for case in cases:
        path, alpha, ratio = reference / case["file"], case["penalty"]["lambda"], case["penalty"]["l1_ratio"]
        l1, l2 = alpha * ratio, alpha * (1 - ratio)
        if case["model"] == "linear":
            l2 /= pl.read_csv(path)[case["target"]].std(ddof=0)
        columns = {key: case[key] for key in ("target", "features", "categorical")}
        ours = sw.fit(path, alpha=l1 + l2, l1_ratio=l1 / (l1 + l2), **columns).to_dict()
        assert (ours["method"], ours["converged"], "p" in ours) == ("penalized", True, False)
        wanted = pl.json_normalize(case["expected"]["coef"])
        got, wanted = pl.json_normalize(ours["coef"])[wanted.columns].to_numpy(), wanted.to_numpy()
        assert np.array_equal(got == 0, wanted == 0), case["name"]
        assert np.abs(got - wanted).max() < 1e-7 * np.abs(wanted).max(), case["name"]


@pytest.mark.parametrize("model", MODELS)
@given(
    seed=st.integers(0, 10**6),
    shape=st.sampled_from([(60, 1), (60, 8), (15, 30), (40, 400)]),
    alpha=st.sampled_from([0.3, 0.03, 0.003]),
    l1_ratio=st.sampled_from([1.0, 0.5, 0.05]),
    extras=st.sets(st.sampled_from(["weights", "offset", "standardize", "intercept"])),
)
def test_optimality_conditions_hold_on_every_column(model, seed, shape, alpha, l1_ratio, extras):
    (X, y), rng = draw(model, *shape, seed), np.random.default_rng(seed)
    offset = rng.normal(size=(len(y), 3 if model == "softmax" else 1))
    choices = {
        "weights": rng.uniform(0.2, 3, len(y)),
        "offset": offset,
        "standardize": False,
        "intercept": False,
    }
    options = {name: choices[name] for name in extras}
    fitted = sw.fit(X, y, alpha=alpha, l1_ratio=l1_ratio, **options)
    assert fitted.converged
    assert violation(X, y, coef_of(fitted), alpha, l1_ratio, **options) < 1e-4


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
@pytest.mark.parametrize("n_columns", [12, 350])
def test_sparse_and_dense_give_the_same_model(model, l1_ratio, n_columns):
    X, y = draw(model, 120, n_columns, density=0.2)
    dense = coef_of(sw.fit(X, y, alpha=0.03, l1_ratio=l1_ratio))
    for form in sparse.csr_array, sparse.csc_matrix:
        ours = coef_of(sw.fit(form(X), y, alpha=0.03, l1_ratio=l1_ratio))
        assert np.array_equal(ours == 0, dense == 0)
        assert ours == pytest.approx(dense, abs=1e-6 * np.abs(dense).max())


@pytest.mark.parametrize("model", MODELS)
def test_a_lasso_with_no_room_for_a_hessian(model, monkeypatch):
    monkeypatch.setattr(hessians, "MOST_BLOCK_TERMS", 5)
    X, y = draw(model, 400, 320, density=0.05)
    fitted = sw.fit(sparse.csr_array(X), y, alpha=0.01, l1_ratio=0.9)
    assert fitted.converged
    assert violation(X, y, coef_of(fitted), 0.01, 0.9) < 1e-4


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_a_hundred_thousand_levels_need_no_square_matrix(model, l1_ratio):
    rng = np.random.default_rng(0)
    codes = np.append(np.arange(100_000), rng.integers(0, 50, 20_000))
    X, y = draw(model, len(codes), 1)
    y[codes == 7] = y.max() if model == "linear" else "b"
    frame = pl.DataFrame({"level": codes, "x": X[:, 0], "y": y})
    fitted = sw.fit(frame, categorical="level", alpha=0.01, l1_ratio=l1_ratio)
    coef = coef_of(fitted)
    assert fitted.converged and coef.shape[1] == 100_001
    assert np.argmax(coef[len(coef) // 2, 1:51]) == 6


@pytest.mark.parametrize("model", MODELS)
def test_compiled_sparse_products_reach_the_optimum(model, compile_passes):
    compile_passes()
    (X, y), rng = draw(model, 200, 1100, density=0.05), np.random.default_rng(0)
    options = {
        "weights": rng.uniform(1, 3, 200),
        "offset": rng.normal(size=(200, 3 if model == "softmax" else 1)),
    }
    fitted = sw.fit(sparse.csr_array(X), y, alpha=0.01, **options)
    assert fitted.converged and violation(X, y, coef_of(fitted), 0.01, 0, **options) < 1e-5


def test_a_cell_stored_in_two_parts_counts_as_their_sum():
    X, y = draw("linear", 30, 2)
    halves = sparse.csr_array((np.tile(X / 2, 2).ravel(), [0, 1, 0, 1] * 30, range(0, 121, 4)))
    assert coef_of(sw.fit(halves, y, alpha=0.1)) == pytest.approx(coef_of(sw.fit(X, y, alpha=0.1)))
    assert halves.nnz == 120


def test_sparse_input_is_never_made_dense():
    X = sparse.random_array((20_000, 20_000), density=5e-4, format="csr", rng=0)
    y = X @ np.random.default_rng(0).normal(size=20_000) > 0
    for l1_ratio in 0, 1:
        sw.fit(X[:300], y[:300], alpha=0.05, l1_ratio=l1_ratio)
        tracemalloc.start()
        assert sw.fit(X, y, alpha=0.015, l1_ratio=l1_ratio).converged
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 100e6


@pytest.mark.parametrize("model", MODELS)
def test_awkward_columns(model):
    """A repeat, a near repeat, a constant and a timestamp."""
    X, y = draw(model, 200, 4)
    near = X[:, 1] + 1e-4 * np.random.default_rng(1).normal(size=200)
    X = np.column_stack([X, X[:, 0], near, np.full(200, 3.0)])
    fitted = sw.fit(X + 1e9 * np.eye(7)[2], y, alpha=1e-4, l1_ratio=1)
    coef = coef_of(fitted)
    coef[:, 0] += 1e9 * coef[:, 3]
    assert fitted.converged and not coef[:, -1].any()
    assert violation(X, y, coef, 1e-4, 1) < 0.02


@pytest.mark.parametrize("is_linear", [True, False])
def test_powers_of_one_column_converge_and_save(is_linear, tmp_path):
    x = np.random.default_rng(0).uniform(1, 2, 200)
    X, y = (
        x[:, None] ** np.arange(1, 9),
        np.sin(5 * x) if is_linear else np.where(np.sin(9 * x) > 0, "b", "a"),
    )
    sw.fit(X, y, alpha=1e-6, l1_ratio=1).save(tmp_path / "m.json")
    fitted = sw.load(tmp_path / "m.json")
    assert fitted.converged and violation(X, y, coef_of(fitted), 1e-6, 1) < 1e-3


def test_rare_flags_do_not_fool_the_sampled_hessian():
    X, y = draw("logistic", 30_000, 6)
    flags = np.zeros((30_000, 4))
    for column in range(4):
        flags[column * 10 : column * 10 + 6, column] = 1
    X = np.hstack([X, flags])
    fitted = sw.fit(X, y, alpha=1e-5, l1_ratio=1)
    assert fitted.converged and violation(X, y, coef_of(fitted), 1e-5, 1) < 1e-2


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
@pytest.mark.parametrize("shape", [(80, 6), (40, 330), (700, 310)])
def test_every_point_of_a_path_is_optimal(model, l1_ratio, shape):
    X, y = draw(model, *shape)
    path = sw.path(X, y, alphas=8 if shape[0] < 700 else [0.3, 0.1, 0.03], l1_ratio=l1_ratio)
    assert path.converged and path.terms[0] == "x1" and np.all(np.diff(path.alphas) < 0)
    assert path.coef.shape == (len(path.alphas), *[3] * (model == "softmax"), shape[1])
    for alpha, intercept, coef in zip(path.alphas, path.intercept, path.coef, strict=True):
        both = np.column_stack([np.atleast_1d(intercept), np.atleast_2d(coef)])
        assert violation(X, y, both, alpha, l1_ratio) < (1e-3 if shape[0] < 700 and both.size < 900 else 0.03)


@pytest.mark.parametrize("model", MODELS)
def test_the_grid_starts_where_the_first_term_enters(model):
    X, y = draw(model, 80, 6)
    offset = np.random.default_rng(5).normal(size=(80, 3 if model == "softmax" else 1))
    path = sw.path(X, y, offset=offset)
    assert len(path.alphas) == 100 and not path.coef[0].any()
    assert sw.path(X, y, [0.999 * path.alphas[0]], offset=offset).coef.any()


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("difference", [1, 0.2, 1e-3])
def test_a_large_path_is_within_a_millionth_of_each_optimum(difference, compiled, monkeypatch):
    """The target follows the difference of two columns, so a small one needs large coefficients."""
    monkeypatch.setattr("slopewise.fitting.preparing.compiling._LEAST_IN_MEMORY", 0 if compiled else 10**18)
    rng = np.random.default_rng(0)
    X = rng.normal(size=(40_000, 30))
    y = X[:, 0] + X[:, 2] > rng.logistic(size=len(X))
    X[:, 0] = X[:, 1] + difference * X[:, 0]
    path = sw.path(X, y, np.geomspace(0.1, 1e-7, 25), standardize=False)
    for place in 5, 15, 24:
        alpha, values = path.alphas[place], []
        exact = coef_of(sw.fit(X, y, alpha=alpha, l1_ratio=1, standardize=False))[0]
        for intercept, coef in (path.intercept[place], path.coef[place]), (exact[0], exact[1:]):
            z = X @ coef + intercept
            values.append(np.mean(np.logaddexp(0, z) - y * z) + alpha * np.abs(coef).sum())
        assert -1e-12 < values[0] / values[1] - 1 < 1e-6


@pytest.mark.parametrize("l1_ratio", [0, 1])
@pytest.mark.parametrize("shape", [(300, 7), (60, 400)])
def test_compiled_passes_choose_the_same_alpha(l1_ratio, shape, monkeypatch, compile_passes):
    from slopewise.kernels import passes

    (X, y), rng = draw("logistic", *shape), np.random.default_rng(1)
    options = {
        "l1_ratio": l1_ratio,
        "weights": rng.uniform(0.2, 3, len(y)),
        "offset": rng.normal(size=len(y)),
    }
    plain = sw.fit(X, y, alpha="cv", **options)
    compile_passes()
    monkeypatch.setattr(passes, "sweep", sweep := Mock(wraps=passes.sweep))
    np.testing.assert_allclose(coef_of(sw.fit(X, y, alpha="cv", **options)), coef_of(plain), atol=1e-7)
    assert sweep.called


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("l1_ratio", [0.5, 1])
def test_a_weak_lasso_on_a_tall_table_is_optimal_without_screening(model, l1_ratio, monkeypatch):
    X, y = draw(model, 1500, 310)
    monkeypatch.delattr("slopewise.solvers.screening._WorkingSet")
    fitted = sw.fit(X, y, alpha=0.005, l1_ratio=l1_ratio)
    assert fitted.converged and violation(X, y, coef_of(fitted), 0.005, l1_ratio) < 1e-4


def test_a_given_grid_keeps_its_order():
    X, y = draw("linear", 80, 6)
    alphas = [0.01, 0.5, 0.1, 0.1]
    path = sw.path(X, y, alphas, standardize=False)
    assert path.alphas.tolist() == alphas
    for alpha, coef in zip(alphas, path.coef, strict=True):
        assert coef == pytest.approx(linear_model.Lasso(alpha, tol=1e-14).fit(X, y).coef_, abs=1e-8)


def test_softmax_lasso_slopes_are_median_centred(penguins):
    frame = (
        pl.read_csv(penguins, null_values="NA").drop_nulls().with_columns(y=pl.col("species") + pl.col("sex"))
    )
    coef = coef_of(sw.fit(frame, features=["bill_length_mm", "body_mass_g"], alpha=0.005, l1_ratio=1))
    assert len(coef) == 6 and coef[:, 1:].any()
    assert [coef[:, 0].sum(), *np.median(coef[:, 1:], axis=0)] == pytest.approx([0, 0, 0], abs=1e-10)


@pytest.mark.parametrize("model", ["logistic", "softmax"])
@pytest.mark.parametrize("l1_ratio", [0.4, 1])
def test_c_gives_scikit_learns_model(model, l1_ratio):
    X, y = draw(model, 150, 5)
    X, options = X / X.std(axis=0), {"C": 0.2, "l1_ratio": l1_ratio, "class_weight": "balanced"}
    theirs = linear_model.LogisticRegression(
        solver="saga", tol=1e-11, max_iter=10**5, random_state=0, **options
    )
    ours = sw.LogisticRegression(**options).fit(X, y)
    assert ours.coef_ == pytest.approx(theirs.fit(X, y).coef_, abs=1e-6)
    assert ours.intercept_ == pytest.approx(theirs.intercept_, abs=1e-6)


def test_a_penalty_that_leaves_nothing_says_so():
    fitted = sw.fit(*draw("linear", 50, 3), alpha=100, l1_ratio=1)
    assert "all_zero" in [finding.kind for finding in fitted.findings]
    assert "0 of 3 terms are not zero" in str(fitted)


@pytest.mark.parametrize(
    ("function", "options", "words"),
    [
        (sw.fit, {"alpha": -1}, "alpha must be cv or a number, 0 or more"),
        (sw.fit, {"alpha": 1, "l1_ratio": 1.5}, "l1_ratio must be a number from 0 to 1"),
        (sw.fit, {"l1_ratio": 1}, "does nothing without a penalty"),
        (sw.fit, {"alpha": "cv", "robust": "hc1"}, "neither firth nor robust"),
        (sw.fit, {"alpha": "cv", "hidden": 3}, "needs the exact solver"),
        (sw.path, {"alphas": [0.1, -1]}, "alphas must be a list of numbers above 0"),
        (sw.path, {"alphas": "many"}, "alphas must be"),
        (sw.path, {"l1_ratio": -0.1}, "l1_ratio must be"),
        (sw.path, {"alpha": 1}, "no option alpha"),
    ],
)
def test_bad_options_get_one_sentence(function, options, words):
    with pytest.raises(sw.InputError, match=words):
        function(*draw("linear", 30, 3), **options)


def test_a_small_lasso_loads_no_compiler(penguins):
    code = (
        "import sys, slopewise as sw\n"
        f"sw.fit({str(penguins)!r}, target='species', alpha=0.01, l1_ratio=1)\n"
        "print('numba' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "False\n"


@pytest.mark.parametrize("model", ["linear", "logistic"])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("alpha", [1e-4, 1.0])
def test_a_ridge_on_fewer_rows_than_columns_is_optimal(model, intercept, alpha):
    X, y = draw(model, 120, 400)
    X[:, 5] = 0
    weights, offset = np.random.default_rng(1).random((2, 120))
    fitted = sw.fit(X, y, alpha=alpha, intercept=intercept, weights=weights, offset=offset)
    assert violation(X, y, coef_of(fitted), alpha, 0, weights, offset[:, None], intercept=intercept) < 1e-6


@given(st.integers(0, 999), st.sampled_from([1.0, 0.4]), st.sampled_from([0.0, 1e-9, 1e-3]))
def test_a_small_linear_path_is_optimal_beside_repeated_columns(seed, l1_ratio, blur):
    X, y = draw("linear", 60, 8, seed)
    X = np.c_[X, X[:, :2] * (1 + blur * np.random.default_rng(seed).normal(size=(60, 2)))]
    path = sw.path(X, y, l1_ratio=l1_ratio)
    for at in range(0, len(path.alphas), 9):
        coef = np.append(path.intercept[at], path.coef[at])[None]
        assert violation(X, y, coef, path.alphas[at], l1_ratio) < 1e-5


def spectra(seed=0, n_rows=80, n_columns=350):
    """Smooth curves, so that each column nearly repeats its neighbours."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, n_columns)).cumsum(axis=1).cumsum(axis=1)
    X += rng.normal(size=X.shape) / 2
    return X, X[:, 50] / X[:, 50].std() - X[:, 200] / X[:, 200].std() + rng.normal(size=n_rows) / 10


@pytest.mark.parametrize("seed", [0, 2, 10, 11])
def test_a_weak_lasso_on_smooth_curves_takes_few_solves(seed, monkeypatch):
    X, y = spectra(seed)
    monkeypatch.setattr(
        local_model, "minimum_within_signs", solve := Mock(wraps=local_model.minimum_within_signs)
    )
    model = sw.fit(X, y, alpha=1e-3, l1_ratio=1, standardize=False)
    assert model.converged and 0 < solve.call_count < 200
    assert violation(X, y, coef_of(model), 1e-3, 1, standardize=False) < 1e-5


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("standardize", [True, False])
def test_a_ridge_path_on_smooth_curves_agrees_with_single_fits(model, intercept, standardize):
    X, y = spectra()
    y = y if model == "linear" else np.array(list("abc"))[np.digitize(y, [0, 0.5][: MODELS.index(model)])]
    options = {"intercept": intercept, "standardize": standardize}
    path = sw.path(X, y, alphas=20, l1_ratio=0, **options)
    assert path.converged
    for at in 5, 12, 19:
        alone = coef_of(sw.fit(X, y, alpha=path.alphas[at], **options))[:, int(intercept) :]
        ours, theirs = ((X - X.mean(axis=0)) @ np.atleast_2d(c).T for c in (path.coef[at], alone))
        assert np.abs(ours - theirs).max() < 3e-3 * np.abs(theirs).max()


@pytest.mark.parametrize("is_sparse", [False, True])
def test_a_crawling_softmax_lasso_turns_to_the_whole_hessian(is_sparse, monkeypatch):
    X, y = draw("softmax", 400, 150, density=0.1 if is_sparse else 1)
    steps = []
    # As for rows that are not in memory.
    monkeypatch.setattr(proximal, "suits_columns", lambda *_: False)
    monkeypatch.setattr(proximal, "_WHOLE_STEP", 1e-9)
    for most in 10**6, 2:
        monkeypatch.setattr(proximal, "_MOST_BLOCK_STEPS", most)
        model = sw.LogisticRegression(alpha=1e-3, l1_ratio=1).fit(sparse.csr_array(X) if is_sparse else X, y)
        assert violation(X, y, np.column_stack([model.intercept_, model.coef_]), 1e-3, 1) < 1e-4
        steps.append(model.n_iter_[0])
    assert steps[1] < steps[0] / 2


@pytest.mark.parametrize(("n_columns", "overlap"), [(50, 0), (100, 3)], ids=["tight", "correlated"])
def test_a_short_softmax_path_leaves_class_hessians_where_they_are_slow(n_columns, overlap, monkeypatch):
    random = np.random.default_rng(0)
    X = random.normal(size=(3 * n_columns, n_columns))
    X += overlap * random.normal(size=(len(X), 3)) @ random.normal(size=(3, n_columns))
    y = np.argmax(X[:, :9] - X[:, :9].mean(axis=0) + random.gumbel(size=(len(X), 9)), axis=1)
    steps = []
    follow = proximal.KeptHessian.follow
    monkeypatch.setattr(
        proximal.KeptHessian, "follow", lambda *given, **how: steps.append(follow(*given, **how))
    )
    path = sw.path(X, y, model="softmax")
    assert path.converged
    assert len(steps) < 50
    coef = np.column_stack([path.intercept[-1], path.coef[-1]])
    assert violation(X, y, coef, path.alphas[-1], 1) < 1e-2


@pytest.mark.parametrize(("n_rows", "n_columns"), [(13_000, 4), (30_000, 20)])
@pytest.mark.parametrize("kind", ["sorted by year", "late flag", "rare flags"])
def test_a_lasso_takes_few_steps_on_columns_that_a_sample_can_miss(n_rows, n_columns, kind):
    rng, place = np.random.default_rng(0), np.arange(n_rows) / n_rows
    X = rng.normal(size=(n_rows, n_columns))
    y = np.where(X.sum(axis=1) / n_columns**0.5 + rng.logistic(size=n_rows) > 0, "b", "a")
    if kind == "rare flags":
        X[:, :3] = rng.random((n_rows, 3)) < 4 / n_rows
    else:
        X[:, 0] = 1992 + 6 * (place > 0.55) if kind == "sorted by year" else place > 0.97
    model = sw.LogisticRegression(alpha=1e-4, l1_ratio=1).fit(X, y)
    assert violation(X, y, np.column_stack([model.intercept_, model.coef_]), 1e-4, 1) < 1e-3
    assert not model.findings_ and model.n_iter_[0] < 25


@pytest.mark.parametrize(
    ("model", "distance", "l1_ratio"), [("linear", 1e6, 0), ("linear", 1e9, 1), ("logistic", 1e9, 1)]
)
def test_a_path_that_rounding_holds_up_does_not_spin(model, distance, l1_ratio, monkeypatch):
    X, y = draw(model, 30, 12)
    steps, solve = [], proximal.Tracker.solve

    def counted(*given):
        stop = solve(*given)
        steps.append(stop.steps)
        return stop

    monkeypatch.setattr(proximal.Tracker, "solve", counted)
    # As on a table too wide for the columns' span, which would find the answer.
    monkeypatch.setattr("slopewise.fitting.penalized.column_span._MOST_COLUMNS", 0)
    with pytest.warns(match="stopped short"):
        sw.path(X + distance, y, np.geomspace(1, 1e-4, 40), l1_ratio=l1_ratio, intercept=False)
    assert sum(steps) < 20_000


@pytest.mark.parametrize("model", ["logistic", "softmax"])
def test_a_tall_ridge_path_sums_its_curvature_for_few_alphas(model, monkeypatch):
    X, y = draw(model, 4000, 310)
    taken, estimate_sums = [], Likelihood.estimate_sums
    monkeypatch.setattr(Likelihood, "estimate_sums", lambda *given: taken.append(1) or estimate_sums(*given))
    path = sw.path(X, y, alphas=30, l1_ratio=0)
    assert 0 < len(taken) < 15
    for at in 10, 29:
        alone = coef_of(sw.fit(X, y, alpha=path.alphas[at]))[:, 1:]
        assert np.abs(np.atleast_2d(path.coef[at]) - alone).max() < 3e-3 * np.abs(alone).max()


def test_sweeps_do_not_crawl_on_columns_that_share_a_factor():
    size = 200
    hessian, best = 0.2 * np.eye(size) + 0.8, np.random.default_rng(0).normal(size=size)
    x, none = np.zeros(size), np.zeros(size)
    model = hessian[None], np.empty((size, 0)), np.empty(0), hessian.diagonal().copy(), none, none
    sweeps = coordinate.run(*model, x, -hessian @ best, np.empty(0), np.arange(size), 1e-12, 0.0, 10_000)
    assert sweeps < 300
    assert x == pytest.approx(best, abs=1e-4)


def test_a_ridge_path_is_not_misled_by_the_curvature_that_a_far_row_once_had():
    rng, alphas = np.random.default_rng(0), np.logspace(0, -4, 20)[:4]
    X, slopes = rng.normal(size=(2000, 305)), rng.normal(size=305)
    y = (X @ slopes / 5 + rng.logistic(size=2000) > 0).astype(int)
    X[0, 0] = 1e5 * np.sign(slopes[0]) * (2 * y[0] - 1)
    path = sw.path(X, y, alphas, l1_ratio=0, standardize=False)
    for alpha, intercept, coef in zip(alphas, path.intercept, path.coef, strict=True):
        gradient = (special.expit(X @ coef + intercept) - y) @ X / len(y) + alpha * coef
        # No direction curves less than the ridge, so this bounds the gap.
        assert gradient @ gradient / (2 * alpha) < 1e-6


def features(n_rows, n_columns, n_classes, n_factors=20, noise=0.1, seed=0):
    """A few factors behind many columns, as in spectra or a network's last layer."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, n_factors)) @ rng.normal(size=(n_factors, n_columns)) / np.sqrt(n_factors)
    X += noise * rng.normal(size=X.shape)
    z = X[:, :10] @ rng.normal(size=(10, n_classes)) / 2 + rng.gumbel(size=(n_rows, n_classes))
    return X, z[:, 0] if n_classes == 1 else np.array(list("abcdef"))[z.argmax(axis=1)]


@pytest.mark.parametrize("seed", range(3))
def test_a_wide_path_on_a_few_factors_is_within_its_tolerance(seed, monkeypatch):
    X, y = features(100, 1500, 2, n_factors=6, noise=2e-3, seed=seed)

    def objectives():
        path = sw.path(X, y, alphas=np.geomspace(0.1, 3e-5, 40))
        scores = (path.coef @ X.T + path.intercept[:, None]) * np.where(y == "b", -1, 1)
        return np.logaddexp(0, scores).mean(axis=1) + path.alphas * (np.abs(path.coef) @ X.std(axis=0))

    usual = objectives()
    monkeypatch.setattr(course, "ROUGH", 1e-14)
    assert usual == pytest.approx(objectives(), rel=1e-6)


@pytest.mark.parametrize(
    ("shape", "seed", "alphas", "at"),
    [((80, 600, 3), 1, np.geomspace(0.3, 1e-4, 8), 5), ((100, 500, 5), 0, None, 93)],
)
def test_a_wide_softmax_path_lets_a_column_replace_its_near_twin(shape, seed, alphas, at):
    X, y = features(*shape, n_factors=6, noise=0.01, seed=seed)
    path = sw.path(X, y, alphas)
    alpha, is_own = path.alphas[at], y[:, None] == np.unique(y)
    best = coef_of(sw.fit(X, y, alpha=alpha, l1_ratio=1))
    assert path.converged and violation(X, y, best, alpha, 1) < 1e-7

    def objective(coef):
        loss = -special.log_softmax(X @ coef[:, 1:].T + coef[:, 0], axis=1)[is_own].mean()
        return loss + alpha * np.sum(np.abs(coef[:, 1:]) @ X.std(axis=0))

    assert objective(np.c_[path.intercept[at], path.coef[at]]) == pytest.approx(objective(best), rel=1e-6)


@pytest.mark.parametrize("l1_ratio", [1, 0.5, 1e-3])
def test_the_duality_gap_bounds_what_is_left_to_gain(l1_ratio):
    X, y = features(40, 60, 1, n_factors=3, noise=0.01)
    penalty = local_model.ElasticNet(np.full(60, 0.05 * l1_ratio), np.full(60, 0.05 * (1 - l1_ratio)))
    values, gaps = [], []
    for tol in 1e-2, 1e-3, 1e-13:
        theirs = linear_model.ElasticNet(
            0.05, l1_ratio=l1_ratio, fit_intercept=False, tol=tol, max_iter=10**7
        )
        residuals = X @ (coef := theirs.fit(X, y).coef_) - y
        values.append(np.mean(residuals**2) / 2 + penalty.value(coef))
        gaps.append(penalty.gap(coef, residuals @ X / 40))
    assert np.all(np.array(values) - values[-1] <= gaps) and gaps[-1] < 1e-9


@pytest.mark.parametrize("n_classes", [1, 2])
def test_a_path_solves_outright_where_sweeps_would_crawl(n_classes, monkeypatch):
    X, y = features(1500, 280, n_classes)
    sweeps, run = [], coordinate.run
    monkeypatch.setattr(coordinate, "run", lambda *given: sweeps.append(run(*given)) or sweeps[-1])
    path = sw.path(X, y, alphas=np.geomspace(0.1, 1e-5, 50))
    assert path.converged and np.count_nonzero(path.coef[-1]) > 250 and sum(sweeps) < 2000
    assert violation(X, y, np.append(path.intercept[-1], path.coef[-1])[None], 1e-5, 1) < 1e-3


def test_a_softmax_on_correlated_columns_takes_few_steps():
    X, y = features(1500, 100, 6)
    model = sw.LogisticRegression(alpha=3e-4, l1_ratio=1).fit(X, y)
    assert model.n_iter_[0] < 30
    assert violation(X, y, np.c_[model.intercept_, model.coef_], 3e-4, 1) < 1e-5


def test_a_softmax_path_that_is_mostly_ridge_keeps_a_hessian_for_each_class(monkeypatch):
    """The whole one would be factored again and again."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1000, 100)) + 2 * rng.normal(size=(1000, 1))
    y = np.array(list("abcdef"))[(X[:, :6] + rng.gumbel(size=(1000, 6))).argmax(axis=1)]
    X *= 10 ** rng.uniform(-2, 4, 100)
    monkeypatch.setattr(proximal.Tracker, "_take_whole_hessian", whole := Mock(return_value=False))
    path = sw.path(X, y, np.geomspace(0.3, 0.01, 40), l1_ratio=0.01, standardize=False)
    assert path.converged and not whole.called
    residuals = special.softmax(X @ path.coef[-1].T + path.intercept[-1], axis=1) - (
        y[:, None] == np.unique(y)
    )
    gradient = residuals.T @ X / len(y) + 0.0099 * path.coef[-1]
    assert np.all(np.abs(gradient) < 1e-4 + 1e-4 * X.std(axis=0))


def test_dense_columns_keep_their_hessian_however_many(monkeypatch):
    monkeypatch.setattr(hessians, "MOST_BLOCK_TERMS", 50)
    X, y = features(600, 200, 2)
    model = sw.LogisticRegression(alpha=1e-3, l1_ratio=1).fit(X, y)
    assert model.n_iter_[0] < 30
    assert violation(X, y, np.c_[model.intercept_, model.coef_], 1e-3, 1) < 1e-5


def test_a_wide_path_seldom_misses_a_column(monkeypatch):
    X, y = features(400, 5000, 1, noise=3)
    monkeypatch.setattr(screening, "tracker_for", tracker := Mock(wraps=screening.tracker_for))
    assert sw.path(X, y).converged
    # A hundred alphas make thirteen runs.
    assert tracker.call_count <= 15


def test_a_wide_path_takes_repeated_alphas():
    X, y = features(100, 1000, 1, noise=3)
    path = sw.path(X, y, alphas=np.repeat([0.2, 0.1, 0.05], 3))
    single = coef_of(sw.fit(X, y, alpha=0.05, l1_ratio=1))[0, 1:]
    assert path.coef[-1] == pytest.approx(single, abs=1e-5)


def test_columns_that_head_in_together_do_not_end_the_screening(monkeypatch):
    X, y = features(100, 1500, 1, noise=0.5)
    monkeypatch.setattr(screening, "tracker_for", tracker := Mock(wraps=screening.tracker_for))
    assert sw.path(X, y, alphas=np.geomspace(0.3, 0.01, 4), l1_ratio=0.2).converged
    assert max(call.args[1].size for call in tracker.call_args_list) < 750
