"""What a step, an update and a prediction cost, each beside its yardstick: ``python -m benchmarks.overheads``."""

import copy
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch as th
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecEnv
from torch import nn

from sb3_pcl import PCL

_ROUNDS = 15
_STEPS, _UPDATES, _CALLS = 400, 32, 300

Work = Callable[[], Any]


def microseconds(*jobs: tuple[Work, int]) -> list[float]:
    """The median CPU time of each job over its count. They take turns, so that other load hits them alike."""
    times = np.zeros((_ROUNDS, len(jobs)))
    for turn, job in np.ndindex(times.shape):
        start = time.process_time()
        jobs[job][0]()
        times[turn, job] = (time.process_time() - start) / jobs[job][1]
    return (np.median(times, axis=0) * 1e6).tolist()


def repeated(work: Work, count: int) -> tuple[Work, int]:
    return lambda: [work() for _ in range(count)], count


class Recorded(VecEnv):
    """Plays back a real environment's answers, so that a step costs next to nothing."""

    def __init__(self, env_id: str, n_envs: int) -> None:
        self._real = real = make_vec_env(env_id, n_envs, seed=0)
        self._first, self._position = real.reset(), 0
        self._answers = [
            real.step(np.array([real.action_space.sample() for _ in range(n_envs)])) for _ in range(_STEPS)
        ]
        super().__init__(n_envs, real.observation_space, real.action_space)

    def reset(self) -> Any:
        return self._first

    def step_async(self, actions: np.ndarray) -> None:
        self._position = (self._position + 1) % _STEPS

    def step_wait(self) -> Any:
        return self._answers[self._position]

    def close(self) -> None:
        self._real.close()

    def get_attr(self, *arguments: Any, **options: Any) -> Any:
        return self._real.get_attr(*arguments, **options)

    set_attr = env_method = env_is_wrapped = get_attr


def collecting(algorithm: Any, env_id: str, n_envs: int, **options: Any) -> tuple[Work, int]:
    env = Recorded(env_id, n_envs)
    model = algorithm("MlpPolicy", env, gradient_steps=0, learning_starts=0, train_freq=16, device="cpu", **options)
    return lambda: model.learn(_STEPS * n_envs, log_interval=None, reset_num_timesteps=False), _STEPS


def bare_update(model: PCL) -> Work:
    """A lagged forward pass, a forward and a backward one, and fused Adam, on a plain copy of the model's layers."""
    tower = copy.deepcopy(model.policy.live.tower)
    blocks = zip(tower.linears, tower.norms, tower.activations, strict=True)
    live = nn.Sequential(*(layer for block in blocks for layer in block), tower.head)
    lagged, optimizer = copy.deepcopy(live).requires_grad_(False), th.optim.Adam(live.parameters(), fused=True)
    inputs = th.randn(model.batch_size, int(model.policy.features_extractor.features_dim))

    def update() -> None:
        optimizer.zero_grad()
        nn.functional.mse_loss(live(inputs), lagged(inputs) + 1).backward()
        optimizer.step()

    return update


def row(work: str, yardstick: str, ours: tuple[Work, int], theirs: tuple[Work, int]) -> None:
    own, other = microseconds(ours, theirs)
    print(f"| {work} | {own:,.0f} | {yardstick} | {other:,.0f} | {own / other:.2f} |", flush=True)


def main() -> None:
    th.set_num_threads(1)
    print("| Work | PCL | Beside | Its cost | Ratio |\n|---|---|---|---|---|")
    for env_id in ("CartPole-v1", "LunarLander-v3"):
        greedy = {"exploration_initial_eps": 0.05, "exploration_final_eps": 0.05}
        one = collecting(PCL, env_id, 1)
        row(f"Collecting a step, {env_id}", "DQN", one, collecting(DQN, env_id, 1, **greedy))
        row("The same, of 16 environments", "One environment", collecting(PCL, env_id, 16), one)
    for env_id in ("CartPole-v1", "Pendulum-v1", "LunarLander-v3"):
        model, peer = PCL("MlpPolicy", env_id, seed=0).learn(2_000), PPO("MlpPolicy", env_id, device="cpu")
        bare, size = repeated(bare_update(model), _UPDATES), model.policy.calibration.recipe.updates_per_round
        for name, updates in (("An update, as `learn` makes it", size), ("An update on its own", 1)):
            calls, _ = repeated(partial(model.train, updates, model.batch_size), _UPDATES // updates)
            row(f"{name}, {env_id}", "The bare network", (calls, _UPDATES), bare)
        observation = model.observation_space.sample()
        for deterministic in (True, False):
            ours, theirs = (
                repeated(partial(each.predict, observation, deterministic=deterministic), _CALLS)
                for each in (model, peer)
            )
            row(f"`predict`, {'deterministic' if deterministic else 'sampled'}, {env_id}", "PPO", ours, theirs)


if __name__ == "__main__":
    main()
