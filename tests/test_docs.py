"""Every `python` and `sh` example in the manual runs, in order, in a folder that holds the examples."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from slopewise.options import DECLARED

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, *languages):
    found = re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)
    return [(language, code) for language, code in found if language in languages]


@pytest.mark.filterwarnings("ignore::slopewise.FindingWarning")
@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "python", "sh")], ids=lambda p: p.name
)
def test_examples_run(page, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    names = {}
    for language, code in blocks(page, "python", "sh"):
        if language == "python":
            exec(code, names)
        else:
            result = subprocess.run(["bash", "-ec", code], capture_output=True, text=True)
            assert result.returncode == 0, result.stderr


def test_the_readme_shows_what_its_first_command_prints(command, tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    (_, first), (_, shown) = blocks(ROOT / "README.md", "bash", "text")[:2]
    assert command(*shlex.split(first.split("&& slopewise")[1])).stdout.startswith(shown)


def test_links_lead_somewhere():
    for page in PAGES:
        for path, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]*))?\)", page.read_text(encoding="utf-8")):
            target = page.parent / path if path else page
            assert target.exists(), (page.name, path)
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_every_flag_and_finding_is_in_the_manual():
    flags = (ROOT / "docs" / "command.md").read_text(encoding="utf-8").replace("--no-", "--")
    for name, declared in DECLARED.items():
        assert declared.metadata["kind"].metavar is None or f"`--{name.replace('_', '-')}" in flags
    source = "".join(path.read_text(encoding="utf-8") for path in (ROOT / "src").rglob("*.py"))
    for kind in re.findall(r'Finding\(\s*"(\w+)"', source):
        assert f"`{kind}`" in (ROOT / "docs" / "statistics.md").read_text(encoding="utf-8")
