"""CartPole without velocities.

RL Zoo registers the same id when it is imported, and the later registration wins. So this environment behaves exactly
as the zoo's: the velocities stay in the observation, as zeros.
"""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.classic_control.cartpole import CartPoleEnv

_POSITIONS = np.array([1, 0, 1, 0], np.float32)


class CartPoleNoVel(CartPoleEnv):
    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict[str, Any]]:
        observation, info = super().reset(seed=seed, options=options)
        return observation * _POSITIONS, info

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = super().step(action)
        return observation * _POSITIONS, reward, terminated, truncated, info


gym.registry.pop("CartPoleNoVel-v1", None)  # or Gymnasium warns about replacing the zoo's
gym.register("CartPoleNoVel-v1", f"{__name__}:CartPoleNoVel", reward_threshold=475.0, max_episode_steps=500)
