"""Spaces and labels for logs that come without them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_pcl.episodes.labels import Category, fold, positions_in, tidy
from sb3_pcl.episodes.validation import Locate, as_floats, check_finite, choices_of, refuse

MAX_INFERRED_CHOICES = 64
MAX_CATEGORIES = 1024
_SMALL_ACTION = 20  # actions below this are positions in a list, some perhaps never used; {10, 20} are labels
_OUTLIER = 100  # times the span of the central nine tenths


@dataclass
class Text:
    """A column of text, as positions in its distinct values. An empty cell is -1."""

    codes: np.ndarray
    values: list[str]

    def __getitem__(self, rows: Any) -> "Text":
        return Text(self.codes[rows], self.values)

    def __len__(self) -> int:
        return len(self.codes)

    @classmethod
    def merged(cls, codes: np.ndarray, spellings: Sequence[str]) -> "Text":
        """Sort the values, and merge those that look the same."""
        tidied = [tidy(spelling) for spelling in spellings]
        values = sorted(set(tidied) - {""})
        position = {value: index for index, value in enumerate(values)}
        return cls(np.array([*(position.get(value, -1) for value in tidied), -1], dtype=np.int32)[codes], values)


Column = np.ndarray | Text


def is_empty(column: Column) -> np.ndarray:
    return column.codes < 0 if isinstance(column, Text) else np.isnan(column)


def box_like(observations: Any) -> spaces.Space:
    """An unbounded Box, or a Dict of them. Images keep their bytes, so that SB3 recognises them."""
    if isinstance(observations, Mapping):
        return spaces.Dict([(key, box_like(part)) for key, part in observations.items()])
    if observations.dtype == np.uint8 and observations.ndim == 4:
        return spaces.Box(0, 255, observations.shape[1:], np.uint8)
    return spaces.Box(-np.inf, np.inf, observations.shape[1:] or (1,), np.float32)


def categorise(
    column: Column, name: str, categories: Mapping[str, Any], locate: Locate
) -> tuple[np.ndarray, tuple[Category, ...]]:
    """Each cell's position among the column's categories (-1 if empty), and those categories.

    :param categories: The user's choice, by column. None as a value asks for the categories in the data.
    """
    if isinstance(column, Text):
        codes, values = column.codes, list[Any](column.values)
    else:
        distinct = np.unique(column[~np.isnan(column)])
        codes = np.where(np.isnan(column), -1, np.searchsorted(distinct, column))
        values = [int(value) if value.is_integer() else value for value in distinct.tolist()]
    known = categories.get(name)
    if known is None:
        known = values
        limit = MAX_CATEGORIES if name in categories else MAX_INFERRED_CHOICES
        if len(values) > limit:
            raise ValueError(
                f"{locate(np.array([0]), 0)}: this column has {len(values):,} different values, more than the {limit} "
                f"that are taken as categories. Leave it out, or list them in categories={{{name!r}: [...]}}."
            )
        _refuse_near_twins(codes, values, name, locate)
    known = tuple(tidy(value) if isinstance(value, str) else np.asarray(value).item() for value in known)
    if not known or len(set(known)) < len(known) or len({isinstance(value, str) for value in known}) > 1:
        raise ValueError(f"The categories of {name!r} must be distinct, and all text or all numbers, not {known}.")
    positions = np.append(positions_in(known, values), -1).astype(np.int32)[codes]
    unknown = (positions < 0) & (codes >= 0)
    if unknown.any():
        value = values[codes[unknown.argmax()]]
        refuse(unknown, locate, f"{value!r} is not among the categories {list(known)}. Correct it, or add it to them.")
    return positions, known


def _refuse_near_twins(codes: np.ndarray, values: list[Category], name: str, locate: Locate) -> None:
    seen: dict[str, int] = {}
    for code, value in enumerate(values):
        twin = seen.setdefault(fold(str(value)), code)
        if twin != code:
            refuse(
                min(codes == code, codes == twin, key=np.count_nonzero),
                locate,
                f"{values[twin]!r} and {value!r} differ only in letter case or the like. List the categories in "
                f"categories={{{name!r}: [...]}}: one spelling merges them, and both keep them apart.",
            )


def encode_actions(
    columns: Sequence[Column],
    names: Sequence[str],
    space: spaces.Space | None,
    categories: Mapping[str, Any],
    locate: Locate,
    choices: int | None = None,
) -> tuple[np.ndarray, spaces.Space, dict[str, tuple[Category, ...]]]:
    """Actions as ``(rows, columns)`` numbers, their space, and the labels of the columns that have some.

    :param space: The user's, if there is one.
    :param choices: How many entries a mask or a list of probabilities has, if there is one.
    """
    numbers, labels = [], {}
    for position, (name, column) in enumerate(zip(names, columns, strict=True)):
        here = at_position(locate, position)
        refuse(is_empty(column), here, "the action is missing. Fill it in, or leave out the row.")
        if isinstance(column, Text) or name in categories:
            column, labels[name] = categorise(column, name, categories, here)
        check_finite(column, here)
        numbers.append(column)
    if choices is not None and any(categories.get(name) is None for name in labels):
        raise ValueError(
            "Masks and lists of probabilities need the order of the actions. "
            f"List it in categories={{{next(iter(labels))!r}: [...]}}."
        )
    if space is not None:
        _check_labels_fit(labels, names, space)
    elif all(column.dtype.kind != "f" or (column == np.rint(column)).all() for column in numbers):
        space = _discrete_space(numbers, names, labels, locate, choices)
    elif labels:
        raise ValueError(f"The action columns {list(names)} mix labels with fractions. List all of them in categories.")
    actions = numbers[0][:, None] if len(numbers) == 1 else np.stack(numbers, axis=1)
    return actions, _spanning_box(actions, locate) if space is None else space, labels


def at_position(locate: Locate, position: int) -> Locate:
    return lambda rows, _: locate(rows, position)


def _check_labels_fit(labels: Mapping[str, Sequence[Category]], names: Sequence[str], space: spaces.Space) -> None:
    for name, values in labels.items():
        if not isinstance(space, spaces.Box):
            starts, sizes = choices_of(space)
            if len(sizes) == len(names) and (starts[names.index(name)], sizes[names.index(name)]) == (0, len(values)):
                continue
        raise ValueError(
            f"The action {name!r} has the labels {list(values)}, which do not match {space}. "
            f"Leave out action_space, and list every label in order in categories={{{name!r}: [...]}}."
        )


def _discrete_space(
    numbers: list[np.ndarray],
    names: Sequence[str],
    labels: dict[str, tuple[Category, ...]],
    locate: Locate,
    choices: int | None,
) -> spaces.Space:
    """A space for whole numbers. A column that is no range gains ``labels``, and its ``numbers`` become positions."""
    starts, sizes = [], []
    for position, name in enumerate(names):
        if name in labels:
            start, size = 0, len(labels[name])
        else:
            values = np.unique(numbers[position])
            if len(values) > MAX_INFERRED_CHOICES:
                raise ValueError(
                    f"{locate(np.array([0]), position)}: the actions are {len(values):,} different whole numbers, "
                    f"from {values[0]:g} to {values[-1]:g}, and could be amounts or choices. "
                    "Pass action_space: a Box for amounts, or Discrete for choices."
                )
            start, size = int(values[0]), int(values[-1]) - int(values[0]) + 1
            if len(names) == 1 and choices not in (None, size) and 0 <= start <= values[-1] < choices:
                start, size = 0, int(choices or 0)
            elif size > len(values) and not 0 <= start <= values[-1] < _SMALL_ACTION:
                labels[name] = tuple(int(value) for value in values)
                numbers[position] = np.searchsorted(values, numbers[position])
                start, size = 0, len(values)
        starts.append(start)
        sizes.append(size)
    return spaces.Discrete(sizes[0], start=starts[0]) if len(names) == 1 else spaces.MultiDiscrete(sizes, start=starts)


def _spanning_box(actions: np.ndarray, locate: Locate) -> spaces.Box:
    actions = as_floats(actions, np.float32, locate)
    low, high = np.quantile(actions[:: len(actions) // 100_000 + 1], [0.05, 0.95], axis=0).astype(np.float32)
    reach = np.where(high > low, _OUTLIER * (high - low), np.inf)
    refuse(
        (actions < low - reach) | (actions > high + reach),
        locate,
        f"the action {{}} is over {_OUTLIER} times as far out as nine in ten of the others, so their range cannot be "
        "the action space. Correct the data, or pass action_space.",
        actions,
    )
    return spaces.Box(actions.min(axis=0), actions.max(axis=0), dtype=np.float32)
