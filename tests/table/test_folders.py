"""A folder or glob stands for each of its tables once, or is refused."""

import os

import pytest

from slopewise.errors import InputError
from slopewise.table.atomic import check_writable
from slopewise.table.parts.folders import list_files


@pytest.fixture
def folder(tmp_path):
    for name in "a.csv", "2024/b.csv", "_temporary/0/a.csv", "_SUCCESS", ".hidden/c.csv":
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    return tmp_path.resolve()


@pytest.mark.parametrize("pattern", ["", "*", "**/*.csv"])
def test_leftovers_are_passed_over_however_the_folder_is_named(folder, pattern):
    assert list_files(folder / pattern) == [folder / "2024/b.csv", folder / "a.csv"]


@pytest.mark.parametrize("pattern", ["_temporary/*/*.csv", "_t*"])
def test_an_underscore_that_was_typed_is_meant(folder, pattern):
    assert list_files(folder / pattern) == [folder / "_temporary/0/a.csv"]


def test_a_pattern_takes_a_table_whose_name_starts_with_an_underscore(folder):
    (folder / "_north.csv").touch()
    assert list_files(folder / "*.csv") == [folder / "_north.csv", folder / "a.csv"]


@pytest.mark.parametrize("pattern", ["", "*.csv", "2024"])
def test_no_part_of_a_delta_table_is_read(folder, pattern):
    (folder / "_delta_log").mkdir()
    with pytest.raises(InputError, match="Delta table"):
        list_files(folder / pattern)


def test_links_repeat_no_file(folder):
    (folder / "0-latest").symlink_to(folder / "2024")
    (folder / "2024" / "up").symlink_to(folder)
    assert list_files(folder) == [folder / "2024/b.csv", folder / "a.csv"]


def test_what_cannot_be_read_is_not_left_out(folder, monkeypatch):
    (link := folder / "gone.csv").symlink_to(folder / "nowhere")
    with pytest.raises(InputError, match=r"Cannot read .*gone\.csv"):
        list_files(folder)
    link.unlink()
    scan = os.scandir

    def forbidding(path):
        if path.endswith("2024"):
            raise PermissionError(13, "Permission denied", path)
        return scan(path)

    monkeypatch.setattr(os, "scandir", forbidding)
    with pytest.raises(InputError, match=r"Cannot read .*2024: permission denied"):
        list_files(folder)


def test_a_read_only_folder_is_refused_before_the_fit(folder, monkeypatch):
    monkeypatch.setattr(os, "access", lambda path, _: path != folder)
    with pytest.raises(InputError, match="its folder is read-only"):
        check_writable(folder / "model.json")
