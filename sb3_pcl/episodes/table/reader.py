"""Reads a table with one row a step."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_pcl.episodes import validation as check
from sb3_pcl.episodes.assembly import Rows, assemble
from sb3_pcl.episodes.inference import Text, at_position, box_like, categorise, encode_actions, is_empty
from sb3_pcl.episodes.labels import Category, Labels
from sb3_pcl.episodes.parts import Fields, unflatten, width_of
from sb3_pcl.episodes.table.columns import Names
from sb3_pcl.episodes.table.endings import check_decidable, find_endings
from sb3_pcl.episodes.table.files import connect, open_sheets
from sb3_pcl.episodes.table.loading import Table, join_columns, load
from sb3_pcl.episodes.table.ordering import is_state_only, put_in_order

MAX_VALUES = 500_000_000

_ROLES = {
    "actions": "action",
    "rewards": "reward",
    "action_probabilities": "action_probability",
    "action_masks": "action_mask",
}


def from_table(
    source: Any,
    *,
    observation: Names,
    action: Names,
    reward: str,
    episode: Names | None = None,
    step: str | None = None,
    terminated: str | bool | None = None,
    truncated: str | bool | None = None,
    time_limit: int | None = None,
    next_observation: Names | None = None,
    action_probability: Names | None = None,
    action_mask: Names | None = None,
    observation_space: spaces.Space | None = None,
    action_space: spaces.Space | None = None,
    categories: Mapping[str, Sequence[Category] | None] | None = None,
    max_gap: float | None = None,
    time_format: str | None = None,
    decimal: str | None = None,
    encoding: str = "utf-8",
    max_values: int = MAX_VALUES,
) -> Fields:
    """Read a table in which each row holds a state, the action taken in it and the reward that followed.

    Columns are named singly, by list or by pattern (``"sensor_*"``), in any letter case.

    :param source: A CSV, TSV, JSON lines or Parquet file, a glob, a list of those, or a DataFrame.
    :param episode: What tells episodes apart. ``"filename"`` stands for the file that a row is in.
    :param step: A counter or a timestamp. With it, rows may come in any order, and a gap splits the path.
    :param terminated: The column that flags a real ending. True: every episode ended. False: none did.
    :param truncated: The column that flags a time-out. False: there were none.
    :param time_limit: An episode this long was cut off, whatever its flag says. With no flags, a shorter one ended.
    :param next_observation: The state after the step.
    :param action_probability: The logger's probability (or density) of the action taken, or one for each action.
    :param action_mask: One flag for each action, true where it was legal.
    :param observation_space: By default an unbounded Box, with text one-hot.
    :param action_space: By default discrete for whole numbers and text, and otherwise a Box over the logged range.
    :param categories: Observation or action columns to take as categories, each with its values in order, or with
        None to find them in the data. Pass ``labels.categories`` to encode new logs as earlier ones were.
    :param max_gap: The longest interval that is still one step (seconds, for times). By default 1.5 times the usual.
    :param time_format: A ``strptime`` format, for timestamps that do not start with the year.
    :param decimal: "." or ",", for a file in which the first rows leave that open.
    :param encoding: "utf-8", "utf-16" or "latin-1".
    :param max_values: Refuse logs with more rows times columns in use than this.
    """
    _check_options(terminated, truncated, time_limit, max_gap, decimal, categories)
    given_observations = None if observation_space is None else check.supported_space(observation_space, "observation")
    given_actions = None if action_space is None else check.supported_space(action_space, "action")
    if isinstance(observation_space, spaces.Dict):
        raise ValueError("A table's observations are flat or a Tuple. For a Dict space, use Episodes.from_arrays.")
    wanted = _wanted(
        observation=observation,
        action=action,
        reward=reward,
        episode=episode,
        step=step,
        terminated=terminated,
        truncated=truncated,
        next_observation=next_observation,
        action_probability=action_probability,
        action_mask=action_mask,
    )
    with connect() as connection:
        sheets = open_sheets(connection, source, [name for names in wanted.values() for name in names], encoding)
        table = load(
            sheets, wanted, categories or {}, decimal, time_format, max_values, _is_precise(given_observations)
        )
    check_decidable(terminated, truncated, time_limit)
    timeline = put_in_order(table, max_gap)
    state_only = is_state_only(table)
    last, ended = find_endings(table, timeline, state_only, terminated, truncated, time_limit)
    table.columns.pop("step", None)

    features, next_features, feature_categories = _read_observations(table)
    space = box_like(features) if given_observations is None else given_observations
    steps, action_space, action_categories = _read_steps(table, state_only, given_actions)
    names = tuple(table.names["observation"]), tuple(table.names["action"])
    labels = Labels(*names, feature_categories | action_categories, space)
    _check_width(table, "observation", features, space)

    def locate(rows: np.ndarray, position: int) -> str:
        return table.where(rows, labels.feature_columns[position])

    observations = check.as_members(unflatten(features, space), space, "observation", locate)
    rows = Rows(observations, last, ended, steps, state_only=state_only)
    if next_features is not None:
        rows.next_observations = unflatten(next_features, space)
    fields = assemble(rows, space, table.column_locator(None), table.notes)
    _check_continuity(table, fields, last)
    return fields | {
        "action_space": action_space,
        "labels": labels,
        "time_limit": None if time_limit is None else int(time_limit),
        "inferred_observation_space": given_observations is None,
        "inferred_action_space": given_actions is None,
    }


def _check_options(
    terminated: Any, truncated: Any, time_limit: Any, max_gap: Any, decimal: Any, categories: Any
) -> None:
    if truncated is True:
        raise ValueError(
            "truncated must be a column's name or False. If no episode really ended, pass terminated=False."
        )
    if isinstance(terminated, str) and terminated == truncated:
        raise ValueError(
            f"{terminated!r} cannot be both terminated and truncated. Pass it as terminated, with time_limit."
        )
    if time_limit is not None and (not isinstance(time_limit, int | np.integer) or time_limit < 1):
        raise ValueError(f"time_limit must be a whole number of steps, at least 1, not {time_limit!r}.")
    if max_gap is not None and not (isinstance(max_gap, int | float | np.number) and max_gap > 0):
        raise ValueError(f"max_gap must be a positive number (of seconds, for times), not {max_gap!r}.")
    if decimal not in (None, ".", ","):
        raise ValueError(f"decimal must be '.' or ',', not {decimal!r}.")
    if categories is not None and (
        not isinstance(categories, Mapping) or any(isinstance(values, str) for values in categories.values())
    ):
        raise ValueError("categories must map each column to a list of its values or to None, as in {'mode': None}.")


def _is_precise(space: spaces.Space | None) -> bool:
    """Whether members of the space can have more digits than float32 keeps."""
    return space is not None and space.dtype != np.float32


def _wanted(**roles: Any) -> dict[str, list[str]]:
    """The names and patterns for each role that has columns."""
    wanted = {}
    for role, names in roles.items():
        optional = role not in ("observation", "action", "reward")
        if optional and (names is None or isinstance(names, bool)):
            continue
        wanted[role] = [str(name) for name in np.ravel(np.asarray(names, dtype=object))]
        if not wanted[role]:
            raise ValueError(f"{role} must name at least one column.")
    return wanted


def _check_width(table: Table, role: str, values: np.ndarray, space: spaces.Space) -> None:
    if values.shape[1] != width_of(space):
        raise ValueError(
            f"{table.source}: the {role} columns {table.names[role]} make {values.shape[1]} numbers (text counts once "
            f"for each category), but {space} needs {width_of(space)}."
        )


def _read_observations(table: Table) -> tuple[np.ndarray, np.ndarray | None, dict[str, tuple[Category, ...]]]:
    """Observations and next observations as ``(rows, features)``, and the categories. Releases their columns."""
    roles = [role for role in ("observation", "next_observation") if role in table.columns]
    blocks: dict[str, list[np.ndarray]] = {role: [] for role in roles}
    found = {}
    for position, name in enumerate(table.names["observation"]):
        columns = {role: table.columns[role].pop(0) for role in roles}
        locate = at_position(table.locator("observation"), position)
        problem = "the observation is missing or NaN. Fill it in, or remove the row."
        check.refuse(is_empty(columns["observation"]), locate, problem)
        for role, column in columns.items():
            if isinstance(column, Text) or name in table.categories:
                if role == "observation":
                    _, found[name] = categorise(
                        join_columns(list(columns.values())), name, table.categories, _wrapped(locate, len(table))
                    )
                codes, _ = categorise(column, name, found, at_position(table.locator(role), position))
                one_hot = np.vstack([np.eye(len(found[name])), np.full(len(found[name]), np.nan)])
                blocks[role].append(one_hot.astype(np.float32)[codes])
            else:
                blocks[role].append(column[:, None])
    features = [np.concatenate(blocks.pop(role), axis=1) for role in roles]
    return features[0], features[1] if len(roles) > 1 else None, found


def _wrapped(locate: check.Locate, rows: int) -> check.Locate:
    """For a column followed by its next-observation column."""
    return lambda bad, position: locate(bad % rows, position)


def _read_steps(
    table: Table, state_only: np.ndarray, space: spaces.Space | None
) -> tuple[dict[str, np.ndarray], spaces.Space, dict[str, tuple[Category, ...]]]:
    """The arrays with an entry a step, the action space and the actions' labels. Releases their columns."""
    if state_only.all():
        raise ValueError(f"{table.source}: columns {table.names['action'] + table.names['reward']} are empty.")
    has_action = ~state_only if state_only.any() else slice(None)
    columns: dict[str, Any] = {
        name: [column[has_action] for column in table.columns.pop(role, [])] for name, role in _ROLES.items()
    }

    def locator(name: str) -> check.Locate:
        return lambda rows, position: table.locator(_ROLES[name])(np.flatnonzero(~state_only)[rows], position)

    rewards = columns["rewards"][0]
    problem = "the reward is missing or NaN. Write 0 if there was none. A final state has neither action nor reward."
    check.refuse(np.isnan(rewards), locator("rewards"), problem)
    probabilities, masks = (np.stack(columns[name], axis=1) if columns[name] else None for name in list(_ROLES)[2:])
    choices = max((array.shape[1] for array in (probabilities, masks) if array is not None), default=1)
    actions, space, labels = encode_actions(
        columns.pop("actions"),
        table.names["action"],
        space,
        table.categories,
        locator("actions"),
        choices if choices > 1 else None,
    )
    _check_width(table, "action", actions, space)
    actions = check.as_members(unflatten(actions, space), space, "action", locator("actions"))
    if probabilities is not None and probabilities.shape[1] > 1:
        if not isinstance(space, spaces.Discrete) or probabilities.shape[1] != space.n:
            raise ValueError(
                f"{table.source}: action_probability has {probabilities.shape[1]} values a row, but the action space "
                f"is {space}. Give the probability of the action taken, or one for each action of a Discrete space."
            )
        probabilities = probabilities[np.arange(len(actions)), actions - space.start]
    return check.step_arrays(actions, rewards, probabilities, masks, space, locator), space, labels


def _check_continuity(table: Table, fields: Fields, last: np.ndarray) -> None:
    if not len(fields["lengths"]):
        raise ValueError(
            f"{table.source} holds no complete step: every episode is one row with no outcome. Name the "
            "next_observation columns, or pass terminated=True if each row is a whole episode."
        )
    splits, links = len(fields["lengths"]) - int(last.sum()), int((~last).sum())
    if "episode" in table.names and splits > 2 + links / 2:
        raise ValueError(
            f"{table.source}: in {splits:,} of {links:,} steps, {table.names['next_observation']} is not the next "
            f"row's {table.names['observation']}. List both in the same order, and name the step column if the rows "
            "are not in order."
        )
