"""Hands logs to d3rlpy as arrays, and scores its checkpoints here, in the same environments as everyone else."""

import json
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch as th
from gymnasium.spaces import Discrete

from benchmarks.offline.scoring import score
from benchmarks.offline.store import Result
from sb3_pcl import Episodes

PEERS = ("DiscreteCQL", "IQL", "TD3PlusBC", "CQL")
#: CQL makes only a few hundred updates within the cap, so it runs on one set.
_CQL_DATASET = "pendulum-expert"


def suited_to(name: str, logs: Episodes) -> list[str]:
    if isinstance(logs.action_space, Discrete):
        return ["DiscreteCQL"]
    return ["IQL", "TD3PlusBC", "CQL"] if name == _CQL_DATASET else ["IQL", "TD3PlusBC"]


def _arrays(logs: Episodes) -> dict[str, Any]:
    """d3rlpy's layout: only an episode that was cut off has a row for its final state, with an unused action."""
    ends, last_rows = logs.lengths.cumsum(), (logs.lengths + 1).cumsum() - 1
    rows = np.arange(last_rows[-1] + 1)
    arrays = {
        "observations": np.asarray(logs.observations, np.float32),
        "actions": np.insert(logs.actions, ends, logs.actions[ends - 1], axis=0),
        "rewards": np.insert(logs.rewards, ends, 0),
        "terminals": np.isin(rows, last_rows[logs.terminated] - 1),
        "timeouts": np.isin(rows, last_rows[~logs.terminated]),
    }
    return {name: np.delete(array, last_rows[logs.terminated], axis=0) for name, array in arrays.items()}


def _score_saved(path: Path, env_id: str) -> float:
    policy = th.jit.load(path)
    return score(lambda observations: policy(th.as_tensor(observations)).detach().numpy(), env_id)


def run(python: Path, method: str, logs: Episodes, env_id: str, seed: int, cap: int) -> Result:
    """``curve`` holds the CPU seconds, updates and return of each checkpoint."""
    with tempfile.TemporaryDirectory() as folder:
        np.savez(Path(folder, "logs.npz"), **_arrays(logs))
        command = [str(python), "-m", "benchmarks.offline.d3rlpy_worker", method, str(seed), str(cap), folder]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        checkpoints = json.loads(Path(folder, "checkpoints.json").read_text())
        curve = [[*point, _score_saved(Path(folder, f"{point[1]}.pt"), env_id)] for point in checkpoints]
    return {"cap": cap, "curve": curve}
