"""What every reader shares: arrays that may come in parts, one for each key of a Dict space, and notes."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

Observations = np.ndarray | Mapping[str, np.ndarray]
Fields = dict[str, Any]
"""Keyword arguments of ``Episodes``. A reader returns these, and keeps no reference to their arrays."""


class Caution(str):
    """A note that is also raised as a warning, because the user is unlikely to expect what it says."""


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def parts_of(observations: Observations) -> list[np.ndarray]:
    return list(observations.values()) if isinstance(observations, Mapping) else [observations]


def map_parts(function: Callable[..., np.ndarray], first: Any, *others: Any) -> Any:
    """Call ``function`` on arrays, or on the matching entries of mappings."""
    if isinstance(first, Mapping):
        return {key: function(part, *(other[key] for other in others)) for key, part in first.items()}
    return function(first, *others)


def keyed(observations: Any) -> Any:
    """Key the parts of a Tuple space's observation by position, as ``tuple_as_dict`` keys the space."""
    if isinstance(observations, Mapping):
        return observations
    return {str(position): part for position, part in enumerate(observations)}


def join(pieces: Sequence[Any], combine: Callable[..., np.ndarray] = np.concatenate) -> Any:
    """Concatenate or stack arrays, or mappings of arrays."""
    return map_parts(lambda *arrays: combine(arrays), *pieces)


def in_any_feature(test: np.ndarray) -> np.ndarray:
    """Reduce ``(rows, ...)`` to ``(rows,)``."""
    return np.asarray(test.any(axis=tuple(range(1, test.ndim))))


def width_of(space: spaces.Space) -> int:
    """How many numbers a member holds."""
    if isinstance(space, spaces.Dict):
        return sum(width_of(part) for part in space.values())
    return int(np.prod(space.shape or ()))


def unflatten(rows: np.ndarray, space: spaces.Space) -> Any:
    """Give ``(..., width)`` the shape of the space's members. A Dict's parts take the columns in turn."""
    if isinstance(space, spaces.Dict):
        edges = np.cumsum([width_of(part) for part in space.values()])[:-1]
        blocks = np.split(rows, edges, axis=-1)
        return {key: unflatten(block, part) for (key, part), block in zip(space.items(), blocks, strict=True)}
    return rows.reshape(rows.shape[:-1] + (space.shape or ()))
