"""Fits on a cluster of two worker processes on loopback."""

import os
import socket

import numpy as np
import pytest

import slopewise as sw

distributed = pytest.importorskip("distributed")
da = pytest.importorskip("dask.array")
dd = pytest.importorskip("dask.dataframe")

OPTIONS = {"features": ["age", "city", "visits"], "weights": "count"}


@pytest.fixture(scope="module")
def client():
    settings = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
    }
    with distributed.LocalCluster(**settings) as cluster, distributed.Client(cluster) as client:
        yield client


@pytest.mark.parametrize(("target", "missing"), [("amount", "fill"), ("bought", "drop"), ("tier", "fill")])
def test_files_and_frames_agree_with_memory(client, shop, shards, same_fit, target, missing):
    table, options = shop.sort(target), {**OPTIONS, "target": target, "missing": missing}
    whole = sw.fit(table, **options)
    same_fit(sw.fit(shards(table), **options, scheduler=client.scheduler.address), whole)
    same_fit(sw.fit(dd.from_pandas(table.to_pandas(), npartitions=18), **options), whole)


def test_arrays(client, same_fit):
    rng = np.random.default_rng(0)
    x, weights = rng.normal(size=(60_000, 3)), rng.integers(1, 3, 60_000)
    y = x[:, 0] + rng.logistic(size=len(x)) > 0
    chunks, labels = da.from_array(x, (20_000, 2)), da.from_array(y, 7000)
    model, whole = sw.fit(chunks, labels, weights=weights), sw.fit(x, y, weights=weights)
    same_fit(model, whole)
    np.testing.assert_allclose(model.predict_proba(chunks), whole.predict_proba(x))
    assert model.evaluate(chunks, labels)["auc"] == pytest.approx(whole.evaluate(x, y)["auc"])
    with pytest.raises(sw.InputError, match="X has 60,000 rows but y has 59,999"):
        sw.fit(chunks, labels[1:])


def test_a_worker_killed_in_mid_fit_changes_nothing(client, shop, shards, monkeypatch):
    from slopewise.engines.stores import StoreEngine

    folder, original = shards(shop), StoreEngine.sum
    options = {**OPTIONS, "target": "bought", "scheduler": client.scheduler.address}
    undisturbed, before = sw.fit(folder, **options).to_dict(), client.run(os.getpid)

    def kill_one(engine, *arguments):
        if engine.passes == 4:
            holder = next(address for address, keys in client.has_what().items() if keys)
            os.kill(before[holder], 9)
        return original(engine, *arguments)

    monkeypatch.setattr(StoreEngine, "sum", kill_one)
    assert sw.fit(folder, **options).to_dict() == undisturbed
    client.wait_for_workers(2)
    assert set(client.run(os.getpid).values()) != set(before.values())


def test_an_unreachable_scheduler(penguins, monkeypatch):
    monkeypatch.setattr("slopewise.engines.cluster.CONNECT_SECONDS", 0.3)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(sw.InputError, match="No Dask scheduler answers"):
            sw.fit(penguins, target="sex", scheduler=f"tcp://127.0.0.1:{unused.getsockname()[1]}")


def test_a_file_that_the_workers_do_not_see(client, shop, shards, monkeypatch):
    from slopewise.engines import cluster

    folder, original = shards(shop), cluster.as_tasks

    def hide(pieces):
        (folder / "part-1.csv").unlink()
        return original(pieces)

    monkeypatch.setattr(cluster, "as_tasks", hide)
    with pytest.raises(sw.InputError, match=r"worker does not find .*part-1\.csv"):
        sw.fit(folder, target="amount", scheduler=client.scheduler.address)


def test_what_a_dask_frame_cannot_do(shop):
    frame = dd.from_pandas(shop.to_pandas(), npartitions=2)
    with pytest.raises(sw.InputError, match="X still holds the target 'amount'"):
        sw.fit(frame, frame["amount"])
    with pytest.raises(sw.InputError, match="needs all rows in memory"):
        sw.path(frame, target="amount")
