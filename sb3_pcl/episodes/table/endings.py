"""Decides where each path in an ordered table ends, and whether it terminated or was cut off."""

import numpy as np

from sb3_pcl.episodes.parts import Caution, counted
from sb3_pcl.episodes.table.loading import Table
from sb3_pcl.episodes.table.ordering import Timeline
from sb3_pcl.episodes.validation import refuse

_PILE_UP = 3  # this many "terminations" at the greatest length suggest a time limit


def check_decidable(terminated: object, truncated: object, time_limit: int | None) -> None:
    if terminated is None and time_limit is None:
        raise ValueError(
            "Nothing tells a real ending from a time-out, and the two are learned differently. Name the terminated "
            "column, or pass time_limit (shorter episodes ended), or terminated=True (every episode ended"
            f"{' unless truncated' if isinstance(truncated, str) else ''}), or terminated=False (none did)."
        )


def find_endings(
    table: Table,
    timeline: Timeline,
    state_only: np.ndarray,
    terminated: str | bool | None,
    truncated: str | bool | None,
    time_limit: int | None,
) -> tuple[np.ndarray, np.ndarray]:
    """Which rows are the last of their path, and which of those end in a termination.

    The arguments ``terminated``, ``truncated`` and ``time_limit`` are those of ``from_table``.
    """
    id_ends = np.append(timeline.first[1:], True)
    before_gap = np.append(timeline.after_gap[1:], False)
    before_final = np.append(state_only[1:], False) & ~state_only & ~id_ends & ~before_gap
    ended, cut_off = (_flags(table, role, before_final) for role in ("terminated", "truncated"))
    flagged = ended | cut_off
    if terminated is True and not timeline.has_episodes:
        return _one_step_episodes(table, time_limit)
    if timeline.has_episodes:
        _check_within_ids(table, ~id_ends, flagged, state_only)
    ends = id_ends | flagged | state_only
    if "step" not in table.columns and len(table.sheets) > 1:
        ends |= _file_ends(table, timeline, ends)

    unflagged = ends & ~flagged
    if terminated is True or (terminated is None and (timeline.has_episodes or state_only.any())):
        ended |= unflagged
    elif terminated is None and not flagged.any():
        table.notes.append(f"Nothing marks episodes, so the rows were cut into episodes of {time_limit} steps.")
    elif terminated is not False and unflagged.any() and flagged.any():
        table.notes.append(f"Took {counted(int(unflagged.sum()), 'episode')} with no end flag as cut off.")

    rows = np.flatnonzero(ends)
    lengths = _lengths(table, timeline, rows, state_only)
    if time_limit is not None:
        ended[rows[lengths == time_limit]] = False
        if terminated is None and ended.any():
            table.notes.append(
                f"Took {counted(int(ended.sum()), 'episode')} shorter than the time limit as terminated."
            )
        _cut_overlong(table, timeline, rows, lengths, time_limit, ends, ended)
    elif isinstance(terminated, str) and truncated is None:
        _check_for_time_limit(table, rows, lengths, ended)

    gaps = np.flatnonzero(before_gap & ~ends)
    if len(gaps):
        place = table.where(gaps[:1] + 1, table.names["step"][0])
        table.notes.append(Caution(f"Split the path at {counted(len(gaps), 'gap')} in the steps (first at {place})."))
    return ends | before_gap, ended


def _flags(table: Table, role: str, before_final: np.ndarray) -> np.ndarray:
    """A flag on the step before a row with only the final state is moved to that row, where the path ends."""
    column = table.numbers(role)
    flags = np.zeros_like(before_final) if column is None else column == 1
    moved = np.flatnonzero(flags & before_final)
    flags[moved], flags[moved + 1] = False, True
    return flags


def _one_step_episodes(table: Table, time_limit: int | None) -> tuple[np.ndarray, np.ndarray]:
    if "step" in table.columns or "truncated" in table.columns or time_limit is not None:
        raise ValueError(
            "With terminated=True and no episode column, every row is an episode of one step. If that is meant, leave "
            "out step, truncated and time_limit. If not, name the episode column."
        )
    table.notes.append("Took every row as an episode of one step.")
    return np.ones(len(table), dtype=bool), np.ones(len(table), dtype=bool)


def _check_within_ids(table: Table, continues: np.ndarray, flagged: np.ndarray, state_only: np.ndarray) -> None:
    refuse(
        state_only & continues & ~flagged,
        table.locator("action"),
        "the action and the reward are missing, but the episode goes on. Fill them in, or remove the row.",
    )
    early = np.flatnonzero(flagged & continues)
    if len(early):
        table.notes.append(
            Caution(
                f"Started a new episode after {counted(len(early), 'end flag')} in the middle of an episode's rows "
                f"(first at {table.where(early[:1])}). Only the last step of an episode should be flagged."
            )
        )


def _file_ends(table: Table, timeline: Timeline, ends: np.ndarray) -> np.ndarray:
    """With no step column, nothing shows that one file continues another."""
    sheets = table.sheet_of(np.arange(len(table)))
    unfinished = np.append(sheets[1:] != sheets[:-1], False) & ~ends
    if timeline.has_episodes and unfinished.any():
        row = int(unfinished.argmax())
        raise ValueError(
            f"{table.where([row, row + 1], table.names['episode'][0])}: the same episode is in two files. If it "
            "continues, name the step column. If each file numbers its own episodes, pass episode=['filename', ...]."
        )
    return unfinished


def _lengths(table: Table, timeline: Timeline, ends: np.ndarray, state_only: np.ndarray) -> np.ndarray:
    """How many steps each episode ran, counting those that are missing from the logs."""
    starts = np.append(0, ends[:-1] + 1)
    lengths = ends - starts + 1 - state_only[ends]
    step = table.numbers("step")
    if step is None or timeline.interval is None:
        return lengths
    gaps = np.flatnonzero(timeline.after_gap)
    gaps = gaps[~np.isin(gaps, starts)]
    missing = np.maximum(np.rint((step[gaps] - step[gaps - 1]) / timeline.interval) - 1, 0)
    np.add.at(lengths, np.searchsorted(ends, gaps), missing.astype(np.int64))
    origin = step.min()
    if timeline.interval == 1 and origin in (0, 1) and 2 * np.count_nonzero(step[starts] == origin) > len(starts) > 1:
        # The counter restarts with each episode, so one that starts higher has lost its first steps.
        late = timeline.first[starts] & np.isfinite(step[starts])
        lengths[late] += (step[starts[late]] - origin).astype(np.int64)
    return lengths


def _cut_overlong(
    table: Table,
    timeline: Timeline,
    rows: np.ndarray,
    lengths: np.ndarray,
    time_limit: int,
    ends: np.ndarray,
    ended: np.ndarray,
) -> None:
    """Where only flags mark episodes, a longer stretch of rows holds time-outs that were not flagged."""
    overlong = np.flatnonzero(lengths > time_limit)
    if not len(overlong):
        return
    if timeline.has_episodes or timeline.after_gap.any():
        raise ValueError(
            f"{table.where(rows[overlong[:1]])}: the episode that ends here has {lengths[overlong[0]]:,} steps, more "
            f"than time_limit={time_limit}. Correct time_limit, or give episode the columns that tell episodes apart."
        )
    starts = np.append(0, rows[:-1] + 1)
    for start, row, length in zip(starts[overlong], rows[overlong], lengths[overlong], strict=True):
        ends[start + time_limit - 1 : start + length - 1 : time_limit] = True
        ended[row] &= length % time_limit != 0


def _check_for_time_limit(table: Table, rows: np.ndarray, lengths: np.ndarray, ended: np.ndarray) -> None:
    longest = int(lengths.max())
    suspects = rows[(lengths == longest) & ended[rows]]
    if longest == 1 or len(suspects) < max(_PILE_UP, 0.05 * len(rows)):
        return
    name = table.names["terminated"][0]
    doubt = (
        f"{table.where(suspects[:_PILE_UP], name)}: {len(suspects):,} of {len(rows):,} episodes are flagged at exactly "
        f"{longest} steps, the greatest length. If they timed out, pass time_limit={longest}. If they really ended, "
        "pass truncated=False."
    )
    if "done" in name.lower():  # Gym's "done" was set for time-outs too
        raise ValueError(doubt)
    table.notes.append(Caution(doubt))
