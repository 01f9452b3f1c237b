"""Trajectories as plain arrays: whole, in batches, and in a file."""

from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from sb3_pcl.observations import ObservationLayout
from sb3_pcl.storage import PathOrFile, load_archive, save_archive, space_from_json, space_to_json

BUFFER_FORMAT_VERSION = 2
_KIND = "replay buffer"
# SB3 and RL Zoo name a buffer's file *.pkl, and look for it under that name.
_SUFFIX = ".pkl"


class Trajectories(NamedTuple):
    """Episodes laid end to end. One of T steps has T + 1 observations."""

    observations: np.ndarray | dict[str, np.ndarray]  # (steps + episodes, ...)
    actions: np.ndarray  # (steps, action dimensions), in the network's units
    rewards: np.ndarray  # (steps,)
    lengths: np.ndarray  # (episodes,)
    terminated: np.ndarray  # (episodes,); False means that the last observation still has a value
    kept: int = 0  # how many of the first episodes are safe from eviction
    illegal: np.ndarray | None = None  # (steps, bytes) packed masks


class Batch(NamedTuple):
    """N steps, in runs of consecutive ones. The fields are arrays in the buffer, and tensors once they leave it."""

    observations: list[Any]  # parts; rows 0..N-1 are the steps' own, later rows only end a path
    actions: Any  # (N, action dimensions)
    rewards: Any  # (N,)
    successors: Any  # (N,) the row of each step's next observation
    alive: Any  # (N,) 0 where the step terminated its episode, else 1
    linked: Any  # (N,) 1 where the next row is the next step of the same episode, else 0
    weights: Any  # (N,) importance weights
    under_way: Any  # (N,) 0 for an episode's first step, else 1
    legal: Any = None  # (rows, choices) masks. A final observation has none of its own, and takes its step's
    logged: int = 0  # how many of the first steps come from kept episodes

    @property
    def step_masks(self) -> Any:
        """The masks of the steps' own rows, if there are any."""
        return None if self.legal is None else self.legal[: len(self.rewards)]


def observation_rows(lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where each step's observation is, and where each episode's final one is."""
    episodes = np.arange(len(lengths))
    return np.arange(lengths.sum()) + np.repeat(episodes, lengths), np.cumsum(lengths) + episodes


def save_trajectories(
    target: PathOrFile, trajectories: Trajectories, observation_space: spaces.Space, action_space: spaces.Space
) -> None:
    arrays = {name: value for name, value in trajectories._asdict().items() if value is not None}
    for number, part in enumerate(ObservationLayout(observation_space).split(arrays.pop("observations"))):
        arrays[f"observations.{number}"] = part
    header = {"observation_space": space_to_json(observation_space), "action_space": space_to_json(action_space)}
    header["kept"] = arrays.pop("kept")
    save_archive(target, _SUFFIX, _KIND, BUFFER_FORMAT_VERSION, header, arrays)


def load_trajectories(source: PathOrFile) -> tuple[Trajectories, spaces.Space, spaces.Space]:
    """Read a saved buffer: its trajectories, observation space and action space."""
    header, arrays = load_archive(source, _SUFFIX, _KIND, BUFFER_FORMAT_VERSION)
    observation_space = space_from_json(header["observation_space"])
    layout = ObservationLayout(observation_space)
    observations = layout.join([arrays.pop(f"observations.{number}") for number in range(len(layout.spaces))])
    return (
        Trajectories(observations, **arrays, kept=header["kept"]),
        observation_space,
        space_from_json(header["action_space"]),
    )
