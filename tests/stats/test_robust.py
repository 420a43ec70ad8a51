"""HC3 beside rows of leverage near 1, against its definition in 250-digit arithmetic."""

from decimal import Decimal, localcontext

import numpy as np
import polars as pl
import pytest
from scipy import sparse, special

import slopewise as sw
from slopewise.stats import far_steps

exactly = np.frompyfunc(Decimal, 1, 1)


def solve(matrix, vector):
    rows = np.column_stack([matrix, vector])
    for at in range(len(rows)):
        pivot = rows[at] / rows[at, at]
        rows -= np.outer(rows[:, at], pivot)
        rows[at] = pivot
    return rows[:, -1]


def exact_hc3(X, y, coef, classifies=False):
    """The squares of each row's Newton step without it: for least squares, the very change in the fit."""
    with localcontext(prec=250):
        rows, coef = exactly(np.column_stack([np.ones(len(X)), X])), exactly(np.array(coef))
        for _ in range(4 if classifies else 2):
            gradients, bends = [], []
            for row, target in zip(rows, y.tolist(), strict=True):
                scores = coef.reshape(-1, len(row)) @ row
                if classifies:
                    odds = np.exp(np.append(Decimal(0), scores) - max(Decimal(0), *scores))
                    mean = odds[1:] / odds.sum()
                    residual = mean - [int(target == k + 1) for k in range(len(mean))]
                    curvature = np.diag(mean) - np.outer(mean, mean)
                else:
                    residual, curvature = scores - Decimal(target), [[1]]
                gradients.append(np.kron(residual, row))
                bends.append(np.kron(curvature, np.outer(row, row)))
            hessian = sum(bends)
            coef = coef - solve(hessian, sum(gradients))
        steps = [solve(hessian - bend, gradient) for bend, gradient in zip(bends, gradients, strict=True)]
        return np.sqrt(np.square(steps).sum(axis=0)).astype(float)


def linear(n=30):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, 3))
    return X, X.sum(axis=1) + rng.normal(size=n)


def check(X, y, rtol, **options):
    table = sw.fit(X, y, robust="hc3", **options).coefficients()
    expected = exact_hc3(X, y, table["coef"].to_numpy(), "model" in options)
    np.testing.assert_allclose(table["se"], expected, rtol=rtol)


@pytest.mark.parametrize("far", [1e3, 1e11, 9.97e36])
@pytest.mark.parametrize("cells", [([0], [0]), ([0, 1], [0, 1]), ([0, 0, 1], [0, 1, 0])], ids=str)
def test_far_values(far, cells):
    X, y = linear()
    X[cells] = far
    check(X, y, 1e-10)


@pytest.mark.parametrize("far", [1e3, 99_999_999])
def test_a_far_value_in_two_columns_of_one_row(far):
    X, y = linear()
    X[0, :2] = far
    check(X, y, 1e-8)


def test_a_far_value_beside_timestamps():
    X, y = linear()
    X[:, 2] += 1.7e9
    X[0, 0] = 1e11
    check(X, y, 1e-6)


@pytest.mark.parametrize("far", [1e5, 1e9])
@pytest.mark.parametrize("off", [1e-2, 1e-6])
def test_a_far_row_near_the_line(far, off):
    X, y = linear()
    coef = np.linalg.lstsq(np.column_stack([np.ones(len(y)), X])[1:], y[1:])[0]
    X[0, 0] = far
    y[0] = (coef[0] + X[0] @ coef[1:]) * (1 + off)
    check(X, y, 1e-7)


@pytest.mark.parametrize(
    ("n_classes", "label", "far"), [(2, 0, 1e11), (3, 0, 1e8), (3, 1, 99_999), (3, 1, 1e11), (4, 0, 99_999)]
)
def test_a_far_row_on_the_wrong_side(n_classes, label, far):
    X, y = linear(60)
    y = np.digitize(y + np.random.default_rng(1).normal(size=60), np.linspace(-2, 2, n_classes + 1)[1:-1])
    X[0, 0], y[0] = far, label
    # Softmax's information itself loses as many digits as the far value has.
    rtol = max(1e-8, 1e-16 * far * (n_classes > 2))
    check(X[:, :2], y, rtol, model="softmax" if n_classes > 2 else "logistic")


def test_a_far_row_at_firths_estimate_goes_by_its_own_residual():
    X, y = linear(60)
    X[0, 0], y = 1e5, y > 0
    table = sw.fit(X, y, firth=True, robust="hc3").coefficients()
    rows = np.column_stack([np.ones(60), X])
    mean = special.expit(rows @ table["coef"].to_numpy())
    steps = []
    for at in range(60):
        bends = mean * (1 - mean) * (np.arange(60) != at)
        steps.append(np.linalg.solve(rows.T * bends @ rows, rows[at] * (mean - y)[at]))
    np.testing.assert_allclose(table["se"], np.linalg.norm(steps, axis=0), rtol=1e-6)


@pytest.mark.parametrize("robust", ["hc1", "hc3"])
@pytest.mark.parametrize("lone", ["a", "z"])
@pytest.mark.parametrize("n_levels", [2, 210])
def test_a_lone_level_under_a_far_target(robust, lone, n_levels):
    X, y = linear(2000)
    table = {"x": X[:, 0], "group": [lone, *(f"p{row % n_levels}" for row in range(1999))]}
    far, near = (sw.fit(table | {"y": y + at}, robust=robust).coefficients()["se"] for at in (1e12, 0))
    # The far target keeps only four decimals.
    np.testing.assert_allclose(far, near, rtol=1e-3)


@pytest.mark.parametrize("far", [1e13, 1e20])
def test_an_error_that_rounding_hides_is_absent(far):
    X, y = linear()
    X[:2, :2] = X[2, 0] = far
    model = sw.fit(X, y, robust="hc3")
    assert [finding.kind for finding in model.findings] == ["no_errors"]
    assert "se" not in model.to_dict()


def test_far_rows_are_found_on_disk_and_on_any_threads(tmp_path):
    X, y = linear(70_000)
    X[-5, 0], X[40_000, 1:] = 1e11, 99_999_999
    pl.DataFrame(X).with_columns(y=y).write_parquet(path := tmp_path / "far.parquet")
    one, two, on_disk = (
        sw.fit(path, robust="hc3", **options).coefficients()["se"]
        for options in ({"threads": 1}, {"threads": 2}, {"memory": "1MB"})
    )
    assert one.equals(two)
    np.testing.assert_allclose(on_disk, one, rtol=1e-6)
    # Each far row alone holds a slope near 0, which is near 1 without it.
    np.testing.assert_allclose(one[1:], 1, rtol=0.02)


def test_a_lone_level_owes_nothing_to_a_far_row():
    X, y = linear(200)
    X[0, 0], X[:, 2] = 999, np.arange(200) == 1
    se = sw.fit(X, y, robust="hc3").coefficients()["se"]
    np.testing.assert_allclose(se[:3], exact_hc3(np.delete(X[:, :2], 1, 0), np.delete(y, 1), [0] * 3))
    assert se[3] == pytest.approx(sw.fit(X, y).coefficients()["se"][3], rel=0.2)


def test_the_average_that_lone_rows_get_leaves_out_far_ones():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(225, 200)) * (rng.random((225, 200)) < 0.024), rng.normal(size=225)
    table = sw.fit(sparse.csr_array(X), y, robust="hc3").coefficients()
    rows = np.column_stack([np.ones(225), X])[:, table["coef"].is_not_null()]
    rest = np.linalg.qr(rows, mode="complete")[0][:, rows.shape[1] :]
    spare = np.square(rest).sum(axis=1)
    is_lone, is_near = spare < 1e-20, spare > 1e-3
    assert is_lone.any() and np.any(~is_lone & ~is_near)
    squares = (rest @ (y @ rest) / spare) ** 2
    squares[is_lone] = (squares * (1 - spare))[is_near].sum() / (rows.shape[1] - is_lone.sum())
    np.testing.assert_allclose(table["se"].drop_nulls(), np.sqrt(np.linalg.pinv(rows) ** 2 @ squares), 1e-8)


def test_levels_of_two_rows_with_their_own_slopes_need_no_search(monkeypatch):
    X, y = linear(200)
    table = {"x": X[:, 0], "group": ["a"] * 160 + [f"p{row // 2}" for row in range(40)], "y": y}
    monkeypatch.delattr(far_steps, "_along")
    se = sw.fit(table, formula="y ~ x*group", robust="hc3").coefficients()["se"]
    np.testing.assert_allclose(se[:2], exact_hc3(X[:160, :1], y[:160], [0] * 2))


def test_three_far_rows_that_share_two_columns_are_searched():
    X, y = linear()
    X[:, 1:] = 0
    X[:3, 0], X[:2, 1], X[1:3, 2] = (1e5, 2e5, 4e5), 1, 1
    check(X, y, 1e-8)
