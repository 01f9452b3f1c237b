"""Models whose spaces and labels come from logs, and their move into an environment."""

from contextlib import suppress
from dataclasses import replace
from typing import Any, Self

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.save_util import load_from_zip_file
from stable_baselines3.common.type_aliases import GymEnv
from stable_baselines3.common.vec_env import unwrap_vec_normalize

from sb3_pcl import arguments
from sb3_pcl.adapting import SpacesOnly, as_kept_trajectories, conformed, showing
from sb3_pcl.episodes import Episodes, Labels
from sb3_pcl.episodes.fingerprints import fingerprints
from sb3_pcl.episodes.replay_buffers import fields_of
from sb3_pcl.observations import ObservationLayout
from sb3_pcl.offline import LearnsFromLogs
from sb3_pcl.policies import PCLPolicy
from sb3_pcl.trajectories import Trajectories
from sb3_pcl.widening import Widening


class MadeFromLogs(LearnsFromLogs):
    """The part of ``PCL`` that matters only after :meth:`from_episodes`."""

    #: The observation space, action space and labels that the model was made with, if it was made from logs.
    _origin: tuple[spaces.Space, spaces.Space, Labels] | None = None
    #: The environment's observation space, where the network reads a table's rows instead.
    _env_observation_space: spaces.Space | None = None

    @classmethod
    def from_episodes(cls, policy: str | type[PCLPolicy], episodes: Episodes, **kwargs: Any) -> Self:
        """A model that holds these episodes and has no environment. ``kwargs`` are the constructor's."""
        arguments.check_subclass("episodes", type(episodes), Episodes)
        stand_in = SpacesOnly(episodes.observation_space, episodes.action_space)
        # A class gets past SB3's refusal of "MlpPolicy" for a Dict, which is how Episodes holds a Tuple.
        model = cls(cls.policy_aliases.get(policy, policy), stand_in, **kwargs)  # type: ignore[arg-type]
        model.env, model.labels = None, episodes.labels
        model._origin = model.observation_space, model.action_space, episodes.labels
        return model.add_episodes(episodes)

    @property
    def original_labels(self) -> Labels:
        """The labels of the logs that the model was made from. ``labels`` loses the actions' at ``set_env``."""
        return self.labels if self._origin is None else self._origin[2]

    def add_episodes(self, episodes: Episodes) -> Self:
        arguments.check_subclass("episodes", type(episodes), Episodes)
        self.original_labels.require_same_order(episodes.labels)
        return super().add_episodes(episodes)

    def _observation_for_policy(self, observation: Any) -> Any:
        if self._env_observation_space is not None:
            theirs = ObservationLayout(self._env_observation_space)
            with suppress(ValueError, TypeError):  # not the environment's form, so the table's
                parts, batched = theirs.as_batch(observation)
                pairs = zip(parts, theirs.spaces, strict=True)
                if all(np.can_cast(part.dtype, space.dtype, "same_kind") for part, space in pairs):
                    rows = conformed(theirs.join(parts), theirs, self.policy.layout)
                    return rows if batched else rows[0]
        return self.labels.encode_observation(observation)

    def _actions_for_user(self, actions: np.ndarray) -> np.ndarray:
        return self.labels.decode_actions(actions)

    def set_env(self, env: GymEnv | str, force_reset: bool = True) -> None:
        """As in SB3. A model made from logs takes any number of environments, with any spaces that fit its own."""
        if self._origin is None:
            super().set_env(env, force_reset)
            return
        given, is_first = self._wrap_env(self._checked_env(env, self.verbose), self.verbose), self.env is None
        wrapped, normalizer = showing(given, self.policy.layout), unwrap_vec_normalize(given)
        if normalizer is not None and (normalizer.norm_obs or normalizer.norm_reward):
            raise ValueError("A model made from logs works in raw units and normalises them: leave out VecNormalize.")
        theirs, own = (wrapped.observation_space, wrapped.action_space), (self.observation_space, self.action_space)
        changes_policy = theirs != own or bool(self.labels.action_labels)
        if changes_policy or wrapped.num_envs != self.n_envs:
            stored = self.replay_buffer.trajectories()
            if changes_policy:
                stored = self._adopt(*theirs).trajectories(stored)
            self.n_envs = wrapped.num_envs
            self._replace_buffer(stored)
        if wrapped is not given:
            self._env_observation_space = given.observation_space
        super().set_env(wrapped, force_reset)
        if is_first:
            self.set_random_seed(self.seed)

    def _adopt(self, observation_space: spaces.Space, action_space: spaces.Space) -> Widening:
        # The default widths depend on the spaces, and the old weights must fit.
        policy_kwargs: Any = self.policy_kwargs | {"net_arch": self.policy.net_arch}
        policy: Any = self.policy_class(observation_space, action_space, self.lr_schedule, **policy_kwargs)
        widening = Widening(self.policy, policy, self.labels)
        policy.to(self.device).load_state_dict(widening.state_dict())
        self.policy, self.policy_kwargs = policy, policy_kwargs
        self.observation_space, self.action_space = observation_space, action_space
        # From here on the answers are the environment's actions.
        labels = self.labels
        categories = {name: each for name, each in labels.categories.items() if name not in labels.action_columns}
        self.labels = replace(labels, categories=categories)
        return widening

    def _fitted(self, saved: Trajectories, observation_space: spaces.Space, action_space: spaces.Space) -> Trajectories:
        """A buffer that was saved before ``set_env`` changed the spaces still fits."""
        if self._origin is None or not len(saved.lengths):
            return super()._fitted(saved, observation_space, action_space)
        is_from_origin = (observation_space, action_space) == self._origin[:2]
        if not is_from_origin:
            super()._fitted(saved, observation_space, action_space)
        labels = self._origin[2] if is_from_origin else Labels()
        episodes = Episodes(**fields_of(saved, observation_space, action_space), labels=labels, copy=False)
        fitted = as_kept_trajectories(episodes, self.policy, self.labels)._replace(kept=saved.kept)
        self.logged_episodes = np.union1d(self.logged_episodes, fingerprints(episodes))
        return fitted

    def set_parameters(
        self, load_path_or_dict: Any, exact_match: bool = True, device: th.device | str = "auto"
    ) -> None:
        """As in SB3. Weights from before ``set_env`` changed the action space are refused, though they would fit."""
        parameters = load_path_or_dict
        if not isinstance(parameters, dict):
            _, parameters, _ = load_from_zip_file(load_path_or_dict, device=device, load_data=False)
        ends = parameters.get("policy", {}).get("action_ends")
        if self._origin is not None and ends is not None and not th.equal(ends.cpu(), self.policy.action_ends.cpu()):
            raise ValueError(
                f"These weights are for actions from {ends[0].tolist()} to {ends[1].tolist()}, not for "
                f"{self.action_space}. Use load(path, env), which carries them over."
            )
        had_clone = self.policy.support is not None
        super().set_parameters(parameters, exact_match, device)
        if self._memory is not None and self.policy.support is not None and not had_clone:
            self._last_obs = None  # the clone has no memory of the episodes under way, so start new ones

    @classmethod
    def _takes_any_env(cls, saved: dict[str, Any]) -> bool:
        return "_origin" in saved
