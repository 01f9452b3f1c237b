"""Environments, and what it means to solve them."""

import importlib
import math
from dataclasses import dataclass, replace
from typing import Any, Literal

import gymnasium as gym


@dataclass(frozen=True)
class Task:
    """An environment and the rules of the race on it."""

    env: str  # a Gymnasium id, or "module:id"
    threshold: float | None  # without one there are curves, but no time to solve
    eval_every: int = 5_000
    budget: int = 100_000
    eval_episodes: int = 10
    needs: Literal["masks", "memory", "pixels"] | None = None
    source: str = ""  # the module that registers an id of ours

    def __post_init__(self) -> None:
        if self.threshold is not None and not math.isfinite(self.threshold):
            raise ValueError(f"The threshold must be a finite number, not {self.threshold}.")

    @property
    def module(self) -> str:
        """The module that registers the environment, or an empty string."""
        return self.source or self.env.rpartition(":")[0]

    @property
    def gym_id(self) -> str:
        return self.env.rpartition(":")[2]

    def make_env(self) -> gym.Env:
        if self.module:
            importlib.import_module(self.module)
        return gym.make(gym.spec(self.gym_id))


STANDARD_TASKS = {
    task.env: task
    for task in (
        Task("CartPole-v1", 475.0, eval_every=1_000),
        Task("Acrobot-v1", -100.0, eval_every=2_000),
        Task("Pendulum-v1", -200.0, eval_every=500),
        Task("LunarLander-v3", 200.0, budget=300_000),
        Task("MountainCar-v0", -110.0, budget=150_000),
        # The best policy wins about 74% of its games: 10 of them cannot tell it from one that wins 60%.
        Task("FrozenLake-v1", 0.7, budget=50_000, eval_episodes=100),
    )
}

TASKS = STANDARD_TASKS | {
    task.env: task
    for task in (
        Task("LunarLanderContinuous-v3", 200.0, budget=300_000),
        Task("Hopper-v5", 3_000.0, eval_every=10_000, budget=200_000, eval_episodes=5),
        Task("HalfCheetah-v5", None, eval_every=10_000, eval_episodes=5),
        Task("Walker2d-v5", None, eval_every=10_000, eval_episodes=5),
        # Threshold, steps between evaluations, budget, episodes.
        Task("MaskedTaxi-v0", None, 5_000, 200_000, 50, "masks", "benchmarks.envs.taxi"),
        Task("CartPoleNoVel-v1", 475.0, 2_000, 100_000, 10, "memory", "benchmarks.envs.cartpole"),
        Task("Recall-v0", 0.95, 2_000, 200_000, 20, "memory", "benchmarks.envs.recall"),
        Task("Copy-v0", 9.5, 1_000, 100_000, 100, "memory", "benchmarks.envs.tapes"),
        Task("DuplicatedInput-v0", 4.75, 2_000, 200_000, 100, "memory", "benchmarks.envs.tapes"),
        Task("Reverse-v0", 2.75, 2_000, 200_000, 100, "memory", "benchmarks.envs.tapes"),
        Task("MinAtarBreakout-v0", None, 10_000, 200_000, 30, "pixels", "benchmarks.envs.breakout"),
    )
}


def load_task(env_id: str, **overrides: Any) -> tuple[Task, gym.Env]:
    """Return the task with every override that is not None applied, and a closed instance of its environment."""
    task = TASKS.get(env_id) or Task(env_id, None)
    try:
        env = task.make_env()
    except Exception as error:  # the user's module can raise anything
        raise ValueError(f"Cannot make the environment {env_id!r}: {error}") from error
    env.close()
    if env_id not in TASKS:
        threshold = env.spec.reward_threshold if env.spec else None
        masked = env.has_wrapper_attr("action_masks")
        task = Task(env_id, None if threshold is None else float(threshold), needs="masks" if masked else None)
    return replace(task, **{name: value for name, value in overrides.items() if value is not None}), env
