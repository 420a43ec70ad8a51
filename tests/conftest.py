import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings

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
