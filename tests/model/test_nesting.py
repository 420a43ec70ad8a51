"""Which pairs of models `compare` tests, against the ranks of their design matrices."""

from itertools import permutations

import numpy as np
import pytest

import slopewise as sw
from slopewise.model.new_rows import NewRows

RANDOM = np.random.default_rng(0)
ROWS = {
    "y": RANDOM.normal(size=200),
    "x": RANDOM.normal(3, size=200),
    "k": RANDOM.choice([1, 2, 4, 7], 200),
    "a": RANDOM.choice(list("pqr"), 200),
    "b": RANDOM.choice(list("st"), 200),
    "f": RANDOM.random(200) < 0.4,
}


def against(small, large):
    return sw.compare(small, large).row(1, named=True)


def design(model):
    columns = NewRows.open(model._record, ROWS, {}).encode().x.to_array()
    return columns[:, not model._record.intercept :]


def test_a_pair_is_tested_exactly_when_it_is_nested():
    formulas = ["x", "0+x", "a", "0+a", "a+b", "a:b", "0+a:b", "a*b", "a+a:b", "0+x+a", "x:a", "0+x:a", "x*a"]
    formulas += ["k", "0+k", "log(k)", "k+x", "C(k)", "0+C(k)", "C(k):a", "k*a", "C(k)*a", "x:a:b", "k:x"]
    formulas += ["f+x", "f/x", "0+f+x", "f:x", "I(1-f)+a", "I(x>3)+x", "I(x>3)/x", "I(x^2)", "I(x**2)+a"]
    models = {formula: sw.fit(ROWS, formula=f"y ~ {formula}") for formula in formulas}
    models["a*b from q"] = sw.fit(ROWS, formula="y ~ a*b", reference={"a": "q"})
    models["k+x as levels"] = sw.fit(ROWS, formula="y ~ k+x", categorical=["k"])
    designs, rank = {name: design(model) for name, model in models.items()}, np.linalg.matrix_rank
    for small, large in permutations(models, 2):
        nested = rank(designs[small]) < rank(designs[large]) == rank(np.c_[designs[small], designs[large]])
        assert (against(models[small], models[large])["test"] == "F") == nested, (small, large)


def test_the_statistic_does_not_depend_on_the_coding():
    small, *large = (sw.fit(ROWS, formula=f"y ~ {terms}") for terms in ("a+b", "a:b", "a*b"))
    assert against(small, large[0]) == pytest.approx(against(small, large[1]))


@pytest.mark.parametrize(("small", "large"), [("x", "x:a"), ("k", "C(k)"), ("a", "0+a:b")])
def test_other_values_under_the_same_name_are_not_nested(small, large):
    others = ROWS | {name: np.r_[ROWS[name][:100], ROWS[name][:100]] for name in "xka"}
    assert against(sw.fit(others, formula=f"y ~ {small}"), sw.fit(ROWS, formula=f"y ~ {large}"))["p"] is None


def test_two_offsets_with_the_same_mean_are_told_apart():
    rows = ROWS | {"early": np.repeat([1.0, 0.0], 100), "odd": np.tile([0.0, 1.0], 100)}
    small, same, other = (
        sw.fit(rows, formula=f"y ~ {terms}")
        for terms in ("k + offset(odd)", "k + x + offset(odd)", "k + x + offset(early)")
    )
    assert against(small, same)["test"] == "F"
    assert against(small, other)["test"] is None
    assert not [name for name in small.to_dict() if "offset" in name]
