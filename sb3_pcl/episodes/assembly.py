"""From one row a step to episodes with one more observation than steps.

What the last row of a path holds decides where the final observation comes from::

    last row holds          observations    steps kept
    only a state            s0 s1 s2        0 1
    a next observation      s0 s1 s2 s3     0 1 2
    a termination           s0 s1 s2 s2     0 1 2       the final observation is never used
    none of these           s0 s1 s2        0 1         step 2 has no known outcome
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_pcl.episodes.parts import Caution, Fields, Observations, counted, in_any_feature, map_parts, parts_of
from sb3_pcl.episodes.validation import Locate, as_members


@dataclass
class Rows:
    """Rows in order of time, episodes end to end.

    :param last: True where a path ends. The very last row ends one in any case.
    :param terminated: True where a path ends in a termination.
    :param steps: Arrays with an entry for each row that has an action, by their name in ``Episodes``.
    :param next_observations: A row that is all NaN was not logged.
    :param state_only: True where a row has no action. Such a row ends its path.
    """

    observations: Observations
    last: np.ndarray
    terminated: np.ndarray
    steps: dict[str, np.ndarray]
    next_observations: Observations | None = None
    state_only: np.ndarray | None = None


def assemble(rows: Rows, observation_space: spaces.Space, locate_next: Locate, notes: list[str]) -> Fields:
    """Lay out the rows as ``Episodes`` holds them, in new arrays. Whatever is split or left out goes into ``notes``.

    ``rows.steps`` is emptied on the way, to keep the peak of memory low.
    """
    last = rows.last.copy()
    last[-1] = True
    has_next = np.zeros_like(last)
    if rows.next_observations is not None:
        has_next = _is_logged(rows.next_observations)
        jumps = _jumps(rows.observations, rows.next_observations, has_next & ~last)
        last[jumps] = True
        if len(jumps):
            notes.append(
                Caution(
                    f"Split the path at {counted(len(jumps), 'step')} whose next observation is not the observation "
                    f"of the step after it (first at {locate_next(jumps[:1], 0)})."
                )
            )
    state_only = np.zeros_like(last) if rows.state_only is None else rows.state_only
    ends = np.flatnonzero(last)
    terminated = rows.terminated[ends]
    gains_final = ~state_only[ends] & (has_next[ends] | terminated)
    lengths = np.diff(ends, prepend=-1) - 1 + gains_final
    unknown_outcome = ends[~gains_final & ~state_only[ends]]
    stranded = ends[lengths == 0]
    _note_losses(len(unknown_outcome), len(stranded), notes)

    kept = np.ones_like(last)
    kept[unknown_outcome] = False
    kept = kept[~state_only]
    fields: Fields = {name: rows.steps.pop(name)[kept] for name in list(rows.steps)}

    extended = ends[gains_final]
    finals = _final_observations(rows, extended, has_next[extended], observation_space, locate_next)
    places = extended + 1 - np.searchsorted(stranded, extended)

    def lay_out(part: np.ndarray, final: np.ndarray) -> np.ndarray:
        return np.insert(np.delete(part, stranded, axis=0) if len(stranded) else part, places, final, axis=0)

    return fields | {
        "observations": map_parts(lay_out, rows.observations, finals),
        "lengths": lengths[lengths > 0],
        "terminated": terminated[lengths > 0],
        "observation_space": observation_space,
        "notes": notes,
    }


def _is_logged(observations: Observations) -> np.ndarray:
    return np.logical_or.reduce([in_any_feature(~np.isnan(part)) for part in parts_of(observations)])


def _jumps(observations: Observations, next_observations: Any, continuing: np.ndarray) -> np.ndarray:
    """The rows whose next observation is not, up to rounding, the following row's observation."""

    def jumps_in(part: np.ndarray, next_part: np.ndarray) -> np.ndarray:
        unequal = np.flatnonzero(in_any_feature(part[1:] != next_part[:-1]) & continuing[:-1])
        return unequal[in_any_feature(~np.isclose(part[unequal + 1], next_part[unequal], rtol=3e-7, atol=0))]

    return np.unique(np.concatenate(parts_of(map_parts(jumps_in, observations, next_observations))))


def _final_observations(rows: Rows, ends: np.ndarray, logged: np.ndarray, space: spaces.Space, locate: Locate) -> Any:
    finals = map_parts(lambda part: part[ends], rows.observations)
    if logged.any():
        values = map_parts(lambda part: part[ends[logged]], rows.next_observations)
        members = as_members(values, space, "observation", lambda bad, position: locate(ends[logged][bad], position))
        for final, member in zip(parts_of(finals), parts_of(members), strict=True):
            final[logged] = member
    return finals


def _note_losses(unknown_outcomes: int, stranded: int, notes: list[str]) -> None:
    if unknown_outcomes:
        notes.append(
            f"{counted(unknown_outcomes, 'cut-off episode')} had no final state. The last row of each serves as one, "
            "so its action and reward are left out. Log the next observation to keep them."
        )
    if stranded:
        notes.append(Caution(f"Left out {counted(stranded, 'episode')} of a single row, with no complete step."))
