import shutil
from html.parser import HTMLParser

import numpy as np
import polars as pl
import pytest
from scipy import sparse

import slopewise as sw
from slopewise.output import report

LINEAR = ["predicted", "residuals", "qq"]
CLASSES = ["confusion", "roc", "precision_recall", "calibration"]


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(path.read_text(encoding="utf-8"))
        self.plots = [attributes["id"] for tag, attributes in self.tags if tag == "figure"]
        self.descriptions = [attributes["alt"] for tag, attributes in self.tags if tag == "img"]

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, text):
        self.text += text


@pytest.fixture
def page_of(tmp_path, monkeypatch):
    monkeypatch.setattr(report, "_DPI", 30)

    def write(model, *data):
        model.report(tmp_path / "report.html", *data)
        return Page(tmp_path / "report.html")

    return write


def test_the_command_writes_a_page_that_leads_with_the_fit(command, penguins, tmp_path):
    result = command("fit", penguins, "--target", "body_mass_g", "--test-size", "0.25", "--report", "r.html")
    assert result.returncode == 0 and "Warning" not in result.stderr
    page, model = Page(tmp_path / "r.html"), sw.fit(penguins, target="body_mass_g", test_size=0.25)
    figures, lead = model.to_dict(), page.text[: page.text.index("The model\n")]
    gentoo = figures["coef"]["species=Gentoo"]
    assert f"250 training rows, it explains {100 * figures['r2']:.3g}%" in lead
    assert f"83 held-out rows, it explains {100 * figures['test']['r2']:.3g}%" in lead
    assert f"in place of species=Adelie changes the predicted body_mass_g by {gentoo:,.0f}" in lead
    assert model.findings and all(finding.message in lead for finding in model.findings)
    assert page.plots == ["importance", "coefficients", *LINEAR]
    assert "Residuals, from 250 training rows and 83 held-out rows" in page.descriptions
    links = [
        value for _, attributes in page.tags for name, value in attributes.items() if name in ("src", "href")
    ]
    assert len(links) == 5 and all(link.startswith("data:image/png") for link in links)


def test_the_odds_ratio_is_put_in_words_and_has_its_interval(penguins, page_of):
    model = sw.fit(penguins, formula="sex ~ body_mass_g + bill_depth_mm")
    page, figures = page_of(model), model.to_dict()
    odds = np.exp(1000 * figures["coef"]["body_mass_g"])
    assert f"a rise of 1,000 in body_mass_g multiplies the odds of sex = male by {odds:,.0f}" in page.text
    low, high = (np.exp(figures[end]["bill_depth_mm"]) for end in ("low", "high"))
    assert f"{low:.3g} to {high:.3g}" in page.text


@pytest.mark.parametrize("terms", ["sex * species", "bill_length_mm + offset(bill_length_mm)"])
def test_no_term_is_read_alone_when_its_column_is_in_another(terms, penguins, page_of):
    assert "changes the predicted" not in page_of(sw.fit(penguins, formula=f"body_mass_g ~ {terms}")).text


def test_a_fit_that_has_not_converged_is_not_interpreted(page_of):
    page = page_of(sw.fit([1, 2, 3, 4], [2, 4.1, 6, 8.2], solver="gd", lr=1e-4))
    assert "not final" in page.text and "changes the predicted" not in page.text


def unusual_models():
    generator = np.random.default_rng(0)
    x, z, noise = generator.normal(size=(3, 200))
    days = np.datetime64("2020-01-01") + np.arange(200)
    wide = sparse.random_array((200, 3000), density=0.02, rng=generator).tocsr()
    drawn = ["fit", "coefficients"]
    return {
        "dates": ({"day": days, "y": days + (9 * noise).astype(int)}, None, {}, drawn + LINEAR),
        "left out": (
            np.c_[x, z, x + z, 0 * x],
            x + noise,
            {},
            ["fit", "importance", "coefficients", *LINEAR],
        ),
        "no intercept": (np.c_[x, z], x + noise, {"intercept": False}, drawn + LINEAR),
        "no inputs": ({"y": x}, None, {"formula": "y ~ 1"}, LINEAR),
        "exact": ([1, 2, 3], [2.5, 4.5, 6.5], {}, drawn + LINEAR[:2]),
        "separated": (x, x > 0, {}, drawn + CLASSES),
        "filled": (np.c_[np.where(z > 1, np.nan, x), z], x > noise, {"missing": "fill"}, drawn + CLASSES),
        "proportions": (np.c_[x, z], np.arange(200) % 5 / 4, {"weights": np.full(200, 4)}, drawn + CLASSES),
        "many classes": (x, np.arange(200) % 40, {"model": "softmax", "alpha": 0.1}, drawn + CLASSES),
        "wide": (wide, x, {"alpha": 1}, ["importance", "coefficients", *LINEAR]),
        "network": (np.c_[x, z], x * z > 0, {"hidden": [4]}, ["fit", *CLASSES, "cost"]),
        "cv": (np.c_[x, z], x + noise, {"alpha": "cv"}, [*drawn, *LINEAR, "cv", "path"]),
    }


@pytest.mark.filterwarnings("error::UserWarning:matplotlib", "error::RuntimeWarning")
@pytest.mark.parametrize("name", unusual_models())
def test_each_kind_of_model_gets_the_plots_that_apply(name, page_of):
    data, y, options, plots = unusual_models()[name]
    page = page_of(sw.fit(data, y, **options))
    assert page.plots == plots
    assert not {"nan", "inf", "None"} & set(page.text.replace(".", " ").split())


def test_a_loaded_model_says_what_it_lacks_until_given_rows(penguins, page_of, tmp_path):
    sw.fit(penguins, target="sex").save(tmp_path / "m.json")
    model = sw.load(tmp_path / "m.json")
    page = page_of(model)
    assert page.plots == ["importance", "coefficients", "confusion"] and "holds no rows" in page.text
    page = page_of(model, pl.read_csv(penguins, null_values=["NA", ""]).filter(sex="male"))
    assert "holds no rows" not in page.text and "On the 168 given rows" in page.text
    assert "roc" not in page.plots and "Calibration, from 168 given rows" in page.descriptions


def test_names_stay_text(page_of):
    names = ['<script>alert("x")</script>', "{{ 7 * 7 }}; '키' $a$", '"><img src=x>']
    x, z, noise = np.random.default_rng(0).normal(size=(3, 60))
    labels = np.where(x + noise > 0, "</title><b>", "&amp;")
    page = page_of(sw.fit(dict(zip(names, [x, z, labels], strict=True)), target=names[2]))
    assert all(name in page.text for name in [*names, "</title><b>", "&amp;"])
    tags = [tag for tag, _ in page.tags]
    assert not {"script", "b"} & set(tags) and tags.count("img") == len(page.plots)


def test_a_million_rows_give_a_small_page(tmp_path):
    x = np.random.default_rng(0).normal(size=(1_000_000, 3))
    sw.fit(x[:, :2], x.sum(axis=1), test_size=0.2).report(tmp_path / "r.html")
    assert len(Page(tmp_path / "r.html").plots) == 5 and (tmp_path / "r.html").stat().st_size < 2_000_000


def test_the_data_is_never_overwritten(penguins, tmp_path):
    copy = shutil.copy(penguins, tmp_path / "birds.csv")
    (tmp_path / "link.html").symlink_to(copy)
    with pytest.raises(sw.InputError, match="also an input"):
        sw.fit(copy, target="sex").report(tmp_path / "link.html")
    with pytest.raises(sw.InputError, match="also an input"):
        sw.fit(penguins, target="sex").report(copy, copy)
    assert copy.read_bytes() == penguins.read_bytes()


def test_a_failure_leaves_the_old_page(penguins, tmp_path):
    (tmp_path / "r.html").write_text("old")
    with pytest.raises(sw.InputError, match="true values"):
        sw.fit(penguins, formula="sex ~ body_mass_g").report(tmp_path / "r.html", {"body_mass_g": [4000]})
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_a_table_read_in_parts_says_why_plots_are_missing(page_of, tmp_path):
    rows = np.random.default_rng(0).normal(size=(10_000, 3))
    pl.DataFrame(rows, ["a", "b", "y"]).write_csv(tmp_path / "big.csv")
    page = page_of(sw.fit(tmp_path / "big.csv", target="y", memory="200kB"))
    assert page.plots == ["coefficients"] and "read in parts" in page.text


def test_a_diverged_run_is_not_read_as_a_model(page_of):
    text = page_of(sw.fit([[1, 0], [2, 5], [3, 1]], [3, 5, 7], lr=1)).text
    assert "Training diverged" in text and "worse than a constant" in text
    assert "move most" not in text and "--test-size" not in text


@pytest.mark.parametrize("options", [{}, {"l1_ratio": 1}, {"hidden": [2]}])
def test_a_heavy_penalty_is_not_blamed_on_the_inputs(options, penguins, page_of):
    text = page_of(sw.fit(penguins, formula="sex ~ bill_depth_mm", alpha=1e3, **options)).text
    assert "The cause may be its penalty" in text and "chance" not in text


def test_inputs_that_are_noise_are_judged_together(page_of):
    x = np.random.default_rng(0).normal(size=(500, 4))
    assert "Taken together, the inputs do no better than chance" in page_of(sw.fit(x[:, 1:], x[:, 0])).text


@pytest.mark.parametrize("terms", ["year * sex", "year + I(year**2)"])
def test_parts_that_cancel_do_not_matter_most(terms, penguins, page_of, tmp_path):
    model = sw.fit(penguins, formula=f"body_mass_g ~ {terms} + species")
    text = page_of(model).text
    assert "move most with species" in text and "species=Gentoo in place of species=Adelie" in text
    model.save(tmp_path / "m.json")
    assert "move most" not in page_of(sw.load(tmp_path / "m.json")).text


def test_an_offset_that_follows_the_input_is_not_said_to_be_held(penguins, page_of):
    for column, is_held in ("bill_depth_mm", False), ("bill_length_mm", True):
        model = sw.fit(penguins, formula=f"body_mass_g ~ bill_depth_mm + offset({column})")
        assert ("held at its median" in page_of(model).text) == is_held


def test_the_lead_reads_no_coefficient_that_the_baseline_decides(page_of):
    shop = np.repeat(np.arange(8), 10)
    y = 5 * (shop % 2) + np.random.default_rng(0).normal(size=80)
    table = {"town": [f"t{s % 2}" for s in shop], "shop": [f"s{s}" for s in shop], "y": y}
    assert "in place of town=t0" in page_of(sw.fit(table, formula="y ~ town")).text
    assert "in place of town=t0" not in page_of(sw.fit(table, formula="y ~ town + shop")).text


def test_a_caption_says_when_odds_ratios_are_drawn_at_a_limit(page_of):
    rng = np.random.default_rng(0)
    x, noise = rng.normal(size=(2, 200))
    table = {"a": x, "b": x + 1e-4 * noise, "y": x + noise + rng.logistic(size=200) > 0}
    assert "drawn at that limit" in page_of(sw.fit(table)).text
    assert "drawn at that limit" not in page_of(sw.fit(table, drop=["b"])).text
