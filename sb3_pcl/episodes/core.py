"""The ``Episodes`` type."""

import inspect
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import KW_ONLY, InitVar, dataclass, field, fields
from functools import cached_property, wraps
from typing import Any, ParamSpec

import numpy as np
from gymnasium import spaces

from sb3_pcl.episodes import arrays, minari_datasets, recording, replay_buffers, table
from sb3_pcl.episodes import validation as check
from sb3_pcl.episodes.labels import Labels
from sb3_pcl.episodes.parts import Caution, Fields, Observations, counted, map_parts
from sb3_pcl.episodes.summary import Spread, Summary, count_actions, describe_inference
from sb3_pcl.episodes.validation import in_array
from sb3_pcl.storage import PathOrFile, load_archive, save_archive, space_from_json, space_to_json

_KIND = "set of episodes"
_SUFFIX = ".zip"
_VERSION = 1
_PER_STEP = ("actions", "rewards", "action_probabilities", "action_masks")
_PER_EPISODE = ("lengths", "terminated")
_SPACES = ("observation_space", "action_space")
_PLAIN_DATA = ("inferred_observation_space", "inferred_action_space", "time_limit", "notes")

_Arguments = ParamSpec("_Arguments")


def _constructor(reader: Callable[_Arguments, Fields]) -> "staticmethod[_Arguments, Episodes]":
    """Offer a reader as a method of ``Episodes``, with the reader's signature and documentation."""

    @wraps(reader)
    def construct(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> "Episodes":
        episodes = Episodes(**reader(*args, **kwargs), copy=False)
        for note in episodes.notes:
            if isinstance(note, Caution):
                warnings.warn(note, stacklevel=2)
        return episodes

    vars(construct)["__signature__"] = inspect.signature(reader).replace(return_annotation="Episodes")
    return staticmethod(construct)


@dataclass(frozen=True, eq=False, repr=False)
class Episodes:
    """Validated, immutable episodes, end to end. An episode of T steps has T + 1 observations::

        lengths       3             1
        observations  s0 s1 s2 s3   s0 s1
        actions       a0 a1 a2      a0
        rewards       r0 r1 r2      r0

    :param observations: Shape ``(steps + episodes, ...)``, or a mapping of such arrays for a Dict space.
    :param actions: Shape ``(steps, *action_space.shape)``, members of ``action_space``.
    :param rewards: Shape ``(steps,)``.
    :param lengths: Steps in each episode.
    :param terminated: For each episode. False means that it was cut off, so its last observation has a future.
    :param observation_space: A Tuple space is held as a Dict space with the keys "0", "1" and so on.
    :param action_probabilities: Shape ``(steps,)``: the logger's probability, or density, of the action taken.
    :param action_masks: Shape ``(steps, choices)``, true where an action was legal, as in sb3-contrib.
    :param labels: The user's column names, categories and action labels.
    :param inferred_observation_space: Whether the space came from the data; so too ``inferred_action_space``.
    :param time_limit: The longest that an episode may last, if known. A verdict counts no further.
    :param notes: What the reader split, left out or assumed.
    :param copy: False hands the arrays over: the caller must not change them afterwards.
    """

    observations: Observations
    actions: np.ndarray
    rewards: np.ndarray
    lengths: np.ndarray
    terminated: np.ndarray
    observation_space: spaces.Space
    action_space: spaces.Space
    _: KW_ONLY
    action_probabilities: np.ndarray | None = None
    action_masks: np.ndarray | None = None
    labels: Labels = field(default_factory=Labels)
    inferred_observation_space: bool = False
    inferred_action_space: bool = False
    time_limit: int | None = None
    notes: Sequence[str] = ()
    copy: InitVar[bool] = True

    from_table = _constructor(table.from_table)
    from_arrays = _constructor(arrays.from_arrays)
    from_minari = _constructor(minari_datasets.from_minari)
    from_replay_buffer = _constructor(replay_buffers.from_replay_buffer)
    collect = _constructor(recording.collect)

    def __post_init__(self, copy: bool) -> None:
        observation_space = deepcopy(check.supported_space(self.observation_space, "observation"))
        action_space = deepcopy(check.supported_space(self.action_space, "action"))
        lengths = check.as_lengths(self.lengths)
        steps = int(lengths.sum())
        terminated = check.as_flags(
            check.one_a_row(self.terminated, len(lengths), "terminated"), in_array("terminated")
        )
        observations = check.as_members(self.observations, observation_space, "observation", in_array("observations"))
        check.check_rows(observations, steps + len(lengths), "observations", "one more than its steps for each episode")
        per_step = check.step_arrays(
            self.actions, self.rewards, self.action_probabilities, self.action_masks, action_space, in_array
        )
        check.check_rows(per_step["actions"], steps, "actions", "the sum of the lengths")

        def sealed(array: np.ndarray) -> np.ndarray:
            array = array.copy() if copy else np.ascontiguousarray(array).view()
            array.flags.writeable = False
            return array

        checked = {"observations": observations, "lengths": lengths, "terminated": terminated, **per_step}
        vars(self).update({name: map_parts(sealed, values) for name, values in checked.items()})
        vars(self).update(observation_space=observation_space, action_space=action_space, notes=tuple(self.notes))

    def __len__(self) -> int:
        return len(self.lengths)

    def __repr__(self) -> str:
        if isinstance(self.observations, Mapping):
            shapes: Any = {key: part.shape for key, part in self.observations.items()}
        else:
            shapes = self.observations.shape
        return (
            f"Episodes({counted(len(self), 'episode')}, {counted(self.n_steps, 'step')}, observations={shapes}, "
            f"action_space={self.action_space}, mean return {self.returns.mean():.6g})"
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuild, (self._fields(),)  # or the copy's arrays would be writeable

    def __iter__(self) -> Iterator["Episodes"]:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, which: int | slice | Sequence[int] | np.ndarray) -> "Episodes":
        """Some of the episodes, chosen as from a NumPy array: ``logs[:10]``, ``logs[logs.returns > 0]``."""
        lengths = np.atleast_1d(self.lengths[which])
        first_steps = np.atleast_1d(self._first_steps[which])
        steps = _ranges(first_steps, lengths)
        states = _ranges(first_steps + np.searchsorted(self._first_steps, first_steps), lengths + 1)
        chosen = self._fields()
        chosen |= {name: chosen[name][steps] for name in _PER_STEP if chosen[name] is not None}
        chosen |= {name: np.atleast_1d(chosen[name][which]) for name in _PER_EPISODE}
        return _rebuild(chosen | {"observations": map_parts(lambda part: part[states], self.observations)})

    def _fields(self) -> Fields:
        return {entry.name: getattr(self, entry.name) for entry in fields(self)}

    @cached_property
    def _first_steps(self) -> np.ndarray:
        return self.lengths.cumsum() - self.lengths

    @property
    def n_steps(self) -> int:
        return len(self.rewards)

    @cached_property
    def returns(self) -> np.ndarray:
        """Each episode's sum of rewards, with no discount."""
        returns = np.add.reduceat(self.rewards, self._first_steps, dtype=np.float64)
        returns.flags.writeable = False
        return returns

    def split(self, held_out: float = 0.2, seed: int | None = 0) -> tuple["Episodes", "Episodes"]:
        """Deal whole episodes at random into a training set and a held-out set, each with at least one.

        :param held_out: The share of the episodes in the second set.
        """
        if not 0 < held_out < 1:
            raise ValueError(f"held_out must be a share between 0 and 1, not {held_out}.")
        if len(self) < 2:
            raise ValueError("A single episode cannot be split. Log more, or cut it into parts with time_limit.")
        size = min(max(round(held_out * len(self)), 1), len(self) - 1)
        is_held_out = np.random.default_rng(seed).permutation(len(self)) < size
        return self[~is_held_out], self[is_held_out]

    def summary(self) -> Summary:
        """Counts, returns, endings and action coverage, and all that the reader inferred, split or left out."""
        inferred_actions = self.action_space if self.inferred_action_space else None
        notes = [*describe_inference(self.inferred_observation_space, inferred_actions, self.labels), *self.notes]
        if outside := check.rows_outside(self.observations, self.observation_space):
            notes.append(f"Kept {counted(outside, 'observation')} outside the bounds of the observation space.")
        return Summary(
            episodes=len(self),
            steps=self.n_steps,
            terminated=int(self.terminated.sum()),
            cut_off=int((~self.terminated).sum()),
            lengths=Spread.of(self.lengths),
            returns=Spread.of(self.returns),
            observation_space=str(self.observation_space),
            action_space=str(self.action_space),
            action_counts=count_actions(self.actions, self.action_space, self.labels),
            notes=tuple(map(str, notes)),
        )

    def save(self, path: PathOrFile) -> None:
        """Write a versioned zip without pickle, atomically. A path with no suffix gains ``.zip``."""
        held = self._fields()
        header = {name: held[name] for name in _PLAIN_DATA} | {name: space_to_json(held[name]) for name in _SPACES}
        saved = {name: held[name] for name in _PER_STEP + _PER_EPISODE if held[name] is not None}
        if isinstance(self.observations, Mapping):
            saved |= {f"observations/{key}": part for key, part in self.observations.items()}
        else:
            saved["observations"] = self.observations
        save_archive(path, _SUFFIX, _KIND, _VERSION, header | {"labels": self.labels.to_json()}, saved)

    @classmethod
    def load(cls, path: PathOrFile) -> "Episodes":
        """Read what :meth:`save` wrote, and validate it again. Nothing in the file is executed."""
        header, saved = load_archive(path, _SUFFIX, _KIND, _VERSION)
        try:
            held = {name: header[name] for name in _PLAIN_DATA}
            held |= {name: space_from_json(header[name]) for name in _SPACES}
            if isinstance(space := held["observation_space"], spaces.Dict):
                held["observations"] = {key: saved.pop(f"observations/{key}") for key in space}
            held |= saved
            return cls(**held, labels=Labels.from_json(header["labels"]), copy=False)
        except (KeyError, TypeError, ValueError) as error:
            raise ValueError(f"{path} is damaged: {error}") from error


def _rebuild(held: Fields) -> Episodes:
    return Episodes(**held, copy=False)


def _ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """``arange(start, start + length)`` for each pair, end to end."""
    return np.repeat(starts - (lengths.cumsum() - lengths), lengths) + np.arange(lengths.sum())
