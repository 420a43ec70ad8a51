import io
import subprocess
import sys
import warnings

import matplotlib
import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.ft2font import FT2Font
from matplotlib.text import Text
from scipy import sparse, special, stats
from sklearn import metrics

import slopewise as sw
from slopewise.output.plots import fonts


@pytest.fixture(scope="module")
def birds(penguins):
    return pl.read_csv(penguins, null_values=["NA", ""]).drop_nulls()


def legend(figure):
    return [text.get_text() for text in figure.legends[0].get_texts()]


def row_names(figure):
    return [label.get_text() for label in figure.axes[0].get_yticklabels()]


def words(figure):
    return [text.get_text() for text in figure.findobj(Text)]


def test_the_fitted_curve_and_band_match_statsmodels(birds):
    axes = sw.fit(birds, formula="body_mass_g ~ log(flipper_length_mm)").plot("fit").axes[0]
    x, y = axes.lines[0].get_data()
    peer = sm.OLS(
        birds["body_mass_g"].to_numpy(), sm.add_constant(np.log(birds["flipper_length_mm"].to_numpy()))
    ).fit()
    expected = peer.get_prediction(sm.add_constant(np.log(x)))
    np.testing.assert_allclose(y, expected.predicted_mean)
    band = axes.collections[-1].get_paths()[0].vertices
    np.testing.assert_allclose(np.unique(band[band[:, 0] == x[50], 1]), expected.conf_int()[50])
    np.testing.assert_allclose(axes.collections[0].get_offsets(), birds["flipper_length_mm", "body_mass_g"])


def test_each_level_gets_its_own_curve_over_its_own_rows(birds):
    model = sw.fit(birds, formula="sex ~ body_mass_g + species")
    figure = model.plot("fit")
    assert legend(figure) == ["Adelie", "Chinstrap", "Gentoo"]
    for species, line in zip(legend(figure), figure.axes[0].lines, strict=True):
        x, y = line.get_data()
        assert x.min() == birds.filter(species=species)["body_mass_g"].min()
        np.testing.assert_allclose(
            y, model.predict_proba({"body_mass_g": x, "species": [species] * len(x)})[:, 1]
        )


@pytest.mark.parametrize("as_column", [True, False])
def test_an_offset_is_held_at_its_median(as_column):
    x, offset, noise = np.random.default_rng(0).normal(size=(3, 51))
    data = {"x": x, "o": offset + 5, "y": x + offset + noise}
    model = sw.fit(data, features=["x"], offset="o" if as_column else data["o"])
    across, up = model.plot("fit").axes[0].lines[0].get_data()
    line = np.polyfit(x, data["y"] - data["o"], 1)
    np.testing.assert_allclose(up, np.polyval(line, across) + np.median(data["o"]))


def test_the_decision_boundary_is_where_the_probability_is_a_half(birds):
    model = sw.fit(birds, formula="sex ~ body_mass_g + bill_depth_mm")
    boundary = model.plot("fit").axes[0].collections[0].get_paths()[0].vertices
    assert len(boundary) > 100
    np.testing.assert_allclose(model.predict_proba(boundary), 0.5, atol=1e-3)


def test_xor_needs_a_hidden_layer():
    xor = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]
    assert any("undecided" in text for text in words(sw.fit(*xor).plot("fit")))
    network = sw.fit(*xor, hidden=[4])
    axes = network.plot("fit").axes[0]
    labels = {
        tuple(text.xy): float(text.get_text())
        for text in axes.texts
        if hasattr(text, "xy") and text.xycoords == "data"
    }
    assert [labels[tuple(point)] for point in xor[0]] == pytest.approx(
        network.predict_proba(xor[0])[:, 1], abs=0.005
    )
    image = axes.images[0].get_array()
    near, far = len(image) // 6, -len(image) // 6
    reddish = [image[row, column, 0] > image[row, column, 2] for row in (near, far) for column in (near, far)]
    assert reddish == [False, True, True, False]


@settings(max_examples=8)
@given(st.integers(0, 1000))
def test_roc_and_precision_match_scikit_learn_with_ties_and_weights(seed):
    generator = np.random.default_rng(seed)
    x, weights = generator.integers(0, 6, (80, 2)), generator.integers(0, 4, 80)
    y = (x[:, 0] + 2 * generator.normal(size=80) > 3).astype(int)
    model = sw.fit(x, y, weights=weights)
    chance, used = model.predict_proba(x)[:, 1].round(12), weights > 0
    known = {"y_true": y[used], "y_score": chance[used], "sample_weight": weights[used]}
    expected = metrics.roc_curve(**known, drop_intermediate=False)[:2]
    np.testing.assert_allclose(model.plot("roc").axes[0].lines[0].get_data(), expected)
    assert legend(model.plot("precision_recall")) == [
        f"training: AP {metrics.average_precision_score(**known):.3f}"
    ]


def test_proportions_draw_the_curves_of_their_single_outcomes():
    dose, size, hits = np.arange(5), np.array([10, 20, 10, 40, 20]), np.array([1, 6, 4, 30, 19])
    grouped = sw.fit(dose, hits / size, weights=size)
    outcomes = np.concatenate([np.arange(n) < k for n, k in zip(size, hits, strict=True)])
    single = sw.fit(np.repeat(dose, size), outcomes)
    for kind in "roc", "precision_recall":
        np.testing.assert_allclose(
            *(model.plot(kind).axes[0].lines[0].get_data() for model in (grouped, single))
        )


def test_softmax_curves_and_counts_match_scikit_learn(birds):
    model, truth = sw.fit(birds, formula="species ~ body_mass_g"), birds["species"].to_numpy()
    areas = metrics.roc_auc_score(truth, model.predict_proba(birds), multi_class="ovr", average=None)
    assert legend(model.plot("roc")) == [
        f"{n}: AUC {a:.3f}" for n, a in zip(model.classes, areas, strict=True)
    ]
    figure = model.plot("confusion", birds[::2])
    expected = metrics.confusion_matrix(truth[::2], model.predict(birds[::2]))
    assert [int(text.get_text()) for text in figure.axes[0].texts] == expected.ravel().tolist()
    assert "167 given rows" in words(figure)


def test_calibration_shows_probabilities_that_are_too_sure():
    generator = np.random.default_rng(0)
    x = generator.normal(size=40_000)
    model = sw.fit(x, generator.random(len(x)) < special.expit(3 * x))
    np.testing.assert_allclose(*model.plot("calibration").axes[0].lines[0].get_data(), atol=0.03)
    _, seen = model.plot("calibration", x, generator.random(len(x)) < 0.3).axes[0].lines[0].get_data()
    np.testing.assert_allclose(seen, 0.3, atol=0.03)


def test_residuals_and_their_quantiles(birds):
    model = sw.fit(birds, formula="body_mass_g ~ species + sex")
    errors = birds["body_mass_g"].to_numpy() - model.predict(birds)
    np.testing.assert_allclose(model.plot("residuals").axes[0].collections[0].get_offsets()[:, 1], errors)
    expected = stats.norm.ppf((np.arange(len(errors)) + 0.5) / len(errors)), np.sort(stats.zscore(errors))
    drawn = np.array(model.plot("qq").axes[0].collections[0].get_offsets()).T
    np.testing.assert_allclose(drawn[:, :50], np.array(expected)[:, :50])


def test_a_sample_of_dots_keeps_the_outlier_and_the_rare_class():
    x, y = np.random.default_rng(0).normal(size=(2, 100_000))
    y[777] = 50
    dots = sw.fit(x, y).plot("residuals").axes[0].collections[0].get_offsets()
    assert len(dots) < 2500 and dots[:, 1].max() > 49
    dots = sw.fit(x, np.arange(len(x)) < 5).plot("fit").axes[0].collections[0].get_offsets()
    assert (dots[:, 1] > 0.5).sum() == 5


@pytest.mark.parametrize("firth", [False, True])
def test_odds_ratios_are_per_standard_deviation_or_per_level(birds, firth):
    model = sw.fit(birds, formula="sex ~ body_mass_g + island", firth=firth)
    figure, table = model.plot("coefficients"), model.coefficients()
    assert len(row_names(figure)) == 3
    for name, bar in zip(row_names(figure), figure.axes[0].collections[0].get_segments(), strict=True):
        step = birds[name].std(ddof=0) if name in birds else 1
        np.testing.assert_allclose(
            bar[:, 0], np.exp(step * np.array(table.filter(term=name)["low", "high"].row(0)))
        )


def test_importance_is_the_spread_of_each_part(birds):
    model = sw.fit(birds, formula="body_mass_g ~ species + bill_depth_mm")
    figure = model.plot("importance")
    parts = {
        "species": model.predict(birds.with_columns(bill_depth_mm=0)).std(),
        "bill_depth_mm": model.predict(birds.with_columns(species=pl.lit("Adelie"))).std(),
    }
    bars = [bar.get_width() for bar in figure.axes[0].patches]
    assert dict(zip(row_names(figure), bars, strict=True)) == pytest.approx(parts)


def test_a_network_shows_its_inputs_importance_and_its_cost():
    x = np.random.default_rng(0).normal(size=(400, 3))
    model = sw.fit(x, x[:, 1] ** 2, hidden=[6])
    figure = model.plot("importance")
    assert row_names(figure)[0] == "x2"
    assert figure.axes[0].patches[0].get_width() == pytest.approx(np.std(x[:, 1] ** 2), rel=0.2)
    np.testing.assert_array_equal(model.plot("cost").axes[0].lines[0].get_ydata(), model.history)


def test_the_chosen_alpha_is_marked_at_the_bottom_of_the_curve(birds):
    model = sw.fit(birds, formula="body_mass_g ~ flipper_length_mm + bill_depth_mm", alpha="cv", l1_ratio=1)
    curve, best, _ = model.plot("cv").axes[0].lines
    assert curve.get_xdata()[curve.get_ydata().argmin()] == best.get_xdata()[0] == model.to_dict()["alpha"]
    assert legend(model.plot("path")) == ["flipper_length_mm", "bill_depth_mm"]


def test_sparse_rows_draw_as_dense_ones_do():
    x = np.random.default_rng(0).poisson(1, (60, 1)).astype(float)
    y = np.sin(np.arange(60)) + x[:, 0]
    np.testing.assert_allclose(
        *(sw.fit(rows, y).plot("fit").axes[0].lines[0].get_data() for rows in (x, sparse.csr_array(x)))
    )


@pytest.mark.parametrize(
    ("kind", "reason"),
    [
        ("pie", "no plot 'pie'; the plots are fit, "),
        ("roc", "logistic and softmax models, and this one is linear"),
        ("fit", "one or two inputs, and this model has 7"),
        ("cost", "Only gradient descent"),
        ("path", "alpha cv"),
        ("qq", "pass the data"),
    ],
)
def test_a_plot_that_does_not_apply_says_why(birds, tmp_path, kind, reason):
    sw.fit(birds, target="body_mass_g").save(tmp_path / "m.json")
    with pytest.raises(sw.InputError, match=reason):
        sw.load(tmp_path / "m.json").plot(kind)


@pytest.mark.parametrize("kind", ["fit", "coefficients", "importance", "confusion", "roc", "calibration"])
def test_names_stay_text_and_korean_has_its_glyphs(kind):
    x, z, noise = np.random.default_rng(0).normal(size=(3, 90))
    labels = np.array(["_합격", r"$\bad{$", "a';<b>"])[np.digitize(x + noise, [-0.5, 0.5])]
    model = sw.fit({"키 $x^$": x, "<script>": z, "결과": labels}, target="결과")
    # Matplotlib warns of a missing glyph, and raises if it reads these dollar signs as mathematics.
    with warnings.catch_warnings(action="error"):
        figure = model.plot(kind)
        figure.savefig(io.BytesIO(), format="png", dpi=50)
    shown = " ".join(words(figure))
    assert "_합격" in shown or "키 $x^$" in shown or kind == "calibration"
    assert "\\u" not in shown


def test_a_character_in_no_font_is_spelled_out():
    figure = sw.fit({"a\U000e0fff": [1, 2, 4], "y": [1.5, 2, 3]}).plot("coefficients")
    assert row_names(figure) == ["a\\U000e0fff"]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems have a Korean font of their own")
def test_korean_needs_no_installed_font(monkeypatch):
    monkeypatch.setattr(fonts, "_installed", lambda: iter(()))
    text = Text(text="몸무게 (kg)")
    fonts.make_legible(text)
    font = FT2Font(text.get_fontproperties().get_file())
    assert all(font.get_char_index(ord(letter)) for letter in "몸무게 (kg)")


def test_a_figure_shows_in_a_notebook_whatever_the_settings(birds):
    with matplotlib.rc_context({"savefig.format": "svg", "savefig.facecolor": "black"}):
        assert sw.fit(birds, target="sex").plot("roc")._repr_png_().startswith(b"\x89PNG")


def test_only_plots_import_matplotlib_and_they_leave_it_as_it_was():
    script = """
import sys, slopewise as sw
model = sw.fit({"키": [1, 2, 3, 4], "y": [1.5, 2, 4, 4.5]})
print(model)
assert not {"matplotlib", "jinja2", "PIL"} & set(sys.modules)
import matplotlib.font_manager
def state():
    return dict(dict.items(matplotlib.rcParams)), list(matplotlib.font_manager.fontManager.ttflist)
before = state()
model.plot("fit")._repr_png_()
assert state() == before and "matplotlib.pyplot" not in sys.modules
"""
    result = subprocess.run(
        [sys.executable, "-X", "utf8", "-c", script], capture_output=True, encoding="utf-8"
    )
    assert result.returncode == 0, result.stderr


def test_a_column_in_several_terms_has_one_importance_whatever_its_origin():
    x, z, noise = np.random.default_rng(0).normal(size=(3, 1000))
    data = {"x": x + 2000, "z": z, "y": x + 0.1 * x**2 + 3 * z + 0.01 * noise}
    figure = sw.fit(data, formula="y ~ x + I(x**2) + z").plot("importance")
    bars = dict(zip(row_names(figure), (bar.get_width() for bar in figure.axes[0].patches), strict=True))
    assert bars == pytest.approx({"z": 3 * z.std(), "x": (x + 0.1 * x**2).std()}, rel=0.05)


def test_class_weights_play_no_part_in_a_columns_standard_deviation(birds):
    model = sw.fit(birds, formula="sex ~ body_mass_g", class_weight={"male": 20})
    wanted = model.to_dict()["coef"]["body_mass_g"] * birds["body_mass_g"].std(ddof=0)
    assert model.plot("importance").axes[0].patches[0].get_width() == pytest.approx(wanted)
    assert model.plot("coefficients").axes[0].lines[0].get_xdata() == pytest.approx([np.exp(wanted)])
