"""Real engines that run an export, and the check that they agree with `predict`."""

import sqlite3
import warnings

import numpy as np
import polars as pl
import pytest


def run_sqlite(model, frame, **options):
    connection = sqlite3.connect(":memory:")
    names = ", ".join('"' + name.replace('"', '""') + '"' for name in frame.columns)
    connection.execute(f"CREATE TABLE data ({names})")
    rows = frame.with_columns(pl.col(pl.Date, pl.Datetime).cast(pl.String)).rows()
    connection.executemany(f"INSERT INTO data VALUES ({', '.join('?' * frame.width)})", rows)
    columns = columns_of(connection.execute(model.export("sql", dialect="sqlite", **options)))
    connection.close()
    return columns


def run_duckdb(model, frame, **options):
    with pytest.importorskip("duckdb").connect(config={"threads": 1}) as connection:
        connection.register("given", frame.to_arrow())
        connection.execute("CREATE TABLE data AS SELECT * FROM given")
        return columns_of(connection.execute(model.export("sql", dialect="duckdb", **options)))


def run_onnx(model, frame, **options):
    onnx, runtime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")
    graph = model.export("onnx", **options)
    onnx.checker.check_model(graph, full_check=True)
    settings = runtime.SessionOptions()
    settings.intra_op_num_threads = 1
    session, feeds = runtime.InferenceSession(graph, settings), {}
    for given in session.get_inputs():
        column = frame[given.name if given.name in frame else given.name.removesuffix("_input")]
        if given.type == "tensor(string)":
            feeds[given.name] = column.cast(pl.String).fill_null("").to_numpy()
        elif column.dtype.is_temporal():
            feeds[given.name] = column.dt.epoch("us").to_numpy() / 864e8
        else:
            feeds[given.name] = column.cast(pl.Float64).to_numpy()
    return {
        output.name: [None if cell == "" or cell != cell else cell for cell in cells.tolist()]
        for output, cells in zip(session.get_outputs(), session.run(None, feeds), strict=True)
    }


def columns_of(cursor):
    rows = cursor.fetchall()
    return {column[0]: [row[place] for row in rows] for place, column in enumerate(cursor.description)}


ENGINES = {"sqlite": run_sqlite, "duckdb": run_duckdb, "onnx": run_onnx}


@pytest.fixture(params=list(ENGINES))
def engine(request):
    return ENGINES[request.param]


@pytest.fixture(params=[name for name in ENGINES if name != "onnx"])
def database(request):
    return ENGINES[request.param]


@pytest.fixture
def agree(engine):
    """Checks every output against `predict`, and returns how many rows got no prediction."""

    def check(model, frame, **options):
        found = engine(model, frame, **options)
        with warnings.catch_warnings(action="ignore"):
            expected = model.predict(frame, **options)
            shares = model.classes and model.predict_proba(frame, missing=options.get("missing"))
        if model.classes is None:
            np.testing.assert_allclose(np.array(found["prediction"], float), expected, rtol=1e-9, atol=1e-9)
        else:
            mixed = len(set(map(type, model.classes))) > 1
            assert found["prediction"] == [
                str(x) if mixed and x is not None else x for x in expected.tolist()
            ]
            ours = np.array([found[f"p_{name}"] for name in model.to_dict()["classes"]], float).T
            np.testing.assert_allclose(ours, shares, rtol=1e-9, atol=1e-300)
        return found["prediction"].count(None)

    return check
