"""Which rows a long table of coefficients keeps."""

import numpy as np

import slopewise as sw

RNG = np.random.default_rng(0)
SITES = np.resize([f"s{number:03}" for number in range(100)], 3000)


def shown(model):
    lines = str(model).split("Coefficients\n")[1].split("  These are 40 of")[0].splitlines()
    return {word for line in lines for word in line.split()[:2]}


def test_levels_do_not_crowd_out_plain_terms():
    weak, lift = RNG.normal(size=3000), np.resize(np.arange(100.0), 3000)
    terms = shown(sw.fit({"site": SITES, "weak": weak, "y": lift + RNG.normal(size=3000)}))
    assert {"(Intercept)", "weak", "site=s099"} <= terms
    assert "site=s001" not in terms


def test_the_strongest_of_many_plain_terms_leave_room_for_a_separating_level():
    columns = {f"x{number}": RNG.normal(size=3000) for number in range(90)}
    rare = np.arange(3000) < 2
    y = rare | (columns["x89"] + RNG.logistic(size=3000) > 0)
    model = sw.fit({**columns, "kind": np.where(rare, "rare", "common"), "y": y})
    assert model.findings[0].terms == ["kind=rare"]
    assert {"(Intercept)", "x89", "kind=rare"} <= shown(model)


def test_zeros_of_a_lasso_come_after_its_levels():
    columns = {f"x{number}": RNG.normal(size=3000) for number in range(50)}
    y = 20.0 * (SITES == "s050") + RNG.normal(size=3000)
    assert "site=s050" in shown(sw.fit({**columns, "site": SITES, "y": y}, alpha=0.2, l1_ratio=1))


def test_intercepts_of_many_classes_leave_room_for_terms():
    model = sw.fit({"a": RNG.normal(size=3000), "y": SITES}, alpha=0.1)
    assert {"(Intercept)", "a"} <= shown(model)


def test_a_large_category_does_not_crowd_out_a_small_one():
    arm, lift = RNG.choice(["placebo", "treated"], 3000), np.resize(np.arange(100.0), 3000)
    assert "arm=treated" in shown(sw.fit({"site": SITES, "arm": arm, "y": lift + RNG.normal(size=3000)}))


def test_the_confusion_matrix_of_proportions_has_whole_counts():
    table = {"x": [0, 1, 2, 3], "y": np.array([1, 2, 27, 32]) / 49, "n": [49] * 4}
    summary = str(sw.fit(table, target="y", weights="n"))
    # Only the last group is predicted to succeed.
    assert summary.split("predicted")[1].split()[2:8] == ["0", "117", "17", "1", "30", "32"]


def test_the_summary_gives_the_unit_of_a_target_of_dates():
    model = sw.fit({"x": [1, 2, 4], "y": ["2024-01-05", "2024-02-01", "2024-02-09"]})
    assert "days since 1970-01-01: y and its predictions." in str(model)
