"""The user's own terms: column names, the categories of text features, and the labels of actions."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from types import MappingProxyType
from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_pcl.episodes.parts import map_parts, unflatten, width_of
from sb3_pcl.storage import space_from_json, space_to_json

Category = str | int | float

LIST_ITEM = r"[^\s,;\[\]()]+"
"""An item of a list that was written as text, by JSON, Python or NumPy."""


def tidy(text: str) -> str:
    """Remove the differences that nobody can see."""
    return unicodedata.normalize("NFC", text).strip()


def fold(text: str) -> str:
    """Remove the differences that people overlook, such as letter case."""
    return unicodedata.normalize("NFKC", text).strip().rstrip(".").casefold()


def positions_in(categories: Sequence[Category], values: Iterable[Any]) -> np.ndarray:
    """Each value's position among the categories, or -1. Text may differ in letter case where that is unambiguous."""
    exact: dict[Any, int] = {category: position for position, category in enumerate(categories)}
    loose: dict[str, int] = {}
    for position, category in enumerate(categories):
        key = fold(str(category))
        loose[key] = -1 if key in loose else position

    def find(value: Any) -> int:
        value = tidy(value) if isinstance(value, str) else value
        return exact[value] if value in exact else loose.get(fold(str(value)), -1)

    return np.array([find(value) for value in values], dtype=np.int64)


@dataclass(frozen=True)
class Labels:
    """Translates between a user's table and the spaces that a model works in. With no arguments it changes nothing.

    :param observation_columns: In order. A cell that holds a list counts as ``name[0]``, ``name[1]`` and so on.
    :param action_columns: One name for each dimension of the action.
    :param categories: By column name. An observation column listed here becomes one feature for each category, in
        place (one-hot). For an action column, action ``i`` stands for its ``i``-th category.
    :param observation_space: What the observation columns are turned into.
    """

    observation_columns: tuple[str, ...] = ()
    action_columns: tuple[str, ...] = ()
    categories: Mapping[str, tuple[Category, ...]] = field(default_factory=dict, hash=False)
    observation_space: spaces.Space | None = field(default=None, repr=False, compare=False)

    def __post_init__(self) -> None:
        categories = MappingProxyType({name: tuple(values) for name, values in self.categories.items()})
        object.__setattr__(self, "categories", categories)
        object.__setattr__(self, "observation_columns", tuple(self.observation_columns))
        object.__setattr__(self, "action_columns", tuple(self.action_columns))

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (self.to_json(),)

    def to_json(self) -> dict[str, Any]:
        """Plain data, which ``json.dumps`` accepts."""
        return {
            "observation_columns": list(self.observation_columns),
            "action_columns": list(self.action_columns),
            "categories": {name: list(values) for name, values in self.categories.items()},
            "observation_space": None if self.observation_space is None else space_to_json(self.observation_space),
        }

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> "Labels":
        space = None if saved["observation_space"] is None else space_from_json(saved["observation_space"])
        return cls(saved["observation_columns"], saved["action_columns"], saved["categories"], space)

    @cached_property
    def action_labels(self) -> tuple[tuple[Category, ...] | None, ...]:
        """For each action column, its labels or None. Empty if no column has any."""
        labels = tuple(self.categories.get(name) for name in self.action_columns)
        return labels if any(labels) else ()

    @cached_property
    def feature_columns(self) -> tuple[str, ...]:
        """The column behind each number of an encoded observation."""
        return tuple(name for name in self.observation_columns for _ in self.categories.get(name, [None]))

    @cached_property
    def _has_text_features(self) -> bool:
        return any(name in self.categories for name in self.observation_columns)

    def require_alike(self, other: "Labels") -> None:
        """Refuse other logs whose columns would mean something else to a model with these labels."""
        # A lone action column cannot be mistaken for another, whatever its name.
        actions = self.action_columns if len(self.action_columns) > 1 else ()
        for role, own, theirs in (
            ("observation", self.observation_columns, other.observation_columns),
            ("action", actions, other.action_columns),
        ):
            if own and theirs and list(map(fold, own)) != list(map(fold, theirs)):
                raise ValueError(
                    f"These logs' {role} columns are {list(theirs)}. Rename them if need be, and read them in the "
                    f"model's order: {role}={list(own)}."
                )
        for mine, name in zip(self.observation_columns, other.observation_columns, strict=False):
            if self.categories.get(mine) != other.categories.get(name):
                raise ValueError(
                    f"Column {name!r} is encoded differently: read it with categories={dict(self.categories)}."
                )

    def require_same_order(self, other: "Labels") -> None:
        """Refuse other logs that number the same action labels differently."""
        for own, theirs in zip(self.action_labels, other.action_labels, strict=False):
            if own and theirs and own != theirs and set(own) == set(theirs):
                raise ValueError(f"The actions are in another order: use categories={dict(self.categories)}.")

    def decode_actions(self, actions: Any) -> Any:
        """Turn one member of the action space, or a batch, into an array of the user's labels with the same shape."""
        if not self.action_labels:
            return actions
        actions = np.asarray(actions)
        columns = actions.reshape(-1, len(self.action_labels)).T
        decoded = [
            column if labels is None else np.array(labels)[column]
            for column, labels in zip(columns, self.action_labels, strict=True)
        ]
        mixed = len({column.dtype.kind for column in decoded}) > 1  # NumPy would turn the numbers into text
        return np.stack([column.astype(object) if mixed else column for column in decoded], 1).reshape(actions.shape)

    def encode_observation(self, observation: Any) -> Any:
        """Turn a row, or rows, in the user's terms into members of the observation space. Members are left alone.

        :param observation: A mapping, DataFrame or Series by column name, or a list or array in column order.
        """
        space = self.observation_space
        if space is None or self._is_encoded(observation, space):
            return observation
        by_name = hasattr(observation, "keys") and any(isinstance(key, str) for key in list(observation.keys()))
        if not by_name and np.shape(observation)[-1:] != (len(self.observation_columns),):
            array = np.asarray(observation)
            if self._is_encoded(array, space):
                return array
        cells = self._by_name(observation) if by_name else self._by_position(observation)
        blocks = [self._features(name, cell) for name, cell in zip(self.observation_columns, cells, strict=True)]
        if len({block.shape[:-1] for block in blocks}) > 1:
            raise ValueError("The observation's columns must each hold one value, or all hold equally many.")
        members = unflatten(np.concatenate(blocks, axis=-1), space)
        dtypes = {key: part.dtype for key, part in space.items()} if isinstance(space, spaces.Dict) else space.dtype
        return map_parts(_cast, members, dtypes)

    def _is_encoded(self, observation: Any, space: spaces.Space) -> bool:
        if isinstance(space, spaces.Dict):
            return isinstance(observation, Mapping) and observation.keys() == space.spaces.keys()
        if not isinstance(observation, np.ndarray | np.generic) or observation.dtype.kind not in "biuf":
            return False
        shape = space.shape or ()
        fits = observation.shape[observation.ndim - len(shape) :] == shape
        if fits and self._has_text_features and width_of(space) == len(self.observation_columns):
            # With one category a column, a raw row is as wide as an encoded one, whose indicators are all 1.
            return bool((np.asarray(observation)[..., np.isin(self.feature_columns, list(self.categories))] == 1).all())
        return fits

    def _by_position(self, observation: Any) -> list[np.ndarray]:
        rows, width = np.asarray(observation, dtype=object), len(self.observation_columns)
        if width == 1 and rows.shape[-1:] != (1,):
            rows = rows[..., None]
        if rows.ndim not in (1, 2) or rows.shape[-1] != width:
            raise ValueError(
                f"An observation needs the {width} columns {list(self.observation_columns)}, "
                f"but this one has shape {rows.shape}."
            )
        return [rows[..., position] for position in range(width)]

    def _by_name(self, row: Any) -> list[np.ndarray]:
        keys = list(row.keys())
        names = [str(key) for key in keys]
        cells = []
        for name, found in zip(self.observation_columns, positions_in(names, self.observation_columns), strict=True):
            if found >= 0:
                cells.append(np.asarray(row[keys[found]], dtype=object))
            elif (nested := _nested_cell(row, name)) is not None:
                cells.append(nested)
            else:
                raise ValueError(f"The observation has no column {name!r}. It needs {list(self.observation_columns)}.")
        return cells

    def _features(self, name: str, cell: np.ndarray) -> np.ndarray:
        """One column's features, of shape ``(*cell.shape, features)``."""
        if name in self.categories:
            known = self.categories[name]
            positions = positions_in(known, cell.flat)
            if (positions < 0).any():
                unseen = cell.flat[positions.argmin()]
                raise ValueError(
                    f"Column {name!r} holds {unseen!r}, which the logs never did. Use one of {list(known)}."
                )
            return positions.reshape(*cell.shape, 1) == np.arange(len(known))
        try:
            numbers = cell.astype(np.float64)
        except (TypeError, ValueError) as error:
            raise ValueError(f"Column {name!r} must hold numbers ({error}).") from error
        if not np.isfinite(numbers).all():
            raise ValueError(f"Column {name!r} holds a value that is missing or not finite.")
        return numbers[..., None]


def _unpickled(saved: Mapping[str, Any]) -> Labels:
    """Saved models name this function. A method would be pickled as bytecode, which one Python version alone runs."""
    return Labels.from_json(saved)


def _cast(numbers: np.ndarray, dtype: np.dtype) -> np.ndarray:
    cast = numbers.astype(dtype)
    if dtype.kind != "f" and (cast != numbers).any():
        raise ValueError(f"The observation {numbers} must hold whole numbers, as its space does.")
    return cast


def _nested_cell(row: Any, name: str) -> np.ndarray | None:
    """Follow a name such as ``state.joints[2]`` into records and lists, for one row or many."""
    path = re.fullmatch(r"(.+)\[(\d+)\]|(.+)\.([^.]+)", name)
    if path is None:
        return None
    parent = path[1] or path[3]
    found = [row[key] for key in list(row.keys()) if fold(str(key)) == fold(parent)] or [_nested_cell(row, parent)]

    def descend(cell: Any) -> Any:
        cell = cell.tolist() if hasattr(cell, "tolist") else cell
        if isinstance(cell, Mapping):
            return cell[path[4]]
        if isinstance(cell, str):
            return re.findall(LIST_ITEM, cell)[int(path[2])]
        many_rows = isinstance(cell[0], Mapping | str) or np.ndim(cell[0]) > 0
        return [descend(one) for one in cell] if many_rows else cell[int(path[2])]

    try:
        return np.asarray(descend(found[0]), dtype=object)
    except (LookupError, TypeError):
        return None
