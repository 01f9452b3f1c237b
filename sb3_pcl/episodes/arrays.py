"""Reads arrays with one row a step."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_pcl.episodes import validation as check
from sb3_pcl.episodes.assembly import Rows, assemble
from sb3_pcl.episodes.inference import Column, Text, box_like, encode_actions
from sb3_pcl.episodes.labels import Labels
from sb3_pcl.episodes.parts import Fields, keyed, map_parts
from sb3_pcl.episodes.validation import in_array

_ONE_A_STEP = "one for each reward (final observations go in next_observations)"


def from_arrays(
    observations: Any,
    actions: Any,
    rewards: Any,
    terminated: Any,
    truncated: Any,
    next_observations: Any = None,
    *,
    observation_space: spaces.Space | None = None,
    action_space: spaces.Space | None = None,
    action_probabilities: Any = None,
    action_masks: Any = None,
) -> Fields:
    """Read arrays with one row a step, episodes end to end. They are copied, never changed.

    :param observations: The state each action was chosen in. A dict of arrays for a Dict space, and a tuple of
        arrays for a Tuple space.
    :param actions: Numbers in the user's units, or text labels.
    :param terminated: True on the step that really ended its episode. It wins over ``truncated``.
    :param truncated: True on the step after which an episode was cut off. Rows after the last flag count as cut off.
    :param next_observations: Without them, the last row of a cut-off episode serves as its final state.
    :param observation_space: By default an unbounded Box.
    :param action_space: By default discrete for whole numbers and text, and otherwise a Box over the logged range.
    :param action_probabilities: The logger's probability (for a Box, density) of each action taken.
    :param action_masks: Shape ``(steps, choices)``, true where an action was legal.
    """
    steps = len(check.as_numbers(rewards, "rewards"))
    if steps == 0:
        raise ValueError("The arrays are empty: there must be at least one step.")
    ended, cut_off = (
        check.as_flags(check.one_a_row(flags, steps, name), in_array(name))
        for name, flags in (("terminated", terminated), ("truncated", truncated))
    )

    if observation_space is None:
        space = box_like(map_parts(lambda part: check.as_numbers(part, "observations"), observations))
    else:
        space = check.supported_space(observation_space, "observation")
    if isinstance(observation_space, spaces.Tuple):
        observations, next_observations = _tuple_parts(observations), _tuple_parts(next_observations)
    observations = check.as_members(observations, space, "observation", in_array("observations"))
    check.check_rows(observations, steps, "observations", _ONE_A_STEP)
    if next_observations is not None:
        next_observations = check.shaped(next_observations, space, "next_observations")
        check.check_rows(next_observations, steps, "next_observations", "one for each reward")

    given_space = None if action_space is None else check.supported_space(action_space, "action")
    choices = None if action_masks is None else check.as_numbers(action_masks, "action_masks").shape[-1]
    actions, action_space, labels = _read_actions(actions, given_space, choices)
    check.check_rows(actions, steps, "actions", "one for each reward")
    per_step = check.step_arrays(actions, rewards, action_probabilities, action_masks, action_space, in_array)

    rows = Rows(observations, ended | cut_off, ended, per_step, next_observations)
    notes = [] if rows.last[-1] else ["The last episode has no end flag, and counts as cut off."]
    return assemble(rows, space, in_array("next_observations"), notes) | {
        "action_space": action_space,
        "labels": labels,
        "inferred_observation_space": observation_space is None,
        "inferred_action_space": given_space is None,
    }


def _tuple_parts(observations: Any) -> Any:
    """Accept a tuple of arrays, or rows that are each a tuple, as an environment returns them."""
    if observations is None or isinstance(observations, tuple | Mapping):
        return observations
    return keyed(zip(*observations, strict=True))


def _read_actions(actions: Any, space: spaces.Space | None, choices: int | None) -> tuple[Any, spaces.Space, Labels]:
    array = np.asarray(actions)
    is_text = array.ndim > 0 and array.size > 0 and all(isinstance(action, str) for action in array.flat)
    if not is_text:
        array = check.as_numbers(array, "actions")
        if space is not None:
            return array, space, Labels()
    if array.ndim > 2 or array.size == 0:
        raise ValueError(
            f"actions has shape {array.shape}. Give one row a step, and action_space if rows are not flat."
        )
    if is_text and choices is not None:
        raise ValueError("Masks need the order of the actions. Give each action as its position in the mask.")
    columns: list[Column] = []
    for column in array.reshape(len(array), -1).T:
        spellings, codes = np.unique(column, return_inverse=True) if is_text else (None, column)
        columns.append(column if spellings is None else Text.merged(codes, spellings.tolist()))
    names = ["action"] if len(columns) == 1 else [f"action[{position}]" for position in range(len(columns))]
    numbers, space, categories = encode_actions(columns, names, space, {}, in_array("actions"), choices)
    return numbers, space, Labels(action_columns=tuple(names), categories=categories) if categories else Labels()
