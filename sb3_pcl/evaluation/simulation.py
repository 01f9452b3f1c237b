"""Running a policy in a simulator stitched together from logged steps.

From a state and an action, take a nearby logged step, and shift its outcome by what a regression says the difference
in state and action is worth. The step supplies chance and termination; its distance says whether the logs cover this.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch as th

from sb3_pcl.evaluation.fitted_q import KernelFit
from sb3_pcl.evaluation.regression import Ridge, at_most, predicted

Act = Callable[[np.ndarray, np.ndarray | None, Any], tuple[np.ndarray, Any]]
"""From states, masks and a memory to actions and a memory."""

#: The share of logged steps that count as far from the others.
FAR_BY_CHANCE = 0.01
_POOL = 2048
_LEAST_FOR_DYNAMICS = 10
_LEAST_EXPLAINED = 0.05
_MOST_UNEXPLAINED = 0.05
_MOST_STANDARD_ERRORS = 3


class Rollouts(NamedTuple):
    returns: np.ndarray
    #: The discounted number of steps, and of those far from any logged one.
    steps: float
    uncovered: float
    #: The part of the mean return that is the borrowed steps' own, which the regression does not explain.
    unexplained: float


class _Neighbours:
    """Finds the nearest in a random part of some shuffled points, so that a state's luck is not always the same."""

    def __init__(self, points: np.ndarray, rng: np.random.Generator) -> None:
        self._rng, self._count, self._pool = rng, len(points), min(_POOL, -(-len(points) // 2))
        self._points = th.from_numpy(np.concatenate([points, points[: self._pool]]))
        self._norms = self._points.square().sum(1)

    def __call__(self, queries: np.ndarray) -> np.ndarray:
        first = int(self._rng.integers(self._count))
        pool = slice(first, first + self._pool)
        scores = th.addmm(self._norms[pool], th.from_numpy(queries), self._points[pool].T, alpha=-2)
        return (first + scores.numpy().argmin(1)) % self._count


class _RandomEndings:
    """Terminations that the state hardly predicts are drawn at their fitted rate. Taken from the nearest step, they
    would always strike in the same few places, which a policy may have learned to avoid."""

    def __init__(self, points: np.ndarray, goes_on: np.ndarray, weights: np.ndarray, rng: np.random.Generator) -> None:
        self._weights, self._rng = weights, rng
        self._kinds = [(np.flatnonzero(kind), _Neighbours(points[kind], rng)) for kind in (goes_on, ~goes_on)]

    def steps_for(self, points: np.ndarray, features: np.ndarray) -> np.ndarray:
        ends = self._rng.random(len(points)) < predicted(features, self._weights)[:, 0]
        going, ending = (members[nearest(points)] for members, nearest in self._kinds)
        return np.where(ends, ending, going)


class Simulator:
    """:param unseen: Steps outside the fit. How far they lie from it is the measure of "far"."""

    def __init__(self, fit: KernelFit, unseen: np.ndarray, rng: np.random.Generator) -> None:
        self._fit, geometry = fit, fit.geometry
        self._steps = steps = geometry.steps
        rows = steps.rows[fit.fitted]
        before, after = steps.states[rows].astype(np.float64), steps.states[rows + 1].astype(np.float64)
        seen = np.concatenate([before, after])
        self._low, self._high = seen.min(0), seen.max(0)
        self._whole = (seen % 1 == 0).all(0)
        self._copied = steps.categorical | ((seen == self._low) | (seen == self._high)).all(0)
        self._goes_on = goes_on = steps.continues[fit.fitted]
        self._reward_range = steps.rewards.min(), steps.rewards.max()

        outcomes = np.column_stack([after - before, steps.rewards[fit.fitted]])
        self._weights = np.zeros((fit.kernel.width + 1, outcomes.shape[1]))
        # Logs often lack the state after a termination, and its reward tends to be one of a kind.
        if goes_on.sum() >= _LEAST_FOR_DYNAMICS:
            self._weights = Ridge(fit.kernel, fit.features[goes_on]).weights(outcomes[goes_on])
        self._residuals = outcomes - predicted(fit.features, self._weights)

        self._endings, self._hazard = None, None
        if goes_on.any() and not goes_on.all():
            ends = 1.0 - goes_on[:, None]
            ridge = Ridge(fit.kernel, fit.features)
            # Less smoothing than predicts best: noise shows in the interval, but a flattened hazard would not.
            self._hazard = hazard = ridge.weights(ends, ridge.best_penalties(ends) / 4)
            if predicted(fit.features, hazard).var() < _LEAST_EXPLAINED * ends.var():
                self._endings = _RandomEndings(fit.points, goes_on, hazard, rng)

        self._nearest = _Neighbours(fit.points, rng)
        self._nearest_state = _Neighbours(geometry.of_states(before), rng)
        probes = at_most(1000, unseen, rng)
        points = geometry.points(steps.rows[probes], probes)
        self._far = np.quantile(self._distances(points, self._nearest(points)), 1 - FAR_BY_CHANCE) + 1e-3

    def _distances(self, points: np.ndarray, neighbours: np.ndarray) -> np.ndarray:
        return np.linalg.norm(points - self._fit.points[neighbours], axis=1)

    def sees_whole_state(self, unseen: np.ndarray) -> bool:
        """Whether steps outside the fit show that an observation and an action settle what follows.

        Chance cannot be told from hidden state, so both count against it.
        """
        steps = self._steps
        rows, goes_on = steps.rows[unseen], steps.continues[unseen]
        if goes_on.sum() < _LEAST_FOR_DYNAMICS:
            return False
        features = self._fit.kernel(self._fit.geometry.points(rows, unseen))
        moves = steps.states[rows + 1].astype(np.float64) - steps.states[rows]
        expected = predicted(features, self._weights)
        for found, fitted in ((moves[goes_on], expected[goes_on, :-1]), (steps.rewards[unseen], expected[:, -1])):
            rounding = 1e-10 * np.square(found).mean(0)
            if np.any(np.square(found - fitted).mean(0) > _MOST_UNEXPLAINED * found.var(0) + rounding):
                return False
        if self._hazard is None:
            return True
        # No smooth fit explains a sharp boundary. So ask whether the policy foresees endings that the fit does not.
        surprise = 1.0 - goes_on - predicted(features, self._hazard)[:, 0]
        gaps = np.abs(steps.actions[unseen] - steps.actions[steps.chosen(rows)])
        dissent = (gaps if steps.continuous else gaps > 0).mean(1)
        products = surprise * (dissent - dissent.mean())
        return bool(abs(products.sum()) <= _MOST_STANDARD_ERRORS * np.linalg.norm(products))

    def act_as_logged(self, states: np.ndarray, masks: np.ndarray | None, memory: Any) -> tuple[np.ndarray, None]:
        """A clone of the logger: what it did in a like state."""
        return self._steps.actions[self._fit.fitted[self._nearest_state(self._fit.geometry.of_states(states))]], None

    def run(self, act: Act, starts: np.ndarray, discounts: np.ndarray) -> Rollouts:
        """One episode from each of these rows of ``Steps.states``."""
        steps, fit, geometry = self._steps, self._fit, self._fit.geometry
        states, rows, memory = steps.states[starts].astype(np.float64), starts, None
        returns, running = np.zeros(len(starts)), np.ones(len(starts), bool)
        taken = uncovered = unexplained = 0.0
        for discount in discounts:
            actions, memory = act(states, None if steps.masks is None else steps.masks[rows], memory)
            points = np.concatenate([geometry.of_states(states), geometry.of_actions(actions)], axis=1)
            near, features = self._nearest(points), fit.kernel(points)
            taken += discount * running.sum()
            uncovered += discount * (running & (self._distances(points, near) > self._far)).sum()
            if self._endings is not None:
                near = self._endings.steps_for(points, features)
            outcomes = predicted(features, self._weights) + self._residuals[near]
            returns += discount * running * outcomes[:, -1].clip(*self._reward_range)
            running &= self._goes_on[near]
            unexplained += discount * running @ self._residuals[near, -1]
            if not running.any():
                break
            rows = steps.rows[fit.fitted[near]] + 1
            moved = (states + outcomes[:, :-1]).clip(self._low, self._high)
            states = np.where(self._copied, steps.states[rows], np.where(self._whole, moved.round(), moved))
        return Rollouts(returns, taken, uncovered, unexplained / len(starts))
