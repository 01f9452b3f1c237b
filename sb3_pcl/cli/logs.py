"""From the command line's options to ``Episodes``."""

from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_pcl.episodes import Episodes, Labels
from sb3_pcl.episodes.labels import Category

_REQUIRED = ("observation", "action", "reward")
# How a file was saved says nothing about the next one.
_OF_ONE_FILE = ("encoding", "decimal")


def read_logs(options: Namespace, model: Any = None) -> Episodes:
    """Read the logs. With a model, a table is read as that model's own logs were, unless the options say otherwise."""
    first = Path(options.logs[0]).expanduser()
    if first.suffix.lower() == ".zip" or (first.is_dir() and any(first.glob("**/metadata.json"))):
        if len(options.logs) > 1 or options.table:
            raise ValueError(f"{first} holds whole episodes: give it alone, with no options for tables.")
        return Episodes.from_minari(first) if first.is_dir() else Episodes.load(first)
    table = _table_options(options, model)
    if missing := [f"--{name}" for name in _REQUIRED if name not in table]:
        raise ValueError(f"To read {first} as a table, name its columns with {', '.join(missing)}.")
    logs = Episodes.from_table(options.logs, **_arguments(table, model))
    if isinstance(getattr(model, "action_space", None), spaces.Box) and not isinstance(logs.action_space, spaces.Box):
        # Amounts that happen to be whole numbers were taken for choices.
        logs = Episodes.from_table(options.logs, **_arguments(table, model) | {"action_space": model.action_space})
    # A pattern can fit other columns in another file, or the same ones in another order.
    getattr(model, "labels", Labels()).require_alike(logs.labels)
    return logs


def remember_table(model: Any, options: Namespace) -> None:
    """Have the model's file say how its logs were read, so that later commands need no options for tables."""
    model.table_options = {key: each for key, each in _table_options(options, model).items() if key not in _OF_ONE_FILE}


def _table_options(options: Namespace, model: Any) -> dict[str, Any]:
    starts_afresh = all(name in options.table for name in _REQUIRED)
    return options.table if starts_afresh else getattr(model, "table_options", {}) | options.table


def _arguments(table: dict[str, Any], model: Any) -> dict[str, Any]:
    arguments = {} if model is None else _encoding_of(model)
    arguments |= table
    listed = {name: _categories(values) or None for name, *values in arguments.pop("category", ())}
    known = arguments.get("categories", {})
    changed = {name: each for name, each in listed.items() if each and name in known and tuple(each) != known[name]}
    arguments["categories"] = listed | known | changed
    if changed and changed.keys() & set(model.labels.action_columns):
        arguments["action_space"] = None
    if ranges := arguments.pop("action_range", None):
        low, high = np.array(ranges, np.float32).T
        if not (np.isfinite(ranges).all() and (low <= high).all()):
            raise ValueError(f"--action-range needs finite bounds, the lower one first, not {ranges}.")
        arguments["action_space"] = spaces.Box(low, high)
    if counts := arguments.pop("action_count", None):
        arguments["action_space"] = spaces.Discrete(counts[0]) if len(counts) == 1 else spaces.MultiDiscrete(counts)
    return arguments


def _encoding_of(model: Any) -> dict[str, Any]:
    """The arguments that give a table's values the meaning they have to a model."""
    labels, actions = getattr(model, "labels", Labels()), model.action_space
    if not labels.observation_columns:
        is_flat = not isinstance(model.observation_space, spaces.Dict)
        return {"observation_space": model.observation_space if is_flat else None, "action_space": actions}
    if isinstance(actions, spaces.Box):  # its bounds may be only the range of earlier logs
        actions = None
    return {"categories": dict(labels.categories), "action_space": actions}


def _categories(values: list[str]) -> list[Category]:
    for kind in (int, float):
        try:
            return [kind(value) for value in values]
        except ValueError:
            continue
    return list(values)
