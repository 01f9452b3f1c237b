"""Run Stable-Baselines3's own generic tests with PCL in the place of DQN, SAC and TD3.

The tests come from the source distribution of the installed version, unpacked in a temporary folder. This file is
both the command and the pytest plugin that it loads. Further arguments go to pytest.
"""

import inspect
import os
import subprocess
import sys
import tarfile
import tempfile
from fnmatch import fnmatch
from functools import partialmethod
from pathlib import Path
from typing import Any

import pytest
import stable_baselines3

FILES = (
    *("callbacks", "cnn", "custom_policy", "deterministic", "dict_env", "identity", "logger", "predict", "run"),
    *("save_load", "spaces", "tensorboard", "train_eval_mode", "vec_normalize"),
)
ROLES = ("DQN", "SAC", "TD3")
FOREIGN_ARGUMENTS = ("target_update_interval", "tau", "use_sde", "sde_sample_freq", "use_sde_at_warmup")
# Generic tests that name an algorithm in their body instead of their parameters.
ALSO = {
    "test_callbacks_can_cancel_runs",
    "test_checkpoint_additional_info",
    "test_eval_callback_logs_are_written_with_the_correct_timestep",
    "test_train_freq",
    "test_train_freq_fail",
    "test_no_resource_warning",
}
# Test names, or ids with * for any text; docs/sb3.md gives the reason for each.
EXCLUDED = (
    "test_features_extractor_target_net",
    "test_save_load_q_net",
    "test_save_load_policy[*-SAC]",
    "test_save_load_policy[*-TD3]",
    "test_offpolicy_collect_rollout_batch_norm",
    "test_predict_with_dropout_batch_norm",
    "test_save_load_replay_buffer",
    "test_warn_buffer[True-*]",
    "test_action_spaces[Pendulum-v1-DQN]",
    "test_action_spaces[env2-DQN]",
    "test_action_spaces[CartPole-v1-SAC]",
    "test_action_spaces[CartPole-v1-TD3]",
)


def stand_in(role: str) -> type:
    """The tests pick environments by class, so each role needs a class of its own."""
    from sb3_pcl import PCL

    def adapted(self: PCL, *args: Any, **kwargs: Any) -> None:
        kwargs = {name: value for name, value in kwargs.items() if name not in FOREIGN_ARGUMENTS}
        policy_kwargs = kwargs["policy_kwargs"] = dict(kwargs.get("policy_kwargs") or {})
        policy_kwargs.pop("n_critics", None)
        if isinstance(arch := policy_kwargs.get("net_arch"), dict):
            policy_kwargs["net_arch"] = {"vf" if key == "qf" else key: widths for key, widths in arch.items()}
        PCL.__init__(self, *args, **kwargs)

    adapted.__signature__ = inspect.signature(PCL.__init__)  # type: ignore[attr-defined]
    return type(role, (PCL,), {"__init__": adapted, "learn": partialmethod(PCL.learn, tb_log_name=role)})


def pytest_configure() -> None:
    for role in ROLES:
        setattr(stable_baselines3, role, stand_in(role))


def pytest_collection_modifyitems(items: list[Any]) -> None:
    stand_ins = [getattr(stable_baselines3, role) for role in ROLES]

    def uses_pcl(item: pytest.Function) -> bool:
        values = item.callspec.params.values() if hasattr(item, "callspec") else ()
        named = any(value is each for value in values for each in stand_ins)
        return named or item.originalname in ALSO or any(f"[{role.lower()}]" in item.name for role in ROLES)

    def is_excluded(item: pytest.Function) -> bool:
        return any(item.originalname == each or fnmatch(item.name, each.replace("[", "[[]")) for each in EXCLUDED)

    items[:] = [item for item in items if uses_pcl(item) and not is_excluded(item)]


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        release = f"stable-baselines3=={stable_baselines3.__version__}"
        download = ["download", "--quiet", "--no-deps", "--no-binary", "stable-baselines3", "--dest", folder, release]
        subprocess.run([sys.executable, "-m", "pip", *download], check=True)
        with tarfile.open(next(Path(folder).glob("*.tar.gz"))) as archive:
            archive.extractall(folder, filter="data")
        tests = next(Path(folder).glob("*/tests")).rename(Path(folder, "tests"))  # away from the unpacked library
        command = [sys.executable, "-m", "pytest", "-p", Path(__file__).stem, *sys.argv[1:]]
        environment = os.environ | {"PYTHONPATH": str(Path(__file__).resolve().parent), "OMP_NUM_THREADS": "1"}
        files = [str(tests / f"test_{name}.py") for name in FILES]
        return subprocess.run([*command, *files], cwd=folder, env=environment).returncode


if __name__ == "__main__":
    sys.exit(main())
