"""Reads Minari datasets."""

import os
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_pcl.episodes.parts import Fields, join, keyed
from sb3_pcl.episodes.validation import check_rows, shaped, supported_space


def from_minari(source: Any, *, download: bool = False) -> Fields:
    """Read a Minari dataset. Its environment need not be installed.

    :param source: A dataset's id, its folder, the ``data`` folder inside that, or a ``MinariDataset``.
    :param download: Let Minari fetch an id that is not on this machine.
    """
    try:
        dataset = _open(source, download)
    except ImportError as error:
        raise ImportError(f"Reading Minari datasets needs `pip install 'minari[hdf5]'` ({error}).") from error
    observation_space = supported_space(dataset.observation_space, "observation")
    action_space = supported_space(dataset.action_space, "action")
    is_tuple = isinstance(dataset.observation_space, spaces.Tuple)

    observations, actions, rewards, terminated = [], [], [], []
    for episode in dataset.iterate_episodes():
        name, steps = f"{dataset.id}, episode {episode.id}", len(episode.rewards)
        states = keyed(episode.observations) if is_tuple else episode.observations
        states = shaped(states, observation_space, f"{name}, observations")
        check_rows(states, steps + 1, f"{name}, observations", "one more than its rewards")
        check_rows(episode.actions, steps, f"{name}, actions", "one for each reward")
        early = np.flatnonzero(episode.terminations[:-1])
        if len(early):
            raise ValueError(
                f"{name} goes on after terminating at step {early[0]}. "
                "Decide which flags are endings, and pass the arrays to Episodes.from_arrays."
            )
        if steps:
            observations.append(states)
            actions.append(episode.actions)
            rewards.append(episode.rewards)
            terminated.append(episode.terminations[-1])
    if not rewards:
        raise ValueError(f"{dataset.id} holds no steps.")
    empty = dataset.total_episodes - len(rewards)
    return {
        "observations": join(observations),
        "actions": join(actions),
        "rewards": join(rewards),
        "lengths": np.array([len(episode) for episode in rewards]),
        "terminated": np.array(terminated),
        "observation_space": observation_space,
        "action_space": action_space,
        "notes": [f"Left out episodes with no steps: {empty:,}."] if empty else [],
    }


def _open(source: Any, download: bool) -> Any:
    import minari

    if isinstance(source, minari.MinariDataset):
        return source
    path = Path(source).expanduser()
    for folder in (path / "data", path):
        if (folder / "metadata.json").is_file():
            return minari.MinariDataset(folder)
    if isinstance(source, os.PathLike) or path.is_absolute():
        raise FileNotFoundError(f"{source} is not a Minari dataset's folder: it holds no data/metadata.json.")
    return minari.load_dataset(source, download=download)
