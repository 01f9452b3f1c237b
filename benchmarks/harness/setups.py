"""Decide how an algorithm will be run on a task: its settings, and the versions of the code involved."""

import hashlib
import importlib.metadata
import importlib.util
import re
import sys
from pathlib import Path
from typing import Any

import gymnasium as gym
import yaml
from stable_baselines3.common.preprocessing import is_image_space

from benchmarks.harness.algorithms import ALGORITHMS, Algorithm
from benchmarks.harness.records import Setup
from benchmarks.harness.tasks import Task

# Raise it when a change to the harness changes what a run measures: stored runs then count as stale.
PROTOCOL_VERSION = "1"

_COMMON_DISTRIBUTIONS = ("stable_baselines3", "rl_zoo3", "torch", "gymnasium", "numpy")
_EXTRA_DISTRIBUTIONS = {"sb3_contrib": ("sb3_contrib",), "sbx": ("sbx-rl", "jax")}
_OUR_ENTRIES = Path(__file__).parents[1] / "peers.yml"
_MUJOCO_V5 = re.compile(r"(Ant|HalfCheetah|Hopper|Humanoid|Swimmer|Walker2d)-v5")


def source_path(module: str) -> Path:
    """A module's file or a package's folder, found without importing it."""
    spec = importlib.util.find_spec(module)
    if spec is None:
        raise ValueError(f"{module} is not installed.")
    return Path(next(iter(spec.submodule_search_locations or [str(spec.origin)])))


def source_hash(module: str) -> str:
    root = source_path(module)
    digest = hashlib.sha256()
    for path in sorted(root.rglob("*.py")) if root.is_dir() else [root]:
        digest.update(path.read_bytes())
    return digest.hexdigest()[:12]


def installed_versions(algorithm: str, task: Task) -> dict[str, str]:
    """Versions of the code that a run depends on. Code that changes without a release is identified by a hash."""
    package = ALGORITHMS[algorithm].package
    versions = {"protocol": PROTOCOL_VERSION, "python": f"{sys.version_info.major}.{sys.version_info.minor}"}
    for name in (*_COMMON_DISTRIBUTIONS, *_EXTRA_DISTRIBUTIONS.get(package, ())):
        versions[name] = importlib.metadata.version(name)
    if ALGORITHMS[algorithm].is_ours:
        versions[f"{package} source"] = source_hash(package)
    if task.module:
        versions[f"{task.module} source"] = source_hash(task.module)
    return versions


def _policy_for(algorithm: Algorithm, task: Task, observation_space: gym.Space) -> str:
    if isinstance(observation_space, gym.spaces.Dict):
        inputs = "MultiInput"
    else:
        # SB3's CnnPolicy refuses small pictures: a peer gets a convolution for them only from its entry.
        inputs = "Cnn" if is_image_space(observation_space) or (algorithm.is_ours and task.needs == "pixels") else "Mlp"
    recurrent = algorithm.class_name == "RecurrentPPO" or (algorithm.is_ours and task.needs == "memory")
    return f"{inputs}LstmPolicy" if recurrent else f"{inputs}Policy"


def make_setup(algorithm: str, arguments: str, task: Task, env: gym.Env, stop_when_solved: bool) -> Setup:
    settings: dict[str, Any] = {"policy": _policy_for(ALGORITHMS[algorithm], task, env.observation_space)}
    tuned, origin = False, ""
    if not ALGORITHMS[algorithm].is_ours:
        # Read as a file: importing rl_zoo3 would patch gymnasium in the caller's process.
        path = source_path("rl_zoo3") / "hyperparams" / f"{ALGORITHMS[algorithm].zoo_name}.yml"
        zoo, ours = yaml.safe_load(path.read_bytes()), yaml.safe_load(_OUR_ENTRIES.read_bytes()).get(algorithm, {})
        older_id = _MUJOCO_V5.sub(r"\1-v4", task.gym_id)
        if task.gym_id in zoo:
            settings, tuned = zoo[task.gym_id], True
        elif older_id in zoo:
            settings, tuned, origin = zoo[older_id], True, f"RL Zoo for {older_id}"
        elif task.env in ours:
            settings, tuned, origin = ours[task.env], True, f"benchmarks/{_OUR_ENTRIES.name}"
        else:
            # The fallback's million steps are a placeholder: DQN would spend a short budget exploring.
            settings = zoo.get("default", {}) | settings | {"n_timesteps": task.budget}
    versions = installed_versions(algorithm, task)
    return Setup(task, algorithm, arguments, settings, tuned, stop_when_solved, versions, origin)
