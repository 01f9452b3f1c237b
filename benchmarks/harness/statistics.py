"""Summaries over seeds. A run that never solves its task takes infinitely long: it is counted, not dropped."""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np
from scipy.stats import trim_mean

from benchmarks.harness.records import Run

Cost = Literal["steps", "cpu_seconds"]

_RESAMPLES = 2_000


def cost_to_solve(runs: Sequence[Run], cost: Cost) -> np.ndarray:
    return np.array([getattr(run.solved, cost) if run.solved else math.inf for run in runs])


def median_to_solve(runs: Sequence[Run], cost: Cost) -> float:
    return float(np.median(cost_to_solve(runs, cost)))


def median_to_reach(runs: Sequence[Run], level: float, cost: Cost) -> float:
    """The median cost up to each run's first evaluation at or above a return."""
    costs = [[getattr(point, cost) for point in run.curve if point.mean_return >= level] for run in runs]
    return float(np.median([min(own, default=math.inf) for own in costs]))


def iqm_with_interval(values: np.ndarray) -> np.ndarray:
    """The interquartile mean over the last axis, and the ends of its 95% percentile bootstrap interval.

    :return: The mean, the low end and the high end, stacked along a new first axis.
    """
    n_runs = values.shape[-1]
    resamples = np.random.default_rng(0).integers(n_runs, size=(_RESAMPLES, n_runs))
    means = trim_mean(values[..., resamples], 0.25, axis=-1)
    # No interpolation between resamples, which would turn infinities into NaN.
    low, high = np.quantile(means, [0.025, 0.975], axis=-1, method="inverted_cdf")
    return np.array([trim_mean(values, 0.25, axis=-1), low, high])


def aligned_returns(runs: Sequence[Run], cost: Cost, max_points: int = 300) -> tuple[np.ndarray, np.ndarray]:
    """Put the runs' curves on one axis, from where all have begun. A run that has ended keeps its last return.

    :return: Positions ``(points,)`` and returns ``(points, runs)``.
    """
    positions = [[getattr(point, cost) for point in run.curve] for run in runs]
    grid = np.unique(np.concatenate(positions))
    grid = grid[grid >= max(own[0] for own in positions)]
    grid = grid[np.linspace(0, len(grid) - 1, min(len(grid), max_points)).round().astype(int)]
    returns = [[point.mean_return for point in run.curve] for run in runs]
    return grid, np.column_stack([np.interp(grid, *curve) for curve in zip(positions, returns, strict=True)])
