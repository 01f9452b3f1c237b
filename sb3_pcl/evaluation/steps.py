"""Logs laid out for the estimators, with the policy's action beside every state."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

_LONGEST_OPEN_HORIZON = 1000


def steps_until(share: float, gamma: float) -> float:
    """After how many steps the discount has fallen to ``share``."""
    if gamma in (0, 1):
        return math.inf if gamma else 1
    return math.ceil(math.log(share) / math.log(gamma))


def has_horizon(lengths: np.ndarray, terminated: np.ndarray) -> bool:
    """Whether the longest episode met a limit: it was cut off, or all are equally long."""
    longest = lengths == lengths.max()
    return bool(longest.all() or not terminated[longest].all())


def default_horizon(lengths: np.ndarray, terminated: np.ndarray, gamma: float) -> int:
    """The logs' time limit. If they show none, a policy may outlast them, so as far as the discount reaches."""
    longest = int(lengths.max())
    if has_horizon(lengths, terminated):
        return longest
    return max(longest, int(min(steps_until(1e-3, gamma), _LONGEST_OPEN_HORIZON)))


@dataclass(frozen=True)
class Timeline:
    """Where each of N steps lies among E episodes, and among their N + E states."""

    lengths: np.ndarray
    terminated: np.ndarray
    gamma: float
    horizon: int

    @cached_property
    def first_steps(self) -> np.ndarray:
        return self.lengths.cumsum() - self.lengths

    @cached_property
    def episode(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.lengths)), self.lengths)

    @cached_property
    def times(self) -> np.ndarray:
        return np.arange(len(self.episode)) - self.first_steps[self.episode]

    @cached_property
    def rows(self) -> np.ndarray:
        """The state that each step leaves. It reaches the next one."""
        return np.arange(len(self.episode)) + self.episode

    @cached_property
    def starts(self) -> np.ndarray:
        """Each episode's first state."""
        return self.rows[self.first_steps]

    @cached_property
    def continues(self) -> np.ndarray:
        """False for a step that terminated its episode."""
        return ~(self.terminated[self.episode] & (self.times == self.lengths[self.episode] - 1))

    @cached_property
    def discounts(self) -> np.ndarray:
        """gamma^t for each time within the horizon, until it no longer matters."""
        return self.gamma ** np.arange(min(self.horizon, steps_until(1e-8, self.gamma)), dtype=np.float64)

    @cached_property
    def counted(self) -> np.ndarray:
        """The steps that lie within ``discounts``."""
        return np.flatnonzero(self.times < len(self.discounts))

    @property
    def span(self) -> int:
        """How many times within ``discounts`` the logs reach."""
        return min(len(self.discounts), int(self.lengths.max()))


@dataclass(frozen=True)
class Steps(Timeline):
    """The logs as flat arrays.

    :param states: ``(N + E, width)``, in the logs' units.
    :param categorical: ``(width,)``: which columns hold a category's number.
    :param actions: ``(N + N + E, dimensions)``: the logged action at each step, then the policy's in each state, so
        that one index names any action. A Box's lie in [-1, 1].
    :param continuous: Whether the actions come from a Box.
    :param masks: ``(N + E, choices)`` or None.
    :param recurrent: Whether the policy's action depends on earlier steps, so that it has no Q of state and action.
    """

    states: np.ndarray
    categorical: np.ndarray
    actions: np.ndarray
    continuous: bool
    rewards: np.ndarray
    masks: np.ndarray | None
    recurrent: bool

    def chosen(self, rows: np.ndarray) -> np.ndarray:
        """The index of the policy's action in these states. A logged action's index is its step."""
        return len(self.rewards) + rows

    @cached_property
    def bounds(self) -> tuple[float, float]:
        """The least and greatest value that the logged rewards allow, if an episode may end at any step."""
        extremes = np.outer([self.rewards.min(), self.rewards.max()], [1, self.discounts.sum()])
        return float(extremes.min()), float(extremes.max())
