"""MinAtar's Breakout (Young and Tian 2019, arXiv:1903.03176), with the minimal action set and sticky actions."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Breakout(gym.Env):
    def __init__(self) -> None:
        from minatar import Environment  # slow to import, and no other task needs it

        self._game = Environment("breakout")
        self._actions = self._game.minimal_action_set()
        self.observation_space = spaces.Box(0, 1, self._game.state_shape(), np.bool_)
        self.action_space = spaces.Discrete(len(self._actions))

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._game.seed(seed)
        self._game.reset()
        self._game.last_action = 0  # MinAtar would let an action stick from the episode before
        return self._game.state(), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        reward, terminated = self._game.act(self._actions[action])
        return self._game.state(), float(reward), terminated, False, {}


# The game has no end of its own while the ball stays in play.
gym.register("MinAtarBreakout-v0", f"{__name__}:Breakout", max_episode_steps=1_000)
