"""A quicker VecEnv for the common case of one plain environment."""

import copy
from typing import Any

from stable_baselines3.common.vec_env import DummyVecEnv


class SingleEnv(DummyVecEnv):
    """DummyVecEnv for one environment with array observations, without the deep copies that cost more than a step.

    It also copies an episode's final observation before the reset, which may overwrite it.
    """

    def step_wait(self) -> Any:
        env, stored = self.envs[0], self.buf_obs[None]  # type: ignore[index]
        observation, self.buf_rews[0], terminated, truncated, info = env.step(self.actions[0])
        info = copy.deepcopy(info) if info else {}
        info["TimeLimit.truncated"] = truncated and not terminated
        self.buf_dones[0], self.buf_infos[0] = terminated or truncated, info
        if terminated or truncated:
            info["terminal_observation"] = copy.copy(observation)
            observation, self.reset_infos[0] = env.reset()
        stored[0] = observation
        return stored.copy(), self.buf_rews.copy(), self.buf_dones.copy(), [info]
