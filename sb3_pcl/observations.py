"""Any observation as a list of plain arrays, its *parts*: one for a simple space, several for Dict and Tuple."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space, maybe_transpose

_SIMPLE_SPACES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)


def tuple_as_dict(space: spaces.Space) -> spaces.Space:
    """A Tuple space as a Dict with keys "0", "1", ...; any other space unchanged."""
    if isinstance(space, spaces.Tuple):
        return spaces.Dict([(str(position), part) for position, part in enumerate(space)])
    return space


def require_finite(values: np.ndarray, what: str) -> None:
    """Raise a ValueError that names ``what`` if a value is NaN or infinite."""
    if values.dtype.kind == "f" and np.count_nonzero(np.isfinite(values)) < values.size:
        raise ValueError(f"{what} is NaN or infinite: {values[~np.isfinite(values)][0]}.")


def category_bounds(space: spaces.Space) -> tuple[np.ndarray, np.ndarray] | None:
    """The first category and the one past the last, for Discrete and MultiDiscrete; otherwise None."""
    if not isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        return None
    start = np.asarray(space.start, np.int64)
    return start, start + np.asarray(space.n if isinstance(space, spaces.Discrete) else space.nvec, np.int64)


class ObservationLayout:
    """Splits observations of one space into parts, and joins them again. Tuples join as dicts."""

    def __init__(self, space: spaces.Space) -> None:
        self.space = tuple_as_dict(space)
        self.keys = list(self.space.keys()) if isinstance(self.space, spaces.Dict) else None
        self.spaces: list[Any] = list(self.space.values()) if isinstance(self.space, spaces.Dict) else [space]
        if not all(isinstance(part, _SIMPLE_SPACES) for part in self.spaces):
            raise ValueError(
                "Observations must be Box, Discrete, MultiDiscrete or MultiBinary, or a Dict or Tuple of those "
                f"without nesting, not {space}. gymnasium.wrappers.FlattenObservation flattens nested spaces."
            )
        self._traits = [(is_image_space(part), category_bounds(part)) for part in self.spaces]

    def split(self, observation: Any) -> list[Any]:
        if self.keys is None:
            return [observation]
        if isinstance(observation, Mapping) and all(key in observation for key in self.keys):
            return [observation[key] for key in self.keys]
        if isinstance(observation, tuple | list) and len(observation) == len(self.keys):
            return list(observation)
        raise ValueError(f"The observation must have the parts {self.keys} of {self.space}.")

    def join(self, parts: list[Any]) -> Any:
        return parts[0] if self.keys is None else dict(zip(self.keys, parts, strict=True))

    def as_batch(self, observation: Any) -> tuple[list[np.ndarray], bool]:
        """Check what a user passed, and return its parts with a batch axis, and whether it already had one."""
        if isinstance(observation, tuple) and len(observation) == 2 and isinstance(observation[1], dict):
            raise ValueError(
                "You have passed a tuple to the predict() function: this looks like `(obs, info)` from Gymnasium's "
                "`env.reset()`. Pass `obs` alone."
            )
        parts, batched = [], False
        for value, space, (is_image, bounds) in zip(self.split(observation), self.spaces, self._traits, strict=True):
            part = np.array(value)  # a copy: torch refuses read-only and reversed arrays
            if is_image:
                part = maybe_transpose(part, space)
            if part.shape == space.shape:
                part = part[None]
            elif part.shape[1:] == space.shape:
                batched = True
            else:
                raise ValueError(f"Unexpected observation shape {part.shape}: expected {space.shape} or a batch of it.")
            require_finite(part, "The observation")
            if bounds is not None and np.count_nonzero((part < bounds[0]) | (part >= bounds[1])):
                raise ValueError(f"The observation {value} is outside its space, {space}.")
            parts.append(part)
        return parts, batched
