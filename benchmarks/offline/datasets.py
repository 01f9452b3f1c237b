"""The sets of logs: public ones from a folder, and generated ones, which are cached."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from gymnasium.spaces import Box

from benchmarks.offline.scoring import make_env
from sb3_pcl import PCL, Episodes

FIRST_SEED = 100
_COACH: dict[str, Any] = {
    "observation": "state_feature_*",
    "action": "action",
    "reward": "reward",
    "episode": "episode_id",
    "step": "transition_number",
    "time_limit": 500,
}
_RLLIB: dict[str, Any] = {
    "observation": "obs_*",
    "action": "actions",
    "reward": "rewards",
    "episode": "eps_id",
    "next_observation": "new_obs_*",
    "terminated": "dones",
    "time_limit": 200,
}
_RLLIB_PENDULUM = _RLLIB | {"action_space": Box(-1, 1, (1,))}

#: Takes the environment's id and the folder of public logs.
Source = Callable[[str, Path], Episodes]


def trained_online(env_id: str, steps: int, seed: int = FIRST_SEED) -> PCL:
    return PCL("MlpPolicy", make_env(env_id), seed=seed).learn(steps)


def _public(name: str, columns: dict[str, Any]) -> Source:
    return lambda _, data: Episodes.from_table(data / name, **columns)


def _recorded(episodes: int, training_steps: int = 0) -> Source:
    """Sampled from a policy trained for so many steps; with none, uniformly random."""

    def record(env_id: str, _: Path) -> Episodes:
        policy = trained_online(env_id, training_steps) if training_steps else None
        return Episodes.collect(policy, make_env(env_id), episodes, FIRST_SEED)

    return record


def _buffer(training_steps: int) -> Source:
    return lambda env_id, _: Episodes.from_replay_buffer(trained_online(env_id, training_steps).replay_buffer)


@dataclass(frozen=True)
class Dataset:
    title: str
    env_id: str
    #: The return to reach: a number, near an online-trained policy's, or above both the logger's and cloning's.
    goal: float | Literal["online", "imitation"]
    source: Source

    @property
    def name(self) -> str:
        return self.title.lower().replace(" ", "-")

    def load(self, data: Path, cache: Path) -> Episodes:
        path = cache / f"{self.name}.zip"
        if not path.exists():
            cache.mkdir(parents=True, exist_ok=True)
            self.source(self.env_id, data).save(path)
        return Episodes.load(path)


DATASETS = {
    dataset.name: dataset
    for dataset in (
        Dataset("Acrobot", "Acrobot-v1", -95, _public("coach/acrobot_dataset.csv", _COACH)),
        Dataset(
            "Pendulum medium", "Pendulum-v1", "online", _public("rllib/pendulum_medium_sac_50eps.csv", _RLLIB_PENDULUM)
        ),
        Dataset(
            "Pendulum expert", "Pendulum-v1", "online", _public("rllib/pendulum_expert_sac_50eps.csv", _RLLIB_PENDULUM)
        ),
        Dataset("Pendulum random", "Pendulum-v1", "online", _recorded(50)),
        Dataset("CartPole large", "CartPole-v1", 495, _public("rllib/cartpole_large.csv", _RLLIB)),
        Dataset("CartPole random", "CartPole-v1", 495, _recorded(450)),
        Dataset("LunarLander half-trained", "LunarLander-v3", "imitation", _recorded(100, 20_000)),
        Dataset("LunarLander buffer", "LunarLander-v3", "imitation", _buffer(50_000)),
        Dataset("Hopper half-trained", "Hopper-v5", "imitation", _recorded(100, 50_000)),
        Dataset("Hopper buffer", "Hopper-v5", "imitation", _buffer(100_000)),
    )
}
