"""Evaluate a model while it trains, without changing the training or its clocks."""

import random
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch as th
from sb3_contrib.common.maskable.evaluation import evaluate_policy as evaluate_with_masks
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecEnv, sync_envs_normalization

from benchmarks.harness.records import Evaluation, first_solved
from benchmarks.harness.tasks import Task


@contextmanager
def _leaving_no_trace(policy: th.nn.Module) -> Iterator[None]:
    """Restore the global random generators, and the train or eval mode that ``predict`` switches."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    modes = [(module, module.training) for module in policy.modules()]
    with th.random.fork_rng(devices=[]):
        yield
    random.setstate(python_state)
    np.random.set_state(numpy_state)
    for module, training in modes:
        module.training = training


class CurveRecorder(BaseCallback):
    """Record the learning curve, and end the run at its budget. The clocks start when this is constructed."""

    def __init__(self, task: Task, eval_env: VecEnv, seed: int, stop_when_solved: bool, masked: bool = False) -> None:
        super().__init__()
        self.task, self.eval_env, self.seed, self.stop_when_solved = task, eval_env, seed, stop_when_solved
        self._evaluate: Callable[..., Any] = evaluate_with_masks if masked else evaluate_policy
        self.curve: list[Evaluation] = []
        self._next_evaluation = min(task.eval_every, task.budget)
        self._cpu_origin, self._wall_origin = time.process_time(), time.perf_counter()

    def update_locals(self, locals_: dict[str, Any]) -> None:
        """Skip SB3's copy of the collector's variables at every step."""

    def _on_step(self) -> bool:
        if self.num_timesteps < self._next_evaluation:
            return True
        cpu_seconds, wall_seconds = time.process_time() - self._cpu_origin, time.perf_counter() - self._wall_origin
        point = Evaluation(self.num_timesteps, round(cpu_seconds, 3), round(wall_seconds, 3), self._mean_return())
        self.curve.append(point)
        task = self.task
        self._next_evaluation = min((point.steps // task.eval_every + 1) * task.eval_every, task.budget)
        stop = point.steps >= task.budget or (self.stop_when_solved and first_solved(self.curve, task.threshold))
        self._cpu_origin, self._wall_origin = time.process_time() - cpu_seconds, time.perf_counter() - wall_seconds
        return not stop

    def _mean_return(self) -> float:
        with _leaving_no_trace(self.model.policy):
            if self.model.get_vec_normalize_env() is not None:
                sync_envs_normalization(self.training_env, self.eval_env)
            # Fresh starts at each evaluation, apart from training's, and the same for every algorithm.
            self.eval_env.seed(int(np.random.default_rng([self.seed, len(self.curve)]).integers(2**30, 2**31)))
            returns, _ = self._evaluate(
                self.model, self.eval_env, self.task.eval_episodes, deterministic=True, return_episode_rewards=True
            )
        mean_return = float(np.mean(returns))
        if not np.isfinite(mean_return):
            raise ValueError(f"The evaluation at step {self.num_timesteps} returned {mean_return}.")
        return float(f"{mean_return:.6g}")
