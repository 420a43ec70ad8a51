"""Levels, classes and markers that are spelled in more than one way."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import slopewise as sw
from slopewise.design.labels import match_labels
from slopewise.options import Options

ROWS = pd.DataFrame({"k": [1, 2, 3, 4] * 10, "x": np.sin(np.arange(40)), "y": np.cos(np.arange(40) ** 2)})
DAYS = ["1900-01-01", "2024-01-02", "2024-01-03", "2024-01-05"]


def spelled(labels):
    return ROWS.assign(k=list(labels) * 10)


def coef(data, **options):
    return sw.fit(data, **options).to_dict()["coef"]


@pytest.mark.parametrize(
    ("given", "known", "places"),
    [
        (["2.0", "+1", "0.10", "1e-01", "7", "a"], [0.1, 1.0, 2.0], [2, 1, 0, 0, -1, -1]),
        (["1", "01", "1.0", 2], ["01", "02", "1"], [2, 0, -1, 1]),
        (["1.10", "1.100"], ["1.1", "1.10"], [1, -1]),
        (["1.10", "250.00", "038.1"], ["1.1", "250", "38.1"], [-1, -1, -1]),
        (["09007199254740993", "9007199254740992.0"], [9007199254740993], [0, -1]),
        (["2E3", "0E2"], ["0E1", "2000"], [-1, -1]),
        (["2024-01-02 09:00:00+09:00", "2024-01-02 01:00"], ["2024-01-02"], [0, -1]),
    ],
)
def test_labels_match_by_value_where_one_level_has_it(given, known, places):
    assert match_labels(given, known).tolist() == places


def test_a_marker_leaves_other_codes_of_its_value():
    frame = spelled(["1.1", "1.10", "1000", "b"])
    assert sw.fit(frame, na=["1.10", "1e3"], categorical="k").to_dict()["n_used"] == 30
    assert match_labels(["2020-01-01B01"], ["2020-01-01-01"]).tolist() == [-1]


@pytest.mark.parametrize("option", [{"dates": "dmy"}, {"decimal": "."}])
def test_labels_in_y_stay_text_under_options_that_do_not_describe_them(option):
    assert sw.fit(ROWS.x, ["10", "20", "50", "20"] * 10, **option).classes == ["10", "20", "50"]


def test_long_integers_in_y_stay_distinct_classes():
    model = sw.fit(ROWS.x, 2**60 + ROWS.k.to_numpy(), model="softmax")
    assert list(map(int, model.classes)) == [2**60 + k for k in (1, 2, 3, 4)]


def test_zero_cannot_mark_a_gap_in_a_sparse_matrix():
    with pytest.raises(sw.InputError, match="0 cannot mark"):
        sw.fit(sparse.csr_array(ROWS[["x"]]), ROWS.y, na="0")


def test_a_category_of_floats_is_read_back_from_csv(tmp_path):
    frame = ROWS.assign(k=(ROWS.k * 1.0).astype("category"))
    frame.to_csv(path := tmp_path / "rows.csv", index=False)
    model = sw.fit(frame)
    assert model.predict(path) == pytest.approx(model.predict(frame))
    model = sw.fit(frame, formula="k ~ x", positive=2)
    assert model.evaluate(path)["auc"] == model.to_dict()["auc"]


@pytest.mark.parametrize(("labels", "positive"), [(["01", "02", "03", "04"], "02"), ([1, 2, 3, 4], "+2.0")])
def test_the_positive_class_is_found_among_integers(labels, positive):
    model = sw.fit(spelled(labels), formula="k ~ x", positive=positive)
    auc = sw.fit(ROWS.x, ROWS.k == 2).to_dict()["auc"]
    assert model.evaluate(ROWS)["auc"] == model.evaluate(ROWS[["x"]], ROWS.k)["auc"] == pytest.approx(auc)


def test_another_spelling_of_the_positive_class_can_be_among_the_rest():
    frame = spelled(["01", "1", "03", "04"])
    model = sw.fit(frame, formula="k ~ x", positive="01")
    auc = sw.fit(ROWS.x, ROWS.k == 1).to_dict()["auc"]
    assert model.evaluate(frame)["auc"] == model.to_dict()["auc"] == pytest.approx(auc)


@pytest.mark.parametrize(
    ("labels", "reference"),
    [
        ([1, 2, 3, 4], "k=2.0"),
        ([0.05, 0.1, 0.2, 0.3], "k=0.10"),
        (pd.to_datetime(DAYS), {"k": pd.Timestamp(DAYS[1])}),
        (["a", "b, c", "d", "e"], "k=b, c"),
        (["a", "b,c=d", "d", "e"], "k=b,c=d"),
        (["<5", "<=9", "d", "e"], "k = <=9"),
    ],
)
def test_references(labels, reference):
    found = coef(spelled(labels), reference=reference)
    assert list(found.values()) == pytest.approx(list(coef(ROWS, reference={"k": 2}).values()))


def test_several_pairs_in_one_text():
    frame = spelled(["a", "b, c", "d", "e"]).assign(g=["u"] * 20 + ["v,w"] * 20)
    assert coef(frame, reference="k=b, c, g=v,w") == coef(frame, reference={"k": "b, c", "g": "v,w"})
    assert coef(frame, formula="g ~ x + k", reference="k=d,G=v,w") == coef(
        frame, formula="g ~ x + k", reference={"k": "d", "g": "v,w"}
    )
    weights = Options.checked({"class_weight": "<=50K=2, a,b = 0.5,1=3"}).class_weight
    assert weights == {"<=50K": 2, "a,b": 0.5, "1": 3}
    for wrong in ("a", "a=2,b", "a=x", "a=x,b=2", "a=0"):
        with pytest.raises(sw.InputError):
            sw.fit(ROWS.x, ["a", "b"] * 20, class_weight=wrong)


@pytest.mark.parametrize(
    ("labels", "marker"),
    [
        (pd.to_datetime(DAYS), "1900-01-01"),
        (pd.to_datetime(DAYS), "1 Jan 1900"),
        (np.array(["9999-12-31", *DAYS[1:]], "datetime64[s]"), "9999-12-31"),
        ([f"{day} 00:00:00" for day in DAYS], "1900-01-01"),
        ([4, 1, 2, 3], "4.0"),
        ([4.0, 1.5, 2, 3], "4"),
    ],
)
@pytest.mark.parametrize("categorical", [False, True])
def test_markers_match_by_value(labels, marker, categorical):
    frame = spelled(labels)
    frame = frame.astype({"k": "category"}) if categorical and marker[1:2] != " " else frame
    assert coef(frame, na=marker) == pytest.approx(coef(frame[ROWS.k != 1]))


def test_a_level_that_was_guarded_from_a_spreadsheet_still_matches():
    assert match_labels(["'-5 to 0", "'=A", "'tis"], ["tis", "=a", "-5 to 0"]).tolist() == [2, 1, -1]


def test_times_of_day_match_by_value():
    given = ["4:20", "04:20", "4:20 PM", "12:20:00 am", "12:20 pm", "4:20:01", "4:21"]
    known = ["00:20:00", "04:20:00", "12:20:00", "16:20:00"]
    assert match_labels(given, known).tolist() == [1, 1, 3, 0, 2, -1, -1]
