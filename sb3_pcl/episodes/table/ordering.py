"""Puts the rows of a table in order of episode and time, and finds where steps are missing."""

from dataclasses import dataclass

import numpy as np

from sb3_pcl.episodes.inference import Column, Text, at_position, is_empty
from sb3_pcl.episodes.parts import Caution, counted
from sb3_pcl.episodes.table.columns import natural_key
from sb3_pcl.episodes.table.loading import Table
from sb3_pcl.episodes.validation import refuse

_GAP = 1.5  # times the usual interval: nearer to two intervals than to one
_IRREGULAR = 0.1  # with a larger share of gaps, the rows probably keep no fixed interval at all
_DENSE = 2**31


@dataclass
class Timeline:
    """For each row, in order:

    :param first: It starts an episode, by the episode column or by a step counter that restarts.
    :param after_gap: Steps are missing just before it.
    :param has_episodes: Whether anything but flags marks episodes.
    :param interval: The usual difference between steps, if there is a step column.
    """

    first: np.ndarray
    after_gap: np.ndarray
    has_episodes: bool
    interval: float | None = None


def put_in_order(table: Table, max_gap: float | None) -> Timeline:
    """Sort the table, drop repeated rows, and release the episode columns."""
    has_episodes = "episode" in table.columns
    if "step" in table.columns:
        _place_final_states(table)
        if not has_episodes:
            has_episodes = _number_episodes_by_restarts(table)
    if has_episodes:
        table.columns["episode"] = [_episode_numbers(table)]
    _sort(table)
    first = np.zeros(len(table), dtype=bool)
    first[0] = True
    if (episode := table.numbers("episode")) is not None:
        first[1:] = episode[1:] != episode[:-1]
        del table.columns["episode"], episode
    if "step" not in table.columns:
        return Timeline(first, np.zeros_like(first), has_episodes)
    first = _drop_repeats(table, first)
    after_gap, interval = _find_gaps(table, first, max_gap)
    return Timeline(first, after_gap, has_episodes, interval)


def is_state_only(table: Table) -> np.ndarray:
    """The rows with no action and no reward."""
    return np.logical_and.reduce([is_empty(column) for column in table.columns["reward"] + table.columns["action"]])


def _place_final_states(table: Table) -> None:
    """A final state needs no step: infinity sorts it last."""
    step = np.asarray(table.columns["step"][0])
    missing = np.isnan(step)
    if missing.any():
        problem = "the step is missing. Fill it in, or remove the row."
        refuse(missing & ~is_state_only(table), table.locator("step"), problem)
        table.columns["step"] = [np.where(missing, np.inf, step)]


def _number_episodes_by_restarts(table: Table) -> bool:
    """Without an episode column, a step counter that keeps returning to its start marks episodes."""
    step = np.asarray(table.columns["step"][0])
    restarts = step == step.min()
    if step.min() not in (0, 1) or restarts.sum() < 2:
        problem = "a final state with no step cannot be placed. Fill in the step, or name the episode column."
        refuse(np.isinf(step[:-1]), table.locator("step"), problem)
        return False
    problem = "the step goes back, but not to its start, so this row's episode is unknown. Name the episode column."
    refuse(np.append(False, step[1:] < step[:-1]) & ~restarts, table.locator("step"), problem)
    table.columns["episode"], table.names["episode"] = [restarts.cumsum()], table.names["step"]
    return True


def _ranks(column: Column) -> np.ndarray:
    """Small whole numbers from 0 that sort as the column does."""
    if isinstance(column, Text):
        order = sorted(range(len(column.values)), key=lambda code: natural_key(column.values[code]))
        return np.argsort(order).astype(np.int32)[column.codes]
    finite = np.isfinite(column)
    low, high = column.min(), column.max(where=finite, initial=column.min())
    if high - low < _DENSE - 1 and (column == np.rint(column)).all():  # saves a sort
        ranks = np.full(len(column), high - low + 1, dtype=np.int32)
        return np.subtract(column, low, out=ranks, where=finite, casting="unsafe")
    return np.unique(column, return_inverse=True)[1].astype(np.int32)


def _combined(major: np.ndarray, minor: np.ndarray) -> np.ndarray:
    key = major.astype(np.int64)
    key *= int(minor.max()) + 1
    key += minor
    return key


def _episode_numbers(table: Table) -> np.ndarray:
    for position, column in enumerate(table.columns["episode"]):
        locate = at_position(table.locator("episode"), position)
        refuse(is_empty(column), locate, "the episode is missing. Fill it in on every row.")
    numbers, *others = map(_ranks, table.columns["episode"])
    for other in others:
        numbers = _ranks(_combined(numbers, other))
    return numbers


def _sort(table: Table) -> None:
    episode, step = table.numbers("episode"), table.numbers("step")
    keys = [key for key in (episode, step) if key is not None]
    backwards, tied = np.zeros(len(table) - 1, dtype=bool), np.ones(len(table) - 1, dtype=bool)
    for key in keys:
        backwards |= tied & (key[1:] < key[:-1])
        tied &= key[1:] == key[:-1]
    if backwards.any():
        order = np.argsort(
            _combined(keys[0], _ranks(keys[1])) if len(keys) == 2 else keys[0], kind="stable" if step is None else None
        )
        del episode, step, keys, key  # so that each column is released as it is replaced
        table.take(order)


def _drop_repeats(table: Table, first: np.ndarray) -> np.ndarray:
    step = np.asarray(table.columns["step"][0])
    repeats = np.flatnonzero((step[1:] == step[:-1]) & ~first[1:]) + 1
    if not len(repeats):
        return first
    for role, columns in table.columns.items():
        for name, column in zip(table.names[role], columns, strict=True):
            values = column.codes if isinstance(column, Text) else column
            differs = (values[repeats] != values[repeats - 1]) & ~(
                np.isnan(values[repeats]) & np.isnan(values[repeats - 1])
            )
            if differs.any():
                row = repeats[differs.argmax()]
                also = ", such as ['filename', ...] if each file numbers its own" if len(table.sheets) > 1 else ""
                raise ValueError(
                    f"{table.where([row - 1, row], name)}: these rows have the same episode and step, but different "
                    f"values. Remove one, or give episode the columns that tell them apart{also}."
                )
    table.notes.append(
        Caution(f"Dropped {counted(len(repeats), 'duplicate row')} (first at {table.where(repeats[:1])}).")
    )
    table.take(np.delete(np.arange(len(table)), repeats))
    return np.delete(first, repeats)


def _find_gaps(table: Table, first: np.ndarray, max_gap: float | None) -> tuple[np.ndarray, float]:
    step = np.asarray(table.columns["step"][0])
    continues = ~first[1:] & np.isfinite(step[1:])
    intervals = np.subtract(step[1:], step[:-1], out=np.zeros(len(step) - 1, dtype=np.float32), where=continues)
    if not continues.any():
        return np.zeros_like(first), 1.0
    counts_steps = bool((step == np.rint(step)).all() and step.min() in (0, 1) and (intervals == 1).any())
    usual = 1.0 if counts_steps else float(np.quantile(intervals[continues], 0.5, method="lower", overwrite_input=True))
    after_gap = np.append(False, intervals > (_GAP * usual if max_gap is None else max_gap))
    gaps = int(after_gap.sum())
    if max_gap is None and not counts_steps and gaps > 2 + _IRREGULAR * continues.sum():
        refuse(
            after_gap,
            table.locator("step"),
            f"the rows are usually {usual:g} apart (seconds, for times), but often much more, so a gap cannot be told "
            "from a slow step. Pass max_gap, the longest interval that is still one step (math.inf for any).",
        )
    return after_gap, usual
