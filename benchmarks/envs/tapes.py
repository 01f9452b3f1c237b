"""Copy, DuplicatedInput and Reverse: algorithmic tasks of the PCL paper (Nachum et al. 2017, arXiv:1702.08892).

They follow the description of OpenAI Gym's versions, with one departure. Gym lengthens the tapes as the agent improves,
so a return there depends on the environment's past. Here the lengths are short, and drawn from a fixed range.
"""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

LEFT, RIGHT = 0, 1
_SPARE_STEPS = 4


class Copy(gym.Env):
    """Write out the tape's symbols in order.

    The observation is the symbol under the read head, or ``base`` off the tape. The head starts on the first symbol.
    An action is ``(move left or right, whether to write, symbol)``. A correct symbol pays 1, and the last ends the
    episode. A wrong one ends it with -0.5. A step past ``len(tape) + len(answer) + 4`` ends it with -1.

    :param base: The number of different symbols.
    :param lengths: The shortest and the longest answer. A perfect episode returns its answer's length.
    """

    def __init__(self, base: int = 5, lengths: tuple[int, int] = (8, 12)) -> None:
        if base < 2 or not 1 <= lengths[0] <= lengths[1]:
            raise ValueError(f"base must be 2 or more and lengths a range from 1 up, not {base} and {lengths}.")
        self.base, self.lengths = base, lengths
        self.observation_space = spaces.Discrete(base + 1)
        self.action_space = spaces.MultiDiscrete([2, 2, base])

    def _tape_for(self, answer: list[int]) -> list[int]:
        return answer

    def _read(self) -> int:
        return self._tape[self._head] if 0 <= self._head < len(self._tape) else self.base

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        length = self.np_random.integers(*self.lengths, endpoint=True)
        self._answer: list[int] = self.np_random.integers(self.base, size=length).tolist()
        self._tape = self._tape_for(self._answer)
        self._head = self._written = self._time = 0
        return self._read(), {}

    def step(self, action: Any) -> tuple[int, float, bool, bool, dict[str, Any]]:
        move, write, symbol = action
        self._head += 1 if move == RIGHT else -1
        self._time += 1
        reward, ended = 0.0, False
        if self._time > len(self._tape) + len(self._answer) + _SPARE_STEPS:
            reward, ended = -1.0, True  # a penalty and a true end, not a cut: nothing is to be bootstrapped
        elif write and symbol != self._answer[self._written]:
            reward, ended = -0.5, True
        elif write:
            self._written += 1
            reward, ended = 1.0, self._written == len(self._answer)
        return self._read(), reward, ended, False, {}

    def expert_action(self) -> np.ndarray:
        """The next action of a perfect episode. It uses only what the agent has seen."""
        return np.array([RIGHT, 1, self._read()])


class DuplicatedInput(Copy):
    """The tape holds each symbol twice in a row: write it once."""

    def __init__(self, base: int = 5, lengths: tuple[int, int] = (4, 6)) -> None:
        super().__init__(base, lengths)

    def _tape_for(self, answer: list[int]) -> list[int]:
        return [symbol for symbol in answer for _ in range(2)]

    def expert_action(self) -> np.ndarray:
        return np.array([RIGHT, self._head % 2 == 0, self._read()])


class Reverse(Copy):
    """Write the tape's symbols from the last to the first."""

    def __init__(self, base: int = 2, lengths: tuple[int, int] = (2, 4)) -> None:
        super().__init__(base, lengths)

    def _tape_for(self, answer: list[int]) -> list[int]:
        return answer[::-1]

    def expert_action(self) -> np.ndarray:
        # Only the blank tells where the tape ends: walk to it, turn, and write on the way back.
        if self._time <= len(self._tape):
            return np.array([LEFT if self._read() == self.base else RIGHT, 0, 0])
        return np.array([LEFT, 1, self._read()])


# The best mean returns are 10, 5 and 3. Each threshold lies at least three standard errors of 100 episodes below.
gym.register("Copy-v0", f"{__name__}:Copy", reward_threshold=9.5)
gym.register("DuplicatedInput-v0", f"{__name__}:DuplicatedInput", reward_threshold=4.75)
gym.register("Reverse-v0", f"{__name__}:Reverse", reward_threshold=2.75)
