"""Kernel ridge regression on states and actions: the one kind of fit behind every estimator on continuous states."""

from collections.abc import Callable

import numpy as np
import torch as th

from sb3_pcl.evaluation.steps import Steps

#: Observations with more numbers than this are projected, which loses too much to model their dynamics.
WIDEST = 128
#: A fit takes a random sample of at most this many steps.
MOST_STEPS = 30_000
_CENTRES = 256
_WIDEST_CODE = 32
_PENALTIES = 10.0 ** np.arange(-7, 5.1, 0.5)
_NUMBERS_AT_ONCE = 1 << 20


def at_most(size: int, indices: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A random sample of the indices, in random order."""
    return rng.choice(indices, min(size, len(indices)), replace=False)


def in_batches(function: Callable[[slice], np.ndarray], rows: int, width: int) -> np.ndarray:
    """Join a function's results on slices of the rows, each small enough for a row to take ``width`` numbers."""
    size = max(1, _NUMBERS_AT_ONCE // width)
    return np.concatenate([function(slice(first, first + size)) for first in range(0, rows, size)])


class _Columns:
    """Maps a table to points: numbers are standardised, and any two categories are equally far apart."""

    def __init__(self, table: np.ndarray, categorical: np.ndarray, rng: np.random.Generator) -> None:
        self._numeric = np.flatnonzero(~categorical)
        rows = at_most(max(64, 8 * _NUMBERS_AT_ONCE // table.shape[1]), np.arange(len(table)), rng)
        sample = table[rows][:, self._numeric].astype(np.float64)
        low, high = sample.min(0), sample.max(0)
        # A rare flag would be thrown far out by its small deviation.
        scale = np.where(((sample == low) | (sample == high)).all(0), (high - low) / 2, sample.std(0))
        self._mean, self._scale = sample.mean(0), np.where(scale > 0, scale, 1.0)
        self._codes = {}
        for column in np.flatnonzero(categorical):
            values = np.unique(table[:, column])
            codes = np.eye(len(values)) if len(values) <= _WIDEST_CODE else _directions(len(values), _WIDEST_CODE, rng)
            self._codes[column] = values, np.sqrt(2) * codes
        width = len(self._numeric) + sum(codes.shape[1] for _, codes in self._codes.values())
        self._projection = _directions(width, WIDEST // 2, rng) if table.shape[1] > WIDEST else None
        self._varying = max(1, int(np.count_nonzero(scale)) + len(self._codes))

    def __call__(self, table: np.ndarray) -> np.ndarray:
        blocks = [(table[:, self._numeric] - self._mean) / self._scale]
        for column, (values, codes) in self._codes.items():
            positions = values.searchsorted(table[:, column]).clip(max=len(values) - 1)
            blocks.append(codes[positions] * (values[positions] == table[:, column])[:, None])
        points = np.concatenate(blocks, axis=1) / self._varying**0.5
        return (points if self._projection is None else points @ self._projection).astype(np.float32)


def _directions(count: int, width: int, rng: np.random.Generator) -> np.ndarray:
    return rng.normal(0, width**-0.5, (count, width))


class Geometry:
    """Places a state and an action at a point, so that distance means unlikeness. Logged states are about 1.4 apart."""

    def __init__(self, steps: Steps, rng: np.random.Generator) -> None:
        self.steps = steps
        # A single action moves the next state a little, but may decide the reward.
        self._action_scale = np.float32(0.35 if len(steps.discounts) > 1 else 0.7)
        self.of_states = _Columns(steps.states, steps.categorical, rng)
        dimensions = steps.actions.shape[1]
        self._discrete = None if steps.continuous else _Columns(steps.actions, np.ones(dimensions, bool), rng)
        self._states = in_batches(lambda rows: self.of_states(steps.states[rows]), *steps.states.shape)

    def of_actions(self, actions: np.ndarray) -> np.ndarray:
        return (actions if self._discrete is None else self._discrete(actions)) * self._action_scale

    def points(self, rows: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """For states and actions given by their indices in ``Steps``."""
        return np.concatenate([self._states[rows], self.of_actions(self.steps.actions[actions])], axis=1)


def _matern(points: np.ndarray, centres: th.Tensor, reach: float) -> th.Tensor:
    distances = th.cdist(th.from_numpy(points).double(), centres).mul_(-(5**0.5) / reach)
    return distances.exp().mul_(distances.square().div_(3).sub_(distances).add_(1))


def _spread_out(points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Distinct centres, each drawn by its distance from the earlier ones: logs tend to crowd into one corner."""
    chosen, distances = [0], np.full(len(points), np.inf)
    columns = np.ascontiguousarray(points.T)
    while len(chosen) < _CENTRES:
        distances = np.minimum(distances, np.linalg.norm(columns - columns[:, chosen[-1], None], axis=0))
        if not distances.any():
            break
        chosen.append(int(distances.cumsum().searchsorted(rng.random() * distances.sum())))
    return points[chosen]


class Kernel:
    """Features of a point: its Matern-5/2 likeness to a few hundred centres, then its own coordinates."""

    def __init__(self, points: np.ndarray, reach: float, rng: np.random.Generator) -> None:
        centres = _spread_out(points[at_most(8 * _CENTRES, np.arange(len(points)), rng)], rng)
        self._centres, self._reach = th.from_numpy(centres).double(), reach
        self.width = len(centres) + points.shape[1]
        likeness = np.eye(self.width)
        likeness[: len(centres), : len(centres)] = _matern(centres, self._centres, reach).numpy()
        spectrum, basis = np.linalg.eigh(likeness)
        kept = spectrum > 1e-9 * spectrum[-1]
        #: In this basis the size of the weights is the roughness of the function.
        self.whitening = basis[:, kept] / np.sqrt(spectrum[kept])

    def __call__(self, points: np.ndarray) -> np.ndarray:
        def features(rows: slice) -> np.ndarray:
            return np.concatenate([_matern(points[rows], self._centres, self._reach).numpy(), points[rows]], axis=1)

        return in_batches(features, len(points), 16 * self.width)  # small enough to stay in the cache


class Ridge:
    """Least squares on one set of features, for any targets. Weights are ``(features + 1, targets)``: the last row is
    an intercept, which is not penalised."""

    def __init__(self, kernel: Kernel, features: np.ndarray) -> None:
        self._mean = features.mean(0)
        self._centred = features - self._mean
        spectrum, basis = np.linalg.eigh(kernel.whitening.T @ (self._centred.T @ self._centred) @ kernel.whitening)
        self._spectrum, self._basis = spectrum.clip(min=0)[:, None], kernel.whitening @ basis

    def _projected(self, targets: np.ndarray) -> np.ndarray:
        return self._basis.T @ (self._centred.T @ targets)

    def best_penalties(self, targets: np.ndarray) -> np.ndarray:
        """For each target, by generalised cross-validation."""
        rows, shrunk = len(targets), self._spectrum + _PENALTIES
        explained = ((shrunk + _PENALTIES) / shrunk**2).T @ self._projected(targets - targets.mean(0)) ** 2
        freedom = (rows - 1 - (self._spectrum / shrunk).sum(0)).clip(min=1e-9)
        return _PENALTIES[((rows * targets.var(0) - explained).clip(min=0) / freedom[:, None] ** 2).argmin(0)]

    def weights(self, targets: np.ndarray, penalties: np.ndarray | None = None) -> np.ndarray:
        penalties = self.best_penalties(targets) if penalties is None else penalties
        slopes = self._basis @ (self._projected(targets) / (self._spectrum + penalties))
        return np.vstack([slopes, targets.mean(0) - self._mean @ slopes])


def predicted(features: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return features @ weights[:-1] + weights[-1]
