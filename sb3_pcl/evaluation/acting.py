"""Asking any policy with SB3's ``predict`` what it would do, in the terms of the logs."""

import inspect
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3 import DQN

from sb3_pcl.adapting import conformed, means_its_numbers
from sb3_pcl.base_policy import LevelsPolicy
from sb3_pcl.episodes import Episodes, Labels
from sb3_pcl.episodes.labels import positions_in
from sb3_pcl.episodes.parts import map_parts, unflatten, width_of
from sb3_pcl.episodes.recording import Actor, seeded
from sb3_pcl.episodes.walking import abreast, remembers_actions, told_of
from sb3_pcl.evaluation.fitted_q import numbered
from sb3_pcl.evaluation.steps import Steps, Timeline
from sb3_pcl.observations import ObservationLayout, category_bounds, require_finite

_NUMBERS_AT_ONCE = 1 << 16


class Candidate:
    """The policy under test. It takes rows of ``Steps.states`` and answers with rows of ``Steps.actions``."""

    def __init__(self, policy: Any, episodes: Episodes, deterministic: bool) -> None:
        if not callable(getattr(policy, "predict", None)):
            raise ValueError(f"policy must have SB3's predict(), but it is a {type(policy).__name__}.")
        self.policy, self.episodes, self.deterministic = policy, episodes, deterministic
        self._layout = ObservationLayout(episodes.observation_space)
        self._categorical = [category_bounds(space) is not None for space in self._layout.spaces]
        self._own_layout = ObservationLayout(getattr(policy, "observation_space", None) or episodes.observation_space)
        self._takes_masks = "action_masks" in inspect.signature(policy.predict).parameters
        self._width = width_of(episodes.action_space)
        self._recurrent, self._network = False, getattr(policy, "policy", policy)
        own_labels = getattr(policy, "labels", None)
        self._own_labels = own_labels = own_labels if isinstance(own_labels, Labels) else Labels()
        own_labels.require_alike(episodes.labels)
        if not own_labels.action_labels:
            getattr(policy, "original_labels", own_labels).require_same_order(episodes.labels)
        own_space = getattr(policy, "action_space", None)
        if own_space is not None:
            _check_actions(own_space, episodes.action_space)
        self._answers_in_labels = (
            own_space is None or bool(own_labels.action_labels) or means_its_numbers(episodes.labels, own_space)
        )
        self._origin, self._unit = np.zeros(1), np.ones(1)
        if isinstance(space := episodes.action_space, spaces.Box):
            logged = episodes.actions.reshape(-1, self._width)
            bounded = space.is_bounded()
            low = (space.low.ravel() if bounded else logged.min(0)).astype(np.float64)
            high = (space.high.ravel() if bounded else logged.max(0)).astype(np.float64)
            self._origin, self._unit = (low + high) / 2, np.where(high > low, (high - low) / 2, 1.0)

    def seeded(self, seed: int) -> AbstractContextManager[None]:
        """Seed the policy's sampling for a while, then put the global generators back."""
        return seeded(seed, self.policy.action_space if isinstance(self.policy, DQN) else None)

    def act(self, states: np.ndarray, masks: np.ndarray | None, memory: Any = None) -> tuple[np.ndarray, Any]:
        """Actions for a batch of states, and a recurrent policy's memory, which is None at the start."""
        options: dict[str, Any] = {"action_masks": masks} if self._takes_masks and masks is not None else {}
        if memory is not None:
            options |= {"state": memory, "episode_start": np.zeros(len(states), bool)}
        space = self.episodes.observation_space
        dtypes = {key: part.dtype for key, part in space.items()} if isinstance(space, spaces.Dict) else space.dtype
        observations = self._conformed(map_parts(np.ndarray.astype, unflatten(states, space), dtypes))
        answer = self.policy.predict(observations, deterministic=self.deterministic, **options)
        if not isinstance(answer, tuple) or len(answer) != 2 or np.size(answer[0]) != len(states) * self._width:
            raise ValueError(
                "As in SB3, predict() must take a batch of observations and return (actions, state), with an action "
                f"from {self.episodes.action_space} for each."
            )
        return self._scaled(self._without_labels(np.reshape(answer[0], (len(states), self._width)))), answer[1]

    def _conformed(self, observations: Any) -> Any:
        return conformed(observations, self._layout, self._own_layout)

    def _without_labels(self, actions: np.ndarray) -> np.ndarray:
        """A label that the logs lack becomes -1: an action that was never logged."""
        columns = list(actions.T)
        for position, labels in enumerate(self.episodes.labels.action_labels if self._answers_in_labels else ()):
            if labels is not None and (actions.dtype.kind in "OU" or not isinstance(labels[0], str)):
                columns[position] = positions_in(labels, columns[position].tolist())
        try:
            numbers = np.stack(columns, axis=1).astype(np.float64)
        except ValueError as error:
            raise ValueError(f"The policy answers {actions[0]}, but these logs' actions have no labels.") from error
        require_finite(numbers, "The policy's action")
        if not isinstance(self.episodes.action_space, spaces.Box) and (numbers % 1).any():
            raise ValueError(f"The policy's actions have fractions, unlike the logs', {self.episodes.action_space}.")
        return numbers

    def _scaled(self, actions: np.ndarray) -> np.ndarray:
        return ((actions - self._origin) / self._unit).astype(np.float32)

    def steps(self, timeline: Timeline) -> Steps:
        """The logs, with what the policy would do in each of their states."""
        episodes = self.episodes
        tables = [part.reshape(len(part), -1) for part in self._layout.split(episodes.observations)]
        states = tables[0] if len(tables) == 1 else np.concatenate(tables, axis=1)
        masks = None if episodes.action_masks is None else _for_each_state(episodes.action_masks, timeline)
        self._recurrent = self.act(states[:1], None if masks is None else masks[:1])[1] is not None
        logged = self._scaled(episodes.actions.reshape(-1, self._width))
        return Steps(
            timeline.lengths,
            timeline.terminated,
            timeline.gamma,
            timeline.horizon,
            states=states,
            categorical=np.repeat(self._categorical, [table.shape[1] for table in tables]),
            actions=np.concatenate([logged, self._act_everywhere(states, masks, timeline)]),
            continuous=isinstance(episodes.action_space, spaces.Box),
            rewards=episodes.rewards.astype(np.float64),
            masks=masks,
            recurrent=self._recurrent and len(timeline.discounts) > 1,
        )

    def _act_everywhere(self, states: np.ndarray, masks: np.ndarray | None, timeline: Timeline) -> np.ndarray:
        batch = max(1, min(_NUMBERS_AT_ONCE // states.shape[1], 4096))
        if isinstance(self.policy, DQN) and not self.deterministic:
            batch = 1  # DQN tosses one coin for a whole batch
        if self._recurrent:
            return self._act_along_episodes(states, masks, timeline, batch)
        asked = places = np.arange(len(states))
        # A one-hot input costs as much as there are states, so ask once for each. Other policies may sample regardless.
        if self.deterministic and isinstance(self._network, LevelsPolicy) and all(self._categorical):
            asked, places = numbered(states if masks is None else np.hstack([states, np.packbits(masks, axis=1)]))
        batches = np.split(asked, range(batch, len(asked), batch))
        answers = [self.act(states[rows], None if masks is None else masks[rows])[0] for rows in batches]
        return np.concatenate(answers)[places]

    def _act_along_episodes(
        self, states: np.ndarray, masks: np.ndarray | None, timeline: Timeline, batch: int
    ) -> np.ndarray:
        """The next state followed the logger's action, so that is the one to remember."""
        taken = None
        if remembers_actions(self._network):
            taken = _for_each_state(self._logged_in_own_terms(), timeline)
        answers, memory = np.zeros((len(states), self._width), np.float32), None
        for time, rows, going in abreast(timeline.lengths + 1, batch):
            actions, memory = self.act(states[rows], None if masks is None else masks[rows], memory if time else None)
            answers[rows[going]] = actions[going]
            if taken is not None:
                memory = told_of(self._network, memory, taken[rows])
        return answers

    def _logged_in_own_terms(self) -> np.ndarray:
        """The logged actions as the policy's network numbers them: the inverse of ``_without_labels``."""
        actions, unlabelled = self.episodes.actions.reshape(-1, self._width).astype(np.float64), [None] * self._width
        theirs = self.episodes.labels.action_labels if self._answers_in_labels else ()
        columns = zip(actions.T, theirs or unlabelled, self._own_labels.action_labels or unlabelled, strict=True)
        for column, labels, own in columns:
            if labels or own:
                kinds, kind_of_step = np.unique(column, return_inverse=True)
                meant = [labels[int(kind)] for kind in kinds] if labels else kinds.tolist()
                if own or not isinstance(meant[0], str):
                    column[:] = np.array(positions_in(own, meant) if own else meant)[kind_of_step]
        return actions

    def logger_probabilities(self) -> np.ndarray | None:
        """Those in the logs. A density is for actions in [-1, 1]."""
        logged = self.episodes.action_probabilities
        return None if logged is None else logged.astype(np.float64) * self._unit.prod()

    def own_probabilities(self) -> np.ndarray | None:
        """How likely a sampling policy is to take each logged discrete action, if it can say exactly."""
        episodes = self.episodes
        is_opaque = self._recurrent and not remembers_actions(self._network)
        if self.deterministic or is_opaque or isinstance(episodes.action_space, spaces.Box):
            return None
        fields = {name: getattr(episodes, name) for name in ("actions", "action_masks", "lengths")}
        fields["observations"] = map_parts(np.array, self._conformed(episodes.observations))  # torch wants it writable
        fields["actions"] = np.array(fields["actions"])
        return Actor(self.policy, episodes.action_space, deterministic=False).probabilities(fields)


def _for_each_state(per_step: np.ndarray, timeline: Timeline) -> np.ndarray:
    """A final state has no step of its own, so it borrows the one before."""
    return np.repeat(per_step, 1 + (timeline.times == timeline.lengths[timeline.episode] - 1), axis=0)


def _check_actions(own: spaces.Space, logged: spaces.Space) -> None:
    if width_of(own) != width_of(logged) or isinstance(own, spaces.Box) != isinstance(logged, spaces.Box):
        raise ValueError(f"The policy's actions, {own}, do not fit the logs', {logged}.")
