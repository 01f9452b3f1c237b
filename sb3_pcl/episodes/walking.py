"""Taking a policy with memory along logged episodes, many at a time."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch as th

from sb3_pcl.base_policy import LevelsPolicy
from sb3_pcl.memory import State


def abreast(lengths: np.ndarray, most: int) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
    """For each group of episodes, at each time from 0: that time, their rows, and which are still going.

    The rows of all episodes lie end to end. One that is over repeats its last, because a policy's state may be anything
    and cannot be cut down. A group's lengths are within a factor of two, so at most half the work is wasted.
    """
    firsts, kinds = lengths.cumsum() - lengths, np.frexp(lengths)[1]
    for kind in np.unique(kinds):
        alike = np.flatnonzero(kinds == kind)
        for group in np.split(alike, range(most, len(alike), most)):
            first, length = firsts[group], lengths[group]
            for time in range(length.max()):
                yield time, first + np.minimum(time, length - 1), time < length


def remembers_actions(network: Any) -> bool:
    """Whether this is one of this library's recurrent policies, whose state holds the last action."""
    return isinstance(network, LevelsPolicy) and network.recall(1) is not None


def told_of(network: Any, state: State, actions: np.ndarray) -> State:
    """The state from ``predict``, had it chosen these actions. They are in the policy's space, or moved into it."""
    codec, memory = network.codec, network.recall(len(actions), state)
    bounds = (-1, 1) if codec.choices is None else (0, codec.choices - 1)
    memory.follow(th.from_numpy(codec.encode(actions).clip(*bounds)))
    return tuple(each.cpu().numpy() for each in memory.tensors())
