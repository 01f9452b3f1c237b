"""The runs that need only this environment: PCL and behaviour cloning."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np
import torch as th
from gymnasium.spaces import Discrete
from torch import nn

from benchmarks.offline.clock import Clock
from benchmarks.offline.datasets import trained_online
from benchmarks.offline.scoring import Act, deterministic, score
from benchmarks.offline.store import Result
from sb3_pcl import PCL, Episodes

_Input = TypeVar("_Input")
_ONLINE_STEPS = 20_000
_CLONING_UPDATES, _CLONING_BATCH, _CLONING_WIDTH, _CLONING_RATE = 3000, 256, 128, 3e-3


def logger(logs: Episodes) -> Result:
    return {"episodes": len(logs), "steps": logs.n_steps, "return": round(float(logs.returns.mean()), 1)}


def measure(learner: Callable[[_Input, int], Act], source: _Input, seed: int, env_id: str) -> Result:
    clock = Clock()
    act = learner(source, seed)
    return {"cpu_seconds": clock.seconds, "return": score(act, env_id)}


def pcl(logs: Episodes, seed: int) -> Act:
    return deterministic(PCL.from_episodes("MlpPolicy", logs, seed=seed).learn_offline())


def online(env_id: str, seed: int) -> Act:
    return deterministic(trained_online(env_id, _ONLINE_STEPS, seed))


def _acted_in(logs: Episodes) -> np.ndarray:
    """The observation of each step: all but each episode's last."""
    return np.delete(np.asarray(logs.observations, np.float32), (logs.lengths + 1).cumsum() - 1, axis=0)


def cloning(logs: Episodes, seed: int) -> Act:
    """Cross-entropy for discrete actions, and squared error for those in [-1, 1]."""
    th.manual_seed(seed)
    states, actions, space = th.tensor(_acted_in(logs)), th.tensor(logs.actions), logs.action_space
    mean, spread = states.mean(0), states.std(0) + 1e-3
    discrete = isinstance(space, Discrete)
    network = nn.Sequential(
        nn.Linear(states.shape[1], _CLONING_WIDTH),
        nn.ReLU(),
        nn.Linear(_CLONING_WIDTH, _CLONING_WIDTH),
        nn.ReLU(),
        nn.Linear(_CLONING_WIDTH, int(space.n) if isinstance(space, Discrete) else actions.shape[1]),
        nn.Identity() if discrete else nn.Tanh(),
    )
    loss = nn.CrossEntropyLoss() if discrete else nn.MSELoss()
    optimizer = th.optim.Adam(network.parameters(), _CLONING_RATE, fused=True)
    schedule = th.optim.lr_scheduler.LinearLR(optimizer, 1, 0, _CLONING_UPDATES)
    for rows in th.randint(len(states), (_CLONING_UPDATES, _CLONING_BATCH)):
        optimizer.zero_grad()
        loss(network((states[rows] - mean) / spread), actions[rows]).backward()
        optimizer.step()
        schedule.step()

    def act(observations: np.ndarray) -> np.ndarray:
        output = network((th.as_tensor(observations) - mean) / spread).detach()
        return (output.argmax(1) if discrete else output).numpy()

    return act
