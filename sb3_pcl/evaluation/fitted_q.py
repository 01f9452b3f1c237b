"""Fitted Q evaluation: ``Q_t = fit(r + gamma Q_{t+1}(s', pi(s')))``, back from the horizon to the first step.

The fit is linear, so a whole backup is one product with a fixed operator, and none is left out for lack of time.
Both kinds of fit name states and actions by their indices in ``Steps``.
"""

from collections import deque
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from sb3_pcl.evaluation.regression import MOST_STEPS, Geometry, Kernel, Ridge, at_most, in_batches
from sb3_pcl.evaluation.steps import Steps

_LEAST_PENALTY = 0.03  # repeated backups amplify what a single fit would get away with
_VISITS_PER_STATE = 8
_LEAST_VISITS = 2
_DIVERGED = 1e100


def backed_up(backup: Callable[[np.ndarray], np.ndarray], size: int, horizon: int, times: int) -> np.ndarray:
    """The parameters of Q at times 0 to ``times``, ``(times + 1, size)``, given that Q is 0 at the horizon."""
    latest = deque([np.zeros(size)], maxlen=times + 1)
    for _ in range(horizon):
        latest.appendleft(backup(latest[0]).clip(-_DIVERGED, _DIVERGED))
    return np.stack(latest)


def numbered(table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """One index for each distinct row, and the number of every row among those."""
    rows = np.ascontiguousarray(table + table.dtype.type(0))  # -0.0 becomes 0.0
    keys = rows[:, 0] if rows.shape[1] == 1 else rows.view(np.dtype((np.void, rows[0].nbytes))).ravel()
    return np.unique(keys, return_index=True, return_inverse=True)[1:]


class Table:
    """Logs whose states recur, as moves between cells: one for each state and action."""

    def __init__(self, steps: Steps, examples: np.ndarray, states: np.ndarray, actions: np.ndarray) -> None:
        self.steps, self._states, self._actions = steps, states, actions
        #: A row that holds each state.
        self.examples = examples
        self.shape = len(examples), int(actions.max()) + 1
        self.size = self.shape[0] * self.shape[1]
        self.logged = self.cells(steps.rows, np.arange(len(steps.rows)))
        reached = self.cells(steps.rows + 1, steps.chosen(steps.rows + 1))
        moves, self.move_of_step = np.unique(self.logged * self.size + reached, return_inverse=True)
        self.sources, self.targets = np.divmod(moves, self.size)

    @classmethod
    def of(cls, steps: Steps) -> "Table | None":
        """None unless actions are discrete and a state recurs often enough to stand on its own."""
        if steps.continuous or steps.recurrent:
            return None
        examples, states = numbered(steps.states)
        kinds, actions = numbered(steps.actions)
        recur = len(examples) * _VISITS_PER_STATE <= len(steps.rows) or steps.categorical.tolist() == [True]
        fits = len(examples) * len(kinds) <= max(2 * len(steps.rows), 10_000)
        return cls(steps, examples, states, actions) if recur and fits else None

    def cells(self, rows: np.ndarray, actions: np.ndarray) -> np.ndarray:
        return self._states[rows] * self.shape[1] + self._actions[actions]


class Visits(NamedTuple):
    #: Discounted, in one episode.
    by_state: np.ndarray
    #: The share of them in which the policy's action has been tried.
    coverage: float
    #: How many episodes of the policy the logged steps are worth.
    effective: float


class TableQ:
    """The exact Q of the process that some of the steps describe. Where they lack an action, the logger acts instead.

    :param fitted: The steps to fit on.
    :param times: The last time at which Q will be wanted.
    """

    def __init__(self, table: Table, fitted: np.ndarray, times: int) -> None:
        steps, cells = table.steps, table.logged[fitted]
        self.table, self._counts = table, np.bincount(cells, minlength=table.size)
        divisors = self._counts.clip(min=1)
        rewards = np.bincount(cells, steps.rewards[fitted], table.size) / divisors
        moves = np.bincount(table.move_of_step[fitted], steps.continues[fitted], len(table.sources))
        self._chances = steps.gamma * moves / divisors[table.sources]
        counts = self._counts.reshape(table.shape)
        visits = counts.sum(1, keepdims=True)
        self._logger = counts / visits.clip(min=1)

        def backup(later: np.ndarray) -> np.ndarray:
            q = rewards + np.bincount(table.sources, self._chances * later[table.targets], table.size)
            by_state = q.reshape(table.shape)
            usual = np.where(visits, (self._logger * by_state).sum(1, keepdims=True), self._counts @ q / len(cells))
            return np.where(counts, by_state, usual).ravel()

        self._q = backed_up(backup, table.size, len(steps.discounts), times)

    def __call__(self, rows: np.ndarray, actions: np.ndarray, times: np.ndarray | int = 0) -> np.ndarray:
        return self._q[times, self.table.cells(rows, actions)]

    def visits(self) -> Visits:
        """Where the policy goes, by the fitted moves."""
        table, steps = self.table, self.table.steps
        first = np.bincount(table.cells(steps.starts, steps.chosen(steps.starts)), minlength=table.size)
        present: np.ndarray = first / len(steps.starts)
        total = np.zeros(table.size)
        for _ in steps.discounts:
            total += present
            untried = (present * (self._counts == 0)).reshape(table.shape).sum(1, keepdims=True)
            present = present + (untried * self._logger).ravel()
            present = np.bincount(table.targets, self._chances * present[table.sources], table.size)
        coverage = total[self._counts >= _LEAST_VISITS].sum() / total.sum()
        effective = total.sum() / (total**2 / self._counts.clip(min=1)).sum()
        return Visits(total.reshape(table.shape).sum(1), float(coverage), float(effective))


class KernelFit:
    """What the fits on some of the steps share: a random kernel, and those steps' features."""

    def __init__(self, geometry: Geometry, steps: np.ndarray, reach: float, rng: np.random.Generator) -> None:
        self.geometry, self.fitted = geometry, at_most(MOST_STEPS, steps, rng)
        self.points = geometry.points(geometry.steps.rows[self.fitted], self.fitted)
        self.kernel = Kernel(self.points, reach, rng)
        self.features = self.kernel(self.points)


class KernelQ:
    """Q as a kernel ridge regression. Far from the logs its backups may diverge; values are kept within bounds.

    :param times: The last time at which Q will be wanted.
    """

    def __init__(self, fit: KernelFit, times: int) -> None:
        self._geometry, self._kernel = fit.geometry, fit.kernel
        steps, ridge = fit.geometry.steps, Ridge(fit.kernel, fit.features)
        rewards, horizon = steps.rewards[fit.fitted, None], len(steps.discounts)
        penalty = ridge.best_penalties(rewards).clip(min=_LEAST_PENALTY if horizon > 1 else 0)
        immediate = ridge.weights(rewards, penalty)[:, 0]
        operator = np.zeros((len(immediate), len(immediate)))
        if horizon > 1:
            reached = steps.rows[fit.fitted] + 1
            following = self._features(reached, steps.chosen(reached))
            following *= steps.gamma * steps.continues[fit.fitted, None]
            operator = ridge.weights(following, penalty)
        self._weights = backed_up(lambda later: immediate + operator @ later, len(immediate), horizon, times)

    def _features(self, rows: np.ndarray, actions: np.ndarray) -> np.ndarray:
        return np.pad(self._kernel(self._geometry.points(rows, actions)), ((0, 0), (0, 1)), constant_values=1)

    def __call__(self, rows: np.ndarray, actions: np.ndarray, times: np.ndarray | int = 0) -> np.ndarray:
        each_time = np.broadcast_to(times, rows.shape)

        def values(part: slice) -> np.ndarray:
            return np.einsum("ij,ij->i", self._features(rows[part], actions[part]), self._weights[each_time[part]])

        low, high = self._geometry.steps.bounds
        slack = high - low  # leaves room to see that a fit has gone astray
        return in_batches(values, len(rows), self._kernel.width).clip(low - slack, high + slack)
