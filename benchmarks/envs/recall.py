"""Remember a cue over a delay."""

from typing import Any

import gymnasium as gym
from gymnasium import spaces


class Recall(gym.Env):
    """Shows a cue, then ``delay`` blanks, then "go". Answering "go" with the cue pays 1, and anything else -1.

    The observations are ``0 .. n_cues - 1`` for the cues, ``n_cues`` for a blank and ``n_cues + 1`` for "go".
    Earlier actions do nothing, so that an agent cannot keep the cue anywhere but in its own memory.
    """

    def __init__(self, delay: int = 20, n_cues: int = 4) -> None:
        if delay < 0 or n_cues < 2:
            raise ValueError(f"delay must be 0 or more and n_cues 2 or more, not {delay} and {n_cues}.")
        self.delay, self.n_cues = delay, n_cues
        self.observation_space = spaces.Discrete(n_cues + 2)
        self.action_space = spaces.Discrete(n_cues)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        self._cue, self._time = int(self.np_random.integers(self.n_cues)), 0
        return self._cue, {}

    def step(self, action: Any) -> tuple[int, float, bool, bool, dict[str, Any]]:
        blank, go = self.n_cues, self.n_cues + 1
        self._time += 1
        if self._time > self.delay + 1:
            return blank, 1.0 if action == self._cue else -1.0, True, False, {}
        return blank if self._time <= self.delay else go, 0.0, False, False, {}

    def expert_action(self) -> int:
        return self._cue


gym.register("Recall-v0", f"{__name__}:Recall", reward_threshold=0.95)
