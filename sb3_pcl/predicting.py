"""Asking a model what to do."""

from typing import Any

import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm

from sb3_pcl.base_policy import LevelsPolicy
from sb3_pcl.memory import State


class Predicts(BaseAlgorithm):
    """The part of an algorithm that passes a user's questions to its policy."""

    policy: LevelsPolicy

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
