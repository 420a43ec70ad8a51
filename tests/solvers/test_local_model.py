"""The quadratic model that steers a penalized fit."""

import numpy as np

from slopewise.solvers.local_model import LocalModel


def test_steps_that_barely_move_a_far_row_leave_the_model_a_minimum():
    for seed in range(100):
        rng = np.random.default_rng(seed)
        far = rng.normal(size=8) * 1e10
        model = LocalModel((np.outer(far, far) + np.eye(8))[None])
        for step in rng.normal(size=(10, 8)):
            step -= (1 - 1e-5) * far * (far @ step) / (far @ far)
            model.learn(step, 2e-4 * model.bend(step) * step / (step @ step))
        hessian = model.blocks[0] + model.factors * model.signs @ model.factors.T
        assert np.linalg.eigvalsh(hessian)[0] > -1e-14 * (far @ far)
