"""A network with one hidden layer, timed to a held-out accuracy: half a point under that of our defaults.

Every entrant, slopewise too, gets its best step and batch size, and the fewest epochs that suffice.
"""

import time
import warnings
from collections.abc import Callable
from functools import partial
from itertools import product

import numpy as np
from sklearn import datasets
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier
from threadpoolctl import threadpool_limits

import slopewise as sw
from benchmarks.harness import Race
from benchmarks.isolation import in_child
from benchmarks.report import Row, duration
from benchmarks.timing import CORES

TARGET, WIDTH = 2, 32
STEPS, BATCHES = (0.03, 0.01, 0.003), (1024, 256, 64)
EPOCHS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96)
MOST_SECONDS = 3.0
Predict = Callable[[np.ndarray], np.ndarray]


def _ours(X: np.ndarray, y: np.ndarray, lr=None, batch=None, epochs=None) -> Predict:
    return sw.fit(X, y, hidden=[WIDTH], lr=lr, batch_size=batch, epochs=epochs).predict


def _sklearn(X: np.ndarray, y: np.ndarray, lr=0.001, batch="auto", epochs=200) -> Predict:
    network = MLPClassifier([WIDTH], learning_rate_init=lr, batch_size=batch, max_iter=epochs, random_state=0)
    return network.fit(X, y).predict


def _torch(X: np.ndarray, y: np.ndarray, lr: float, batch: int, epochs: int) -> Predict:
    import torch
    from torch import nn

    torch.manual_seed(0)
    inputs, targets = torch.from_numpy(X), torch.from_numpy(y)
    network = nn.Sequential(nn.Linear(X.shape[1], WIDTH), nn.SiLU(), nn.Linear(WIDTH, y.max() + 1))
    optimizer = torch.optim.Adam(network.parameters(), lr=lr, fused=True)
    for _ in range(epochs):
        for rows in torch.randperm(len(y)).split(batch):
            optimizer.zero_grad()
            nn.functional.cross_entropy(network(inputs.index_select(0, rows)), targets[rows]).backward()
            optimizer.step()
    return lambda new: network(torch.from_numpy(new)).argmax(1).numpy()


def _trial(fit: Callable[..., Predict], split: list[np.ndarray], *settings: float) -> tuple[float, float]:
    X, new, y, truth = split
    warnings.simplefilter("ignore")
    start = time.perf_counter()
    predict = fit(X, y, *settings)
    return time.perf_counter() - start, float(np.mean(predict(new) == truth))


def _fastest(fit: Callable[..., Predict], split: list[np.ndarray], goal: float) -> tuple[float, str]:
    _trial(fit, split, STEPS[0], BATCHES[-1], 1)  # loads the entrant's code
    best, chosen = MOST_SECONDS, None
    with threadpool_limits(1):
        for batch, lr in product(BATCHES, STEPS):
            for epochs in EPOCHS:
                seconds, accuracy = _trial(fit, split, lr, batch, epochs)
                if accuracy >= goal and seconds < best:
                    best, chosen = seconds, (lr, batch, epochs)
                if accuracy >= goal or seconds > best:
                    break
    if chosen is None:
        return np.inf, f"slower than {duration(MOST_SECONDS)}"
    for threads in [1, CORES] * 3:
        with threadpool_limits(threads):
            best = min(best, _trial(fit, split, *chosen)[0])
    return best, "{} (lr {}, batches of {}, {} epochs)".format(duration(best), *chosen)


def _run(load: Callable[[float], tuple[np.ndarray, np.ndarray]], scale: float, only_ours: bool) -> Row:
    X, y = load(scale)
    # Single precision is the faster for both peers.
    split = train_test_split(X.astype(np.float32), y, random_state=0, stratify=y)
    seconds, accuracy = in_child(lambda: min(_trial(_ours, split) for _ in range(2)))
    notes, goal = [f"slopewise on its defaults: {duration(seconds)}, {accuracy:.2%}"], accuracy - 0.005
    ours, outcome = in_child(partial(_fastest, _ours, split, goal))
    row = Row(duration(ours), f"{TARGET}x", notes=[*notes, f"slopewise to {goal:.2%}: {outcome}"])
    if only_ours:
        return row
    seconds, accuracy = in_child(lambda: _trial(_sklearn, split))
    row.notes.append(f"MLPClassifier on its defaults: {duration(seconds)}, {accuracy:.2%}")
    results = []
    for name, fit in ("MLPClassifier", _sklearn), ("PyTorch", _torch):
        seconds, outcome = in_child(partial(_fastest, fit, split, goal))
        results.append((seconds, f"{name}: {outcome}"))
    row.notes += [note for _, note in results]
    best, row.peer = min(results)
    ratio = min(best, MOST_SECONDS) / ours
    row.ratio, row.met = f"{'over ' * (best == np.inf)}{ratio:.2f}x", ratio >= TARGET
    return row


def _digits(_: float) -> tuple[np.ndarray, np.ndarray]:
    X, y = datasets.load_digits(return_X_y=True)
    return X / 16, y


def _clusters(scale: float) -> tuple[np.ndarray, np.ndarray]:
    X, y = datasets.make_classification(
        round(100_000 * scale), 20, n_informative=10, n_clusters_per_class=4, random_state=0
    )
    return (X - X.mean(axis=0)) / X.std(axis=0), y


digits = Race("network-digits", "32 hidden units to the same accuracy, digits", partial(_run, _digits))
clusters = Race(
    "network-large", "32 hidden units to the same accuracy, 100,000 x 20", partial(_run, _clusters)
)
