"""Asking a model what to do."""

import warnings
from typing import Any

import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm

from sb3_pcl.base_policy import LevelsPolicy
from sb3_pcl.memory import State


class Predicts(BaseAlgorithm):
    """The part of an algorithm that passes a user's questions to its policy."""

    policy: LevelsPolicy
    #: Whether the model has learned with masks, and so has never found out what is illegal.
    used_masks = False

    def predict(
        self,
        observation: Any,
        state: State | None = None,
        episode_start: np.ndarray | None = None,
        deterministic: bool = False,
        action_masks: Any = None,
    ) -> tuple[np.ndarray, State | None]:
        """As in SB3. A model made from a table also takes rows by column name, and answers in the table's labels.

        :param state: With memory, what the last call returned, or None to start.
        :param episode_start: With memory, True for each observation that begins an episode.
        :param action_masks: True for each legal choice, in sb3-contrib's layout.
        """
        if self.used_masks and action_masks is None:
            warnings.warn(
                "This model learned with action masks, so without them it may choose illegal actions. Pass "
                "action_masks, as sb3-contrib's evaluate_policy does, or train with learn(use_masking=False).",
                stacklevel=2,
            )
        observation = self._observation_for_policy(observation)
        actions, state = self.policy.predict(observation, state, episode_start, deterministic, action_masks)
        return self._actions_for_user(actions), state

    def action_probabilities(
        self, observation: Any, action_masks: Any = None, state: State | None = None, episode_start: Any = None
    ) -> np.ndarray:
        """The probability of each action, for what ``predict`` takes. See the policy's method for the shape."""
        observation = self._observation_for_policy(observation)
        return self.policy.action_probabilities(observation, action_masks, state, episode_start)

    def _observation_for_policy(self, observation: Any) -> Any:
        return observation

    def _actions_for_user(self, actions: np.ndarray) -> np.ndarray:
        return actions
