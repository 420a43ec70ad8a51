import errno
import os

import numpy as np
import openpyxl
import polars as pl
import pytest

from slopewise.errors import InputError
from slopewise.output.writing import check_output_path, output_frame, write_frames
from slopewise.table.atomic import refuse_overwrite, replacing
from slopewise.table.files.opening import read_table

SOURCE = 'zip,x,g\n01234,1.50,"a,b"\n\n90210,NA,=1+1\n'
ADDED = {"p": np.array([0.25, np.nan]), "label": np.array(["yes", None], dtype=object)}
WRITTEN = 'zip,x,g,p,label\n01234,1.50,"a,b",0.25,yes\n90210,NA,\'=1+1,,\n'


def write_table(table, keep, added, out):
    write_frames([output_frame(table, keep, added)], out)


def test_cells_come_out_as_written(read, capsys, tmp_path):
    table = read(SOURCE)
    write_table(table, table.names, ADDED, None)
    write_table(table, table.names, ADDED, tmp_path / "out.csv")
    write_table(table, ["zip"], ADDED, tmp_path / "out.TSV")
    assert capsys.readouterr().out == (tmp_path / "out.csv").read_text() == WRITTEN
    assert (tmp_path / "out.TSV").read_text().startswith("zip\tp\tlabel\n01234\t")


def test_parquet_and_xlsx_keep_codes_and_numbers_and_run_nothing(read, tmp_path):
    table = read(SOURCE)
    rows = [("01234", 1.5, "a,b", 0.25, "yes"), ("90210", None, "=1+1", None, None)]
    for name in ("out.parquet", "out.xlsx"):
        write_table(table, table.names, ADDED, tmp_path / name)
    assert pl.read_parquet(tmp_path / "out.parquet").rows() == rows
    sheet = openpyxl.load_workbook(tmp_path / "out.xlsx").active
    assert list(sheet.values)[1:] == rows
    assert sheet["C3"].data_type == "s"


def test_formulas_and_escapes_stay_text(read, capsys):
    table = read("=a,n\n-1.5e-3,1\n-5%,2\n-,3\n-1+2,4\n@x,5\n+cmd|x,6\n\x1b[2Jx,7\n-A1,8\n", header=True)
    write_table(table, ["=a"], {}, None)
    wanted = ["'=a", "-1.5e-3", "-5%", "-", "'-1+2", "'@x", "'+cmd|x", r"\x1b[2Jx", "'-A1"]
    assert capsys.readouterr().out.splitlines() == wanted


def test_names_that_look_like_patterns_are_kept(read, tmp_path):
    rows = [("^a$", "^b($", "*"), ("k", 1, "x"), ("m", 2, "y")]
    table = read("".join(",".join(map(str, row)) + "\n" for row in rows), header=True)
    for name in ("out.csv", "out.parquet", "out.xlsx"):
        write_table(table, table.names, {}, tmp_path / name)
    for frame in pl.read_csv(tmp_path / "out.csv"), pl.read_parquet(tmp_path / "out.parquet"):
        assert [tuple(frame.columns), *frame.rows()] == rows
    assert list(openpyxl.load_workbook(tmp_path / "out.xlsx").active.values) == rows


def test_clashing_names_lose_nothing(read, capsys):
    table = read("p,p_input\n1,2\n")
    write_table(table, table.names, {"p": [3]}, None)
    assert capsys.readouterr().out == "p_input_2,p_input,p\n1,2,3\n"


def test_a_csv_file_with_korean_opens_in_excel(read, tmp_path):
    write_table(read("지역,y\n서울,1\n"), ["지역"], {}, tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_bytes() == "지역\n서울\n".encode("utf-8-sig")


def test_a_later_part_can_call_for_the_byte_order_mark(read, tmp_path, monkeypatch):
    monkeypatch.setattr("slopewise.output.writing._BLOCK_BYTES", 4)
    parts = [output_frame(read(f"g,y\n{city},1\n"), ["g"], {}) for city in ("Busan", "Jeju", "서울", "é")]
    write_frames(parts, tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_bytes() == "g\nBusan\nJeju\n서울\né\n".encode("utf-8-sig")


def test_a_lone_missing_prediction_is_still_a_row(read, tmp_path):
    write_table(read("x,y\n1,2\n3,4\n5,6\n"), [], {"p": np.array([1, np.nan, 2])}, tmp_path / "out.csv")
    assert read_table(tmp_path / "out.csv", expected=["p"]).n_rows == 3


@pytest.mark.parametrize(
    ("name", "message"), [("a.doc", r"\.xlsx"), ("no/a.csv", "folder does not"), ("", "a folder")]
)
def test_bad_output_paths(tmp_path, name, message):
    with pytest.raises(InputError, match=message):
        check_output_path(tmp_path / name)


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    path = tmp_path / "model.json"
    path.write_text("old")
    with pytest.raises(InputError, match="no space left"), replacing(path) as file:
        file.write(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "old")


@pytest.mark.skipif(os.name != "posix", reason="needs links and modes")
def test_replacing_keeps_links_and_permissions(tmp_path):
    real, link = tmp_path / "real", tmp_path / "link"
    real.touch(0o600)
    link.symlink_to(real)
    with replacing(link) as file:
        file.write(b"new")
    assert (link.is_symlink(), real.read_text(), real.stat().st_mode & 0o777) == (True, "new", 0o600)
    with replacing(os.devnull) as file:
        assert file.name == os.devnull


def test_an_input_is_not_overwritten(tmp_path):
    source, link = tmp_path / "a.csv", tmp_path / "b.csv"
    source.touch()
    link.hardlink_to(source)
    refuse_overwrite(tmp_path / "c.csv", [source, "-"])
    with pytest.raises(InputError, match="also an input"):
        refuse_overwrite(link, [tmp_path / "absent", source])
