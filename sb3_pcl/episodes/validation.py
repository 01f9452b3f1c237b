"""Every rule that the arrays of an ``Episodes`` must meet."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_pcl.episodes.parts import counted, in_any_feature, keyed, parts_of, width_of
from sb3_pcl.observations import tuple_as_dict

Locate = Callable[[np.ndarray, int], str]
"""Says where some rows, and a position within them, are in the user's data."""

_ROWS_NAMED = 5
_ROUNDING = 1e-6  # relative; a bound such as pi, written to a text file, can come back a little too large
_ARRAY_SPACES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)


def in_array(name: str) -> Locate:
    return lambda rows, _: ", ".join(f"{name}[{row}]" for row in rows)


def refuse(bad: np.ndarray, locate: Locate, problem: str, values: np.ndarray | None = None) -> None:
    """Raise if anything in ``bad``, of shape ``(rows, ...)``, is true. ``{}`` in ``problem`` is the first value."""
    if not bad.any():
        return
    flat = bad.reshape(len(bad), -1)
    rows = np.flatnonzero(flat.any(axis=1))
    position = int(flat[rows[0]].argmax())
    named = rows[flat[rows, position]][:_ROWS_NAMED]
    if values is not None:
        problem = problem.replace("{}", str(np.ravel(values[rows[0]])[position]), 1)
    total = f" ({counted(len(rows), 'row')} in all)" if len(rows) > len(named) else ""
    raise ValueError(f"{locate(named, position)}{total}: {problem}")


def supported_space(space: spaces.Space, role: str) -> spaces.Space:
    """The space as ``Episodes`` holds it. ``role`` is "observation" or "action"."""
    held = tuple_as_dict(space) if role == "observation" and isinstance(space, spaces.Tuple) else space
    parts = held.values() if role == "observation" and isinstance(held, spaces.Dict) else [held]
    if not all(isinstance(part, _ARRAY_SPACES) for part in parts):
        also = ", or one Dict or Tuple of them" if role == "observation" else ""
        raise ValueError(
            f"{role}_space={space!r} is not supported. Use Box, Discrete, MultiDiscrete or MultiBinary{also}."
        )
    return held


def as_numbers(values: Any, name: str) -> np.ndarray:
    """An array of real numbers with at least one axis."""
    try:
        array = np.asarray(values)
        if array.dtype.kind == "O":
            array = np.array(array.tolist(), dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be numbers, with every row the same shape ({error}).") from error
    if array.dtype.kind not in "biuf" or array.ndim == 0:
        raise ValueError(f"{name} must be an array of numbers, but has type {array.dtype} and shape {array.shape}.")
    return array


def one_a_row(values: Any, rows: int, name: str) -> np.ndarray:
    array = as_numbers(values, name)
    if array.shape not in ((rows,), (rows, 1)):
        raise ValueError(f"{name} has shape {array.shape}, but should have shape ({rows},).")
    return array.reshape(rows)


def check_finite(values: np.ndarray, locate: Locate) -> None:
    if values.dtype.kind == "f":
        refuse(~np.isfinite(values), locate, "{} is not a finite number. Correct it, or leave out the row.", values)


def as_flags(values: np.ndarray, locate: Locate) -> np.ndarray:
    if values.dtype != bool:
        refuse((values != 0) & (values != 1), locate, "{} is not a flag. Use true and false, or 1 and 0.", values)
    return values.astype(bool, copy=False)


def as_floats(values: np.ndarray, dtype: Any, locate: Locate) -> np.ndarray:
    with np.errstate(over="ignore"):
        floats = values.astype(dtype, copy=False)
    check_finite(floats, locate)
    return floats


def bounds_of(space: spaces.Space) -> tuple[Any, Any]:
    """The least and the greatest member."""
    if isinstance(space, spaces.Box):
        return space.low, space.high
    if isinstance(space, spaces.Discrete):
        return space.start, space.start + (space.n - 1)
    if isinstance(space, spaces.MultiDiscrete):
        return space.start, space.start + (space.nvec - 1)
    return 0, 1


def choices_of(space: spaces.Space) -> tuple[np.ndarray, np.ndarray]:
    """The first member and the number of members, for each dimension of a discrete space."""
    low, high = (np.broadcast_to(bound, space.shape or ()).ravel().astype(np.int64) for bound in bounds_of(space))
    return low, high - low + 1


def shaped(values: Any, space: spaces.Space, name: str) -> Any:
    """Numbers in the shape ``(rows, *space.shape)``, or a dict of them. Only axes of length 1 are added or removed."""
    if isinstance(space, spaces.Dict):
        values = keyed(values) if isinstance(values, tuple) else values
        if not isinstance(values, Mapping) or set(values) != set(space.spaces):
            raise ValueError(f"{name} must be a dict of arrays with the keys {list(space.spaces)}.")
        return {key: shaped(values[key], part, f"{name}[{key!r}]") for key, part in space.items()}
    array, shape = as_numbers(values, name), space.shape or ()
    if [size for size in array.shape[1:] if size != 1] != [size for size in shape if size != 1]:
        raise ValueError(f"Each row of {name} has shape {array.shape[1:]}, but {space} needs shape {shape}.")
    return array.reshape(len(array), *shape)


def as_members(values: Any, space: spaces.Space, role: str, locate: Locate) -> Any:
    """Rows that are members of ``space``, in its dtype. Nothing is copied unless it must change.

    Real-valued observations may pass the bounds of their Box, as those of many environments do.
    """
    values = shaped(values, space, f"{role}s")
    if isinstance(space, spaces.Dict):
        members, offset = {}, 0
        for key, part in space.items():
            members[key] = as_members(values[key], part, role, _shifted(locate, offset, key))
            offset += width_of(part)
        return members
    low, high = bounds_of(space)
    outside = f"the {role} {{}} is outside {space}. Correct the data, or pass the {role}_space that it was logged in."
    if np.issubdtype(space.dtype, np.floating):
        values = as_floats(values, space.dtype, locate)
        if role == "action" and ((values < low) | (values > high)).any():
            too_low, too_high = values < low - _ROUNDING * abs(low), values > high + _ROUNDING * abs(high)
            refuse(too_low | too_high, locate, outside, values)
            values = values.clip(low, high)
        return values
    check_finite(values, locate)
    bad = (values < low) | (values > high)
    if values.dtype.kind == "f":
        bad |= values != np.rint(values)
    refuse(bad, locate, outside, values)
    return values.astype(space.dtype, copy=False)


def _shifted(locate: Locate, offset: int, key: str) -> Locate:
    return lambda rows, position: f"{locate(rows, offset + position)} (part {key!r})"


def check_rows(values: Any, rows: int, name: str, reason: str) -> None:
    for part in parts_of(values):
        if len(part) != rows:
            raise ValueError(f"{name} has {counted(len(part), 'row')}, but should have {rows:,}: {reason}.")


def as_lengths(values: Any) -> np.ndarray:
    lengths = as_numbers(values, "lengths")
    if lengths.size == 0:
        raise ValueError("There are no episodes: the logs must hold at least one complete step.")
    if lengths.ndim != 1 or lengths.dtype.kind not in "iu" or lengths.min() < 1:
        raise ValueError("lengths must hold one whole number for each episode, and none below 1.")
    return lengths.astype(np.int64, copy=False)


def as_probabilities(values: Any, steps: int, space: spaces.Space, locate: Locate) -> np.ndarray:
    probabilities = as_floats(one_a_row(values, steps, "action_probabilities"), np.float64, locate)
    bad = probabilities <= 0
    if not isinstance(space, spaces.Box):  # where they are densities, which may exceed 1
        bad |= probabilities > 1 + _ROUNDING
    fix = "Give probabilities, not their logarithms or percentages."
    refuse(bad, locate, f"{{}} cannot be the probability of an action that was taken. {fix}", probabilities)
    return probabilities


def as_masks(values: Any, actions: np.ndarray, space: spaces.Space, locate: Locate) -> np.ndarray:
    """Masks in sb3-contrib's layout: the choices of each dimension in turn, true where legal."""
    if isinstance(space, spaces.Box):
        raise ValueError(f"Action masks need discrete actions, but the action space is {space}.")
    starts, sizes = choices_of(space)
    masks, shape = as_numbers(values, "action_masks"), (len(actions), int(sizes.sum()))
    if masks.shape != shape:
        raise ValueError(f"The action masks have shape {masks.shape}, but {space} needs {shape}.")
    masks = as_flags(masks, locate)
    taken = actions.reshape(len(actions), -1).astype(np.int64) - starts + (sizes.cumsum() - sizes)
    forbidden = np.zeros_like(masks)
    np.put_along_axis(forbidden, taken, ~np.take_along_axis(masks, taken, axis=1), axis=1)
    fix = "True must mean legal, for the state in the same row."
    refuse(forbidden, locate, f"the mask forbids the action that was taken. {fix}")
    return masks


def rows_outside(observations: Any, space: spaces.Space) -> int:
    """How many observations pass the bounds of their space."""
    parts = list(space.values()) if isinstance(space, spaces.Dict) else [space]
    outside = np.zeros(len(parts_of(observations)[0]), dtype=bool)
    for values, (low, high) in zip(parts_of(observations), map(bounds_of, parts), strict=True):
        outside |= in_any_feature((values < low) | (values > high))
    return int(outside.sum())


def step_arrays(
    actions: Any, rewards: Any, probabilities: Any, masks: Any, space: spaces.Space, locator: Callable[[str], Locate]
) -> dict[str, np.ndarray]:
    """The arrays with one entry a step, checked, by their names in ``Episodes``. ``locator`` is given those names."""
    actions = as_members(actions, space, "action", locator("actions"))
    rewards = as_floats(one_a_row(rewards, len(actions), "rewards"), np.float32, locator("rewards"))
    arrays = {"actions": actions, "rewards": rewards}
    if probabilities is not None:
        locate = locator("action_probabilities")
        arrays["action_probabilities"] = as_probabilities(probabilities, len(actions), space, locate)
    if masks is not None:
        arrays["action_masks"] = as_masks(masks, actions, space, locator("action_masks"))
    return arrays
