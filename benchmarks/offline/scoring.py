"""The environments, and the starts on which every policy is judged."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

Act = Callable[[np.ndarray], np.ndarray]
STARTS = range(10_000, 10_020)


def make_env(env_id: str) -> gym.Env:
    env = gym.make(env_id)
    # The public Pendulum logs hold half the torque.
    return gym.wrappers.RescaleAction(env, np.float32(-1), np.float32(1)) if env_id == "Pendulum-v1" else env


def deterministic(model: Any) -> Act:
    return lambda observations: model.predict(observations, deterministic=True)[0]


def score(act: Act, env_id: str) -> float:
    """Mean return over ``STARTS``. The episodes run side by side, so that ``act`` gets batches."""
    envs = [make_env(env_id) for _ in STARTS]
    running = {env: env.reset(seed=start)[0] for env, start in zip(envs, STARTS, strict=True)}
    total = 0.0
    while running:
        for env, action in zip(list(running), act(np.array(list(running.values()), np.float32)), strict=True):
            running[env], reward, terminated, truncated, _ = env.step(action)
            total += float(reward)
            if terminated or truncated:
                del running[env]
                env.close()
    return round(total / len(STARTS), 1)
