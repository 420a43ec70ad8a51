import threading
import time

import numpy as np
import pytest

import slopewise as sw
from slopewise import progress
from slopewise.engines.threads import side_by_side


def test_ctrl_c_ends_the_jobs_on_other_threads():
    started, ended = threading.Event(), threading.Event()

    def job():
        if threading.current_thread() is threading.main_thread():
            started.wait(10)
            raise KeyboardInterrupt
        started.set()
        try:
            for _ in range(3000):
                progress.report("working")
                time.sleep(0.01)
        finally:
            ended.set()

    with pytest.raises(KeyboardInterrupt):
        side_by_side([job, job], 2)
    assert ended.wait(10)


def test_folds_side_by_side_give_the_same_bits():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(800, 130))
    y = X[:, 0] > rng.logistic(size=800)
    alone, shared = (sw.fit(X, y, alpha="cv", l1_ratio=0.5, threads=count).to_dict() for count in (1, 3))
    assert alone == shared
