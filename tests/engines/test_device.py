"""The device's path, on array-api-strict, whose second device refuses stray transfers, and on PyTorch."""

import subprocess
import sys
from collections import Counter

import array_api_strict
import numpy as np
import polars as pl
import pytest
from scipy import sparse

import slopewise as sw
from slopewise.design import device_block, encoding
from slopewise.design.matrix import Matrix
from slopewise.engines import device as engine
from slopewise.engines.device import Device, DeviceEngine, find_device
from slopewise.errors import InputError
from slopewise.fitting import on_device

TARGETS = ["amount", "bought", "tier"]
COLUMNS = {"features": ["age", "city", "visits"], "weights": "count"}
STRICT = Device(array_api_strict, array_api_strict.Device("device1"))


@pytest.fixture(autouse=True)
def categories_as_codes(monkeypatch):
    """As they are in a large table."""
    monkeypatch.setattr(encoding, "_SMALL_TABLE", 0)
    monkeypatch.setattr(encoding, "_FEW_TERMS", 1)


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture(params=["strict", "torch", "cuda"])
def device(request, monkeypatch):
    """Blocks are made small, so that there are several."""
    monkeypatch.setattr(engine, "BLOCK_VALUES", 30_000)
    if request.param == "strict":
        return STRICT
    torch = pytest.importorskip("torch")
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("there is no GPU")
    return "cuda" if request.param == "cuda" else torch.device("cpu")


@pytest.fixture
def agree(device, same_fit, monkeypatch):
    """Fits on the device and in memory, and asserts that the device was used and the two agree."""
    passes, real = [], DeviceEngine.sum_on_device
    monkeypatch.setattr(DeviceEngine, "sum_on_device", lambda *given: passes.append(1) or real(*given))

    def check(*data, **options):
        model, expected = sw.fit(*data, device=device, **options), sw.fit(*data, **options)
        assert passes
        if "hidden" in options:
            np.testing.assert_allclose(model.history, expected.history, rtol=1e-8)
        else:
            same_fit(model, expected)
        return model

    return check


def numbers(n_rows, n_columns, n_classes):
    rng = np.random.default_rng(1)
    x = rng.normal(size=(n_rows, n_columns))
    signal = x[:, :3].sum(axis=1) + rng.logistic(size=n_rows)
    return x, np.digitize(signal, np.linspace(-1, 1, n_classes - 1)) if n_classes else signal


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("options", [{}, {"missing": "fill", "robust": "hc3"}, {"alpha": 0.1}], ids=str)
def test_exact_fits_agree(agree, shop, target, options):
    agree(shop.sort(target) if options else shop, target=target, **COLUMNS, **options)


@pytest.mark.parametrize("n_classes", [0, 2, 3])
def test_a_table_that_the_cpu_would_sample_agrees(agree, n_classes):
    x, y = numbers(60_000, 12, n_classes)
    order = np.argsort(y)
    agree(x[order], y[order])


@pytest.mark.parametrize(
    "formula",
    ["bought ~ age * city + offset(visits)", "amount ~ age + city - 1", "tier ~ 1", "bought ~ age + stamp"],
)
def test_formulas_agree(agree, shop, formula):
    agree(shop.with_columns(stamp=1.7e9 + pl.col("visits") * 1e4), formula=formula, test_size=0.2)


@pytest.mark.parametrize("target", TARGETS)
def test_redundant_and_nearly_redundant_columns_agree(agree, shop, target):
    noise = np.random.default_rng(2).normal(size=len(shop))
    table = shop.with_columns(twice=2 * pl.col("visits"), near=pl.col("age") + 1e-3 * noise, same=1.0)
    model = agree(table, target=target, features=["age", "city", "visits", "twice", "near", "same"])
    assert {"collinear", "constant"} <= {finding.kind for finding in model.findings}


def test_separated_classes_get_the_same_fallback(agree):
    x, _ = numbers(200, 2, 2)
    assert agree(x, x[:, 0] > 0).findings[0].kind == "separation"


@pytest.mark.parametrize("n_classes", [0, 2, 3])
def test_a_ridge_too_wide_for_a_matrix_agrees(device, n_classes):
    x, y = numbers(60, 1100, n_classes)
    ours, theirs = (sw.fit(x, y, alpha=1.0, device=where).coefficients()["coef"] for where in (device, "cpu"))
    np.testing.assert_allclose(ours, theirs, atol=1e-8)


def test_single_precision_read_only_and_reversed_arrays_agree(agree):
    x, y = numbers(500, 3, 2)
    weights = np.arange(1.0, 501)
    weights.flags.writeable = False
    agree(x.astype(np.float32)[::-1], y[::-1], weights=weights, offset=x[::-1, 0] ** 2)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    "options",
    [{"momentum": 0.5}, {"solver": "adam", "batch_size": 700, "alpha": 0.01}, {"hidden": [4, 3]}],
    ids=str,
)
def test_descent_and_networks_agree(agree, shop, target, options):
    agree(shop, target=target, epochs=2, **COLUMNS, **options)


@pytest.mark.parametrize(
    "options", [{}, {"epochs": 9}, {"hidden": 3, "batch_size": 5000, "epochs": 2}], ids=str
)
def test_rows_cross_once_and_the_cpu_takes_no_part_in_the_steps(monkeypatch, options):
    x, y = numbers(40_000, 8, 2)
    counts = Counter()

    def count(owner, name, size):
        real = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *a: counts.update({name: size(*a)}) or real(*a))

    count(device_block, "beside", lambda _, values: values.size * (values.dtype.kind == "f"))
    count(device_block, "to_host", lambda array: array.size)
    count(Matrix, "gram", lambda *_: 1)
    count(Matrix, "transpose_times", lambda matrix, _: matrix.n_rows)
    sw.fit(x, y, device=STRICT, **options)
    assert 0 <= counts["beside"] - x.size - y.size < len(x) / 10
    assert 0 < counts["to_host"] < len(x) / 10
    assert counts["gram"] == 0
    # The columns' means.
    assert counts["transpose_times"] == len(x)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"alpha": 0.1, "l1_ratio": 1}, "L1 penalty"),
        ({"alpha": "cv"}, "cross-validation"),
        ({"folds": 3}, "cross-validation"),
        ({"firth": True}, "Firth"),
    ],
)
def test_options_that_a_gpu_cannot_run(shop, same_fit, monkeypatch, options, words):
    monkeypatch.setattr(on_device, "find_device", lambda _: STRICT)
    options = {"target": "bought", **COLUMNS, **options}
    with pytest.raises(InputError, match=words):
        sw.fit(shop, device="cuda", **options)
    same_fit(sw.fit(shop, device="auto", **options), sw.fit(shop, **options))


def test_rows_that_a_gpu_cannot_hold(shop, shards, same_fit, monkeypatch):
    monkeypatch.setattr(on_device, "find_device", lambda _: STRICT)
    monkeypatch.setattr(on_device, "MOST_CATEGORY_TERMS", 2)
    x, y = numbers(100, 3, 2)
    for words, data, options in [
        ("sparse matrix", (sparse.csr_array(x), y), {}),
        ("up to 2 terms from categories", (shop,), {"target": "bought", **COLUMNS}),
        ("read in parts", (shards(shop),), {"target": "bought", "memory": "200kB", **COLUMNS}),
    ]:
        with pytest.raises(InputError, match=words):
            sw.fit(*data, device="cuda", **options)
        same_fit(sw.fit(*data, device="auto", **options), sw.fit(*data, **options))


def failing(message):
    def fail(*_, **__):
        raise RuntimeError(message)

    return fail


def test_a_full_gpu(same_fit, monkeypatch):
    monkeypatch.setattr(on_device, "find_device", lambda _: STRICT)
    x, y = numbers(100, 3, 2)
    monkeypatch.setattr(device_block.DeviceBlock, "take", failing("CUDA error: CUBLAS_STATUS_ALLOC_FAILED"))
    with pytest.raises(InputError, match="ran out of memory"):
        sw.fit(x, y, device="cuda", batch_size=10)
    monkeypatch.setattr(device_block, "to_host", failing("CUDA error: out of memory"))
    with pytest.raises(InputError, match="ran out of memory"):
        sw.fit(x, y, device="cuda")
    monkeypatch.setattr(Device, "empty", failing("CUDA out of memory. Tried to allocate 2.00 GiB."))
    with pytest.raises(InputError, match="ran out of memory"):
        sw.fit(x, y, device="cuda")
    same_fit(sw.fit(x, y, device="auto"), sw.fit(x, y))
    monkeypatch.setattr(Device, "empty", failing("something else"))
    with pytest.raises(RuntimeError, match="something else"):
        sw.fit(x, y, device="cuda")


@pytest.mark.parametrize("megabytes", [0, 64])
def test_a_real_gpu_that_is_too_small(torch, same_fit, megabytes):
    if not torch.cuda.is_available():
        pytest.skip("there is no GPU")
    x, y = numbers(200_000, 20, 2)
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(megabytes * 1e6 / torch.cuda.mem_get_info()[1])
    try:
        with pytest.raises(InputError, match="ran out of memory"):
            sw.fit(x, y, device="cuda")
        same_fit(sw.fit(x, y, device="auto"), sw.fit(x, y))
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)


def test_without_pytorch(same_fit, monkeypatch):
    x, y = numbers(100, 3, 2)
    expected = sw.fit(x, y)
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "torch", None)
        with pytest.raises(InputError, match=r"\.\[gpu\]"):
            sw.fit(x, y, device="cuda")
        model = sw.fit(x, y, device="auto")
    same_fit(model, expected)


def test_gpus_that_are_absent_or_broken(torch, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    for asked in "cuda", torch.device("cuda:0"):
        with pytest.raises(InputError, match="No GPU can be used"):
            find_device(asked)
    broken = failing("CUDA error: no kernel image is available\nMore advice.")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "current_device", broken)
    with pytest.raises(InputError, match="the last one here is cuda:1"):
        find_device("cuda:2")
    with pytest.raises(InputError, match=r"\(CUDA error: no kernel image is available\)"):
        find_device("cuda")
    monkeypatch.setattr(torch.cuda, "current_device", failing("CUDA out of memory. Tried to allocate 2 MiB."))
    with pytest.raises(InputError, match=r"\(it ran out of memory\); leave out device"):
        find_device("cuda")
    with pytest.raises(InputError, match="not mps"):
        find_device(torch.device("mps"))


def test_a_device_that_is_none():
    with pytest.raises(InputError, match="device must be"):
        sw.fit(*numbers(100, 3, 2), device=0.5)


def test_tensors_as_input(torch, device, same_fit):
    place = "cuda" if device == "cuda" else "cpu"
    x, y = numbers(300, 3, 3)
    weights = 1.0 + y
    tensors = [torch.tensor(part, device=place) for part in (x, y, weights)]
    model = sw.fit(tensors[0].requires_grad_(), tensors[1], weights=tensors[2], device=device)
    same_fit(model, sw.fit(x, y, weights=weights))
    np.testing.assert_array_equal(model.predict(tensors[0]), model.predict(x))
    with pytest.raises(InputError, match="sparse tensor"):
        sw.fit(tensors[0].to_sparse(), y)


def test_a_plain_fit_imports_nothing_for_devices():
    code = (
        "import sys, slopewise as sw; sw.fit([[1], [2], [4]], [1.5, 2.5, 3.1]); "
        "print([m for m in sys.modules if m.startswith(('torch', 'array_api', 'slopewise.engines.device'))])"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "[]\n"
