"""However the example table is saved, it gives the same model and the same predictions."""

from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest

import slopewise as sw


def as_report(frame, path):
    rows = frame.to_csv(index=False, lineterminator="\r\n")
    total = f"합계,,,,,{frame['body_mass_g'].sum()},,\r\n"
    path.write_bytes(
        f"펭귄 조사,,,,,,,\r\n,,,,,,,\r\n{rows}{total}출처: 남극 기지,,,,,,,\r\n".encode("cp949")
    )


def with_subtotals(frame, path):
    parts = []
    for name, rows in frame.groupby("species", sort=False):
        parts += [
            rows,
            pd.DataFrame({"species": [f"{name} Total"], "body_mass_g": rows["body_mass_g"].sum()}),
        ]
    pd.concat(parts).to_excel(path, index=False, engine="xlsxwriter")


def as_typed(frame, path):
    frame = frame.assign(body_mass_g=frame["body_mass_g"].map("{:,.0f}".format, na_action="ignore"))
    frame.loc[0, ["species", "island", "sex"]] = ["Ａｄｅｌｉｅ", " Torgersen ", "MALE"]
    frame.to_csv(path, index=False, na_rep="#N/A", encoding="utf-8-sig")


FORMS = {
    "semicolons": lambda frame, path: frame.to_csv(path, index=False, sep=";", decimal=",", na_rep="?"),
    "unicode text": lambda frame, path: frame.to_csv(path, index=False, sep="\t", encoding="utf-16"),
    "aligned": lambda frame, path: frame.to_string(path, index=False),
    "gzip with an index": lambda frame, path: frame.to_csv(path, compression="gzip"),
    "workbook": lambda frame, path: frame.to_excel(path, startrow=2, startcol=1, engine="xlsxwriter"),
    "parquet": lambda frame, path: frame.to_parquet(path),
    "arrow": lambda frame, path: frame.to_feather(path),
    "json lines": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "report": as_report,
    "subtotals": with_subtotals,
    "typed by hand": as_typed,
}


@pytest.mark.filterwarnings("error::slopewise.FindingWarning")
@pytest.mark.parametrize("save", FORMS.values(), ids=FORMS)
def test_the_same_model_and_predictions(penguins, tmp_path, save):
    path = tmp_path / "saved.xlsx"  # The content decides the format.
    save(pd.read_csv(penguins), path)
    original, resaved = (sw.fit(source, target="body_mass_g") for source in (penguins, path))
    ours, theirs = original.coefficients(), resaved.coefficients()
    assert ours["term"].to_list() == theirs["term"].to_list()
    np.testing.assert_allclose(theirs["coef"], ours["coef"], rtol=1e-9)
    expected = original.predict(penguins, missing="fill")
    has_totals = save in (as_report, with_subtotals)
    for model in (original, resaved):
        with pytest.warns(sw.FindingWarning, match="skipped the totals") if has_totals else nullcontext():
            np.testing.assert_allclose(model.predict(path, missing="fill"), expected, rtol=1e-9)


def test_typography_does_not_make_levels():
    names = ["Women's shoes", "Women’s shoes", "Women's  shoes", "m²", "m2"] * 2
    model = sw.fit({"g": names, "y": [1, 2, 3, 10, 20] * 2}, target="y")
    assert model.predict({"g": names[:5]}) == pytest.approx([2, 2, 2, 10, 20])
