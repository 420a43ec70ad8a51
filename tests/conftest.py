import itertools
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import settings

from slopewise.table.files.opening import read_table

settings.register_profile("seeded", derandomize=True, max_examples=25, deadline=None, database=None)
settings.load_profile("seeded")

ROOT = Path(__file__).parents[1]


@pytest.fixture(scope="session")
def reference():
    """The folder of known answers, which lies beside the checkout when it is there at all."""
    folder = ROOT.parent / "shared" / "reference"
    if not folder.is_dir():
        pytest.skip("the reference answers are not beside this checkout")
    return folder


@pytest.fixture(scope="session")
def penguins():
    return ROOT / "examples" / "penguins.csv"


@pytest.fixture
def command(tmp_path):
    """Runs the real command in a scratch folder."""

    def run(*arguments, **options):
        words = [sys.executable, "-m", "slopewise", *map(str, arguments)]
        return subprocess.run(words, cwd=tmp_path, capture_output=True, encoding="utf-8", **options)

    return run


@pytest.fixture(scope="session")
def shop():
    """A table with a target for each model, a category, weights and missing values."""
    rng, n = np.random.default_rng(0), 6000
    age, visits = rng.normal(40, 12, n).round(2), rng.poisson(2, n).clip(0, 5)
    city = rng.choice(["Busan", "Daegu", "Seoul", None], n, p=[0.3, 0.3, 0.38, 0.02])
    city[-60:] = "Jeju"
    signal = (age - 40) / 12 + (city == "Seoul") - visits / 3
    return pl.DataFrame(
        {
            "age": np.where(rng.random(n) < 0.03, np.nan, age),
            "city": city.tolist(),
            "visits": visits,
            "count": rng.integers(1, 4, n),
            "amount": (signal + rng.normal(size=n)).round(3),
            "bought": np.where(signal + rng.logistic(size=n) > 0, "yes", "no"),
            "tier": np.array(["a", "b", "c"])[np.digitize(signal + rng.logistic(size=n), [-1, 1])],
        },
        nan_to_null=True,
    )


@pytest.fixture
def shards(tmp_path):
    """Writes a table as a folder of three files."""

    def write(table, form="csv"):
        folder = tmp_path / form
        folder.mkdir()
        for number, part in enumerate(table.iter_slices(len(table) // 3)):
            getattr(part, f"write_{form}")(folder / f"part-{number}.{form}")
        return folder

    return write


@pytest.fixture
def compile_passes(monkeypatch):
    """Once called, a table of any size is fitted with the compiled passes."""
    return lambda: monkeypatch.setattr("slopewise.fitting.preparing.compiling._LEAST_IN_MEMORY", 0)


@pytest.fixture
def same_fit():
    """Asserts that two models agree as closely as every engine must."""

    def check(model, other):
        ours, theirs = model.coefficients(), other.coefficients()
        assert ours["term"].equals(theirs["term"])
        for name, tolerance in ("coef", 1e-6 if other.to_dict().get("l1_ratio") else 1e-8), ("se", 1e-6):
            if name in theirs.columns:
                np.testing.assert_allclose(ours[name], theirs[name], rtol=tolerance, atol=1e-11)
        ours, theirs = model.to_dict(), other.to_dict()
        figures = [name for name, value in theirs.items() if isinstance(value, float | int)]
        assert [ours[name] for name in figures] == pytest.approx([theirs[name] for name in figures])
        assert [(f.kind, f.terms) for f in model.findings] == [(f.kind, f.terms) for f in other.findings]

    return check


@pytest.fixture
def read(tmp_path):
    """Save text or bytes under a fresh name and read it."""
    numbers = itertools.count()

    def read(content, **options):
        path = tmp_path / f"table{next(numbers)}.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(path, **options)

    return read
