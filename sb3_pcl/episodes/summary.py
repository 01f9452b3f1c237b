"""What a set of episodes holds, for a person to check before learning from it."""

from dataclasses import dataclass

import numpy as np
from gymnasium import spaces

from sb3_pcl.episodes.labels import Category, Labels
from sb3_pcl.episodes.parts import counted
from sb3_pcl.episodes.validation import choices_of

_BINS = 10
_LISTED = 20


@dataclass(frozen=True)
class Spread:
    """The mean, standard deviation and range of some numbers."""

    mean: float
    std: float
    min: float
    max: float

    @classmethod
    def of(cls, values: np.ndarray) -> "Spread":
        return cls(float(values.mean()), float(values.std()), float(values.min()), float(values.max()))

    def __str__(self) -> str:
        return f"mean {self.mean:.6g}, standard deviation {self.std:.4g}, from {self.min:.6g} to {self.max:.6g}"


@dataclass(frozen=True, repr=False)
class Summary:
    """Prints as a few lines. ``dataclasses.asdict`` gives plain data that ``json.dumps`` accepts.

    :param action_counts: For each action column, how many steps took each action, including those never taken.
        For a Box, how many fell in each tenth of its range.
    :param notes: Everything the reader inferred, split or left out.
    """

    episodes: int
    steps: int
    terminated: int
    cut_off: int
    lengths: Spread
    returns: Spread
    observation_space: str
    action_space: str
    action_counts: dict[str, dict[Category, int]]
    notes: tuple[str, ...]

    def __repr__(self) -> str:
        lines = [
            f"{counted(self.episodes, 'episode')}, {counted(self.steps, 'step')}",
            f"Endings: {self.terminated:,} terminated, {self.cut_off:,} cut off",
            f"Lengths: {self.lengths}",
            f"Returns: {self.returns}",
            f"Observations: {self.observation_space}",
            f"Actions: {self.action_space}",
        ]
        for name, counts in self.action_counts.items():
            shares = [f"{action}: {100 * count / self.steps:.3g}%" for action, count in counts.items() if count]
            unused = [str(action) for action, count in counts.items() if not count]
            lines.append(f"  {name}: {_listed(shares)}" + (f"; never taken: {_listed(unused)}" if unused else ""))
        return "\n".join(lines + [f"Note: {note}" for note in self.notes])


def _listed(items: list[str]) -> str:
    return ", ".join(items[:_LISTED]) + (f" and {len(items) - _LISTED:,} more" if len(items) > _LISTED else "")


def count_actions(actions: np.ndarray, space: spaces.Space, labels: Labels) -> dict[str, dict[Category, int]]:
    columns = actions.reshape(len(actions), -1).T
    names = labels.action_columns or [f"action[{at}]" if space.shape else "action" for at in range(len(columns))]
    if isinstance(space, spaces.Box):
        ranges = zip(names, columns, space.low.flat, space.high.flat, strict=True)
        return {name: _count_by_range(column, low, high) for name, column, low, high in ranges}
    counts = {}
    for name, column, start, size in zip(names, columns, *choices_of(space), strict=True):
        choices = labels.categories.get(name, range(start, start + size))
        counts[name] = dict(zip(choices, np.bincount(column - start, minlength=size).tolist(), strict=True))
    return counts


def _count_by_range(column: np.ndarray, low: float, high: float) -> dict[Category, int]:
    span = (low, high) if np.isfinite([low, high]).all() else (column.min(), column.max())
    edges = np.linspace(float(span[0]), float(span[1]), _BINS + 1)
    counts: dict[Category, int] = {}
    for start, stop, count in zip(edges, edges[1:], np.histogram(column, edges)[0].tolist(), strict=False):
        name = f"{start:.4g} to {stop:.4g}"  # in a very narrow range, neighbours print alike and are merged
        counts[name] = counts.get(name, 0) + count
    return counts


def describe_inference(observation_space: bool, action_space: spaces.Space | None, labels: Labels) -> list[str]:
    """Notes on what came from the data. ``action_space`` is None if the user gave it."""
    notes = ["The observation space was inferred from the data."] if observation_space else []
    notes += [
        f"{name!r} is taken as categories: {_listed([str(value) for value in labels.categories[name]])}."
        for name in labels.observation_columns
        if name in labels.categories
    ]
    if isinstance(action_space, spaces.Box):
        notes.append(
            "The actions were inferred to be continuous, within the logged range. Pass action_space to set it."
        )
    elif action_space is not None:
        notes.append(
            "The actions were inferred to be discrete choices. If they are amounts, pass a Box as action_space."
        )
    return notes
