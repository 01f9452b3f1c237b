"""Decide how an algorithm will be run on a task: its settings, and the versions of the code involved."""

import hashlib
import importlib.metadata
import importlib.util
import sys
from pathlib import Path
from typing import Any

import gymnasium as gym
import yaml
from stable_baselines3.common.preprocessing import is_image_space

from benchmarks.harness.algorithms import ALGORITHMS
from benchmarks.harness.records import Setup
from benchmarks.harness.tasks import Task

# Raise it when a change to the harness changes what a run measures: stored runs then count as stale.
PROTOCOL_VERSION = "1"

_COMMON_DISTRIBUTIONS = ("stable_baselines3", "rl_zoo3", "torch", "gymnasium", "numpy")
_EXTRA_DISTRIBUTIONS = {"sb3_contrib": ("sb3_contrib",), "sbx": ("sbx-rl", "jax")}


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


def _policy_for(observation_space: gym.Space) -> str:
    if isinstance(observation_space, gym.spaces.Dict):
        return "MultiInputPolicy"
    return "CnnPolicy" if is_image_space(observation_space) else "MlpPolicy"


def make_setup(algorithm: str, arguments: str, task: Task, env: gym.Env, stop_when_solved: bool) -> Setup:
    settings: dict[str, Any] = {"policy": _policy_for(env.observation_space)}
    tuned = False
    if not ALGORITHMS[algorithm].is_ours:
        # Read as a file: importing rl_zoo3 would patch gymnasium in the caller's process.
        path = source_path("rl_zoo3") / "hyperparams" / f"{ALGORITHMS[algorithm].class_name.lower()}.yml"
        entries = yaml.safe_load(path.read_bytes())
        tuned = task.gym_id in entries
        # The fallback's million steps are a placeholder: DQN would spend a short budget exploring.
        fallback = entries.get("default", {}) | settings | {"n_timesteps": task.budget}
        settings = entries[task.gym_id] if tuned else fallback
    return Setup(task, algorithm, arguments, settings, tuned, stop_when_solved, installed_versions(algorithm, task))
