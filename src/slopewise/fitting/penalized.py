"""Penalized fits."""

from slopewise.fitting.problem import Estimate, Problem
from slopewise.fitting.smooth import fit_ridge
from slopewise.model.record import Penalty
from slopewise.options import Options


def fit_penalized(problem: Problem, options: Options) -> Estimate:
    return fit_ridge(problem, Penalty(float(options.alpha), options.l1_ratio, options.standardize))
