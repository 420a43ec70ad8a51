"""The loop of gradient descent: advance, watch, and know when to stop."""

from __future__ import annotations

from array import array
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from slopewise import progress
from slopewise.linalg import Array
from slopewise.solvers.epochs import Epochs

Status = Literal["finished", "settled", "stopped", "interrupted", "diverged"]

MOST_EPOCHS = 20_000
# A cost this many times that of the start, or of a constant, is not coming back.
_BLOWN_UP = 1e6
# A plateau lasts at least this long, so that one noisy epoch is not taken for it.
_WINDOW_STEPS, _WINDOW_EPOCHS = 250, 3
_CUTS = 2


@dataclass(frozen=True)
class Watcher:
    # Given the epoch, its cost and the parameters. It returns True to stop the run.
    see: Callable[[int, float, Array], bool]
    # The first epoch after the given one that it wants to see. It also sees the first and the last.
    next_after: Callable[[int], int]


@dataclass(frozen=True)
class Plateau:
    """A network's stopping rule. It counts in steps, since an epoch can be one step or thousands."""

    # The cost of the best constant.
    baseline: float
    # The share of it below which nothing is left to learn.
    enough: float
    n_batches: int

    @property
    def window(self) -> int:
        return max(-(-_WINDOW_STEPS // self.n_batches), _WINDOW_EPOCHS)

    def is_solved(self, history: Sequence[float]) -> bool:
        return history[-1] <= self.enough * self.baseline

    def is_flat(self, history: Sequence[float]) -> bool:
        if len(history) <= self.window:
            return False
        before, now = min(history[: -self.window]), min(history[-self.window :])
        # Early on, a small gain is a large part of all that has been learned, and more will follow.
        scale = min(now, max(self.baseline - now, 0.01 * self.baseline))
        return before - now < 0.01 * scale


@dataclass(frozen=True)
class Run:
    parameters: Array
    history: Array
    status: Status
    steps: int


def descend(epochs: Epochs, plateau: Plateau, watcher: Watcher | None = None) -> Run:
    """Take the planned epochs. With no plan, cut the step at each plateau and stop at the third."""
    history = array("d", [epochs.cost.value(epochs.state[0])])
    ceiling = _BLOWN_UP * max(history[0], plateau.baseline)
    end = MOST_EPOCHS if epochs.planned is None else epochs.planned
    status: Status = "finished"
    # The last whole epoch. It changes in one assignment, so Ctrl-C cannot catch it half done.
    done, state, steps = 0, epochs.state.copy(), 0
    seen, due, cuts = -1, 0, 0
    try:
        while True:
            if watcher is not None and done == due:
                seen, due = done, watcher.next_after(done)
                if watcher.see(done, history[done], state[0]) and status == "finished":
                    status = "stopped"
            if done == end or status != "finished":
                break
            stop = end if watcher is None else min(end, due)
            if epochs.planned is None:
                stop = min(stop, done + plateau.window - done % plateau.window)
            with np.errstate(all="ignore"):
                costs = epochs.advance(stop - done)
            if not (sound := costs <= ceiling).all():
                # Go back, and come again as far as the last sound epoch.
                epochs.rewind(state, steps)
                costs = epochs.advance(count) if (count := int(sound.argmin())) else costs[:0]
                status = "diverged"
            history.frombytes(costs.tobytes())
            done, state, steps = len(history) - 1, epochs.state.copy(), epochs.steps
            progress.report(f"epoch {done:,}")
            if epochs.planned is None and status == "finished" and done % plateau.window == 0:
                if plateau.is_flat(history):
                    cuts += 1
                    epochs.rule = epochs.rule._replace(lr=epochs.rule.lr / 3)
                if cuts > _CUTS or plateau.is_solved(history):
                    status = "settled"
    except KeyboardInterrupt:
        status = "interrupted"
    if watcher is not None and seen != done:
        watcher.see(done, history[done], state[0])
    return Run(state[0], np.array(history[: done + 1]), status, steps)
