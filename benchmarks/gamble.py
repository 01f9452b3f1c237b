"""A choice between a sure gain and a lottery, which shows whether a learner is fooled by luck."""

from typing import Any

import gymnasium as gym
from gymnasium import spaces

SURE, GAMBLE = 0, 1
START, WON, LOST, SAFE = range(4)


class Gamble(gym.Env):
    """Choose at the start, see the outcome as a state, and collect it one step later.

    The sure gain is 1. The gamble pays ``prize`` with probability ``chance``, and otherwise nothing.
    """

    observation_space = spaces.Discrete(4)
    action_space = spaces.Discrete(2)

    def __init__(self, prize: float, chance: float) -> None:
        self.chance, self.payouts = chance, {WON: prize, LOST: 0.0, SAFE: 1.0}

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[int, dict]:
        super().reset(seed=seed)
        self.state = START
        return self.state, {}

    def step(self, action: Any) -> tuple[int, float, bool, bool, dict]:
        if self.state != START:
            return self.state, self.payouts[self.state], True, False, {}
        self.state = SAFE if action == SURE else WON if self.np_random.random() < self.chance else LOST
        return self.state, 0.0, False, False, {}
