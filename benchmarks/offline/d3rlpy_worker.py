"""Trains one d3rlpy algorithm, and saves its policy at each checkpoint.

d3rlpy pins another Gymnasium, so this runs in an environment of its own and must not import sb3_pcl.
"""

import json
import sys
from pathlib import Path
from typing import Any

import d3rlpy
import numpy as np
from d3rlpy import algos, preprocessing
from d3rlpy.algos.utility import build_scalers_with_transition_picker

from benchmarks.offline.clock import Clock

_CHECKPOINTS = (1, 2, 3, 4, 6, 8, 11, 15, 20, 25, 30, 40, 50)


def _config(method: str) -> Any:
    scalers = {"observation_scaler": preprocessing.StandardObservationScaler()}
    if method == "DiscreteCQL":
        # The defaults suit Atari: within the cap, they would copy the target network a few times at most.
        return algos.DiscreteCQLConfig(learning_rate=1e-3, batch_size=128, target_update_interval=100, **scalers)
    scalers["action_scaler"] = preprocessing.MinMaxActionScaler()
    if method == "IQL":  # as in d3rlpy's reproduction of the paper
        scalers["reward_scaler"] = preprocessing.ReturnBasedRewardScaler(multiplier=1000.0)
    return getattr(algos, f"{method}Config")(**scalers)


def train(method: str, seed: int, cap: int, folder: Path) -> None:
    """Read ``logs.npz``. Write ``<updates>.pt`` for each checkpoint, and list them in ``checkpoints.json``."""
    arrays = dict(np.load(folder / "logs.npz"))
    d3rlpy.seed(seed)
    clock = Clock()
    kind = d3rlpy.ActionSpace.DISCRETE if method == "DiscreteCQL" else d3rlpy.ActionSpace.CONTINUOUS
    dataset = d3rlpy.dataset.MDPDataset(**arrays, action_space=kind)
    model = _config(method).create()
    build_scalers_with_transition_picker(model, dataset)
    model.build_with_dataset(dataset)
    checkpoints = []
    for due in [*(seconds for seconds in _CHECKPOINTS if seconds < cap), cap]:
        if clock.seconds >= due:
            continue
        while clock.seconds < due:  # fit() does the same, with logging on top
            model.update(dataset.sample_transition_batch(model.batch_size))
        checkpoints.append((clock.seconds, model.grad_step))
        with clock.paused():
            model.save_policy(str(folder / f"{model.grad_step}.pt"))
    (folder / "checkpoints.json").write_text(json.dumps(checkpoints))


if __name__ == "__main__":
    train(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), Path(sys.argv[4]))
