"""Fitting logs to a model's spaces, and an environment's observations to a model made from logs."""

import warnings
from dataclasses import replace
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space, maybe_transpose
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper

from sb3_pcl.actions import ActionCodec
from sb3_pcl.episodes import Episodes
from sb3_pcl.episodes.labels import Labels
from sb3_pcl.episodes.parts import width_of
from sb3_pcl.masks import carried, packed
from sb3_pcl.observations import ObservationLayout
from sb3_pcl.policies import PCLPolicy
from sb3_pcl.trajectories import Trajectories


class SpacesOnly(gym.Env):
    """Stands in where SB3 insists on an environment and there is none."""

    def __init__(self, observation_space: spaces.Space, action_space: spaces.Space) -> None:
        self.observation_space, self.action_space = observation_space, action_space

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[Any, dict]:
        layout = ObservationLayout(self.observation_space)
        parts = [np.zeros(space.shape, space.dtype) for space in layout.spaces]
        return tuple(parts) if isinstance(self.observation_space, spaces.Tuple) else layout.join(parts), {}

    def step(self, action: Any) -> Any:
        raise ValueError("A model that learns from logs has no environment to step: give the callback one of its own.")


def conformed(observations: Any, source: ObservationLayout, target: ObservationLayout) -> Any:
    """A batch of observations, with the same numbers in the shapes of another space."""
    parts = source.split(observations)
    if source.keys != target.keys or _sizes(source) != _sizes(target):
        if width_of(source.space) != width_of(target.space) or (source.keys and target.keys):
            raise ValueError(f"Observations from {source.space} do not fit {target.space}.")
        table = np.concatenate(
            [part.reshape(len(part), size) for part, size in zip(parts, _sizes(source), strict=True)], 1
        )
        parts = np.split(table, np.cumsum(_sizes(target))[:-1], axis=1)
    return target.join(
        [
            (maybe_transpose(part, space) if part.ndim == 4 else part).reshape(len(part), *space.shape)
            for part, space in zip(parts, target.spaces, strict=True)
        ]
    )


def _sizes(layout: ObservationLayout) -> list[int]:
    return [width_of(space) for space in layout.spaces]


def as_kept_trajectories(episodes: Episodes, policy: PCLPolicy, labels: Labels) -> Trajectories:
    """Episodes in a policy's spaces and units. Values outside those spaces are refused."""
    theirs = episodes.labels
    labels.require_alike(theirs)
    shape, actions = policy.action_space.shape or (), episodes.actions
    if actions[0].size != policy.codec.dimensions:
        raise ValueError(f"Actions from {episodes.action_space} do not fit {policy.action_space}.")
    if labels.action_labels and labels.action_labels != theirs.action_labels and theirs.action_columns:
        raise ValueError(
            f"These logs' action labels differ from the model's: read them with categories={dict(labels.categories)}."
        )
    meant = theirs if not labels.action_labels and means_its_numbers(theirs, policy.action_space) else Labels()
    actions, illegal = meant.decode_actions(actions), None
    if episodes.action_masks is not None and policy.codec.choices is not None:
        codec = ActionCodec(episodes.action_space)

        def convert(levels: np.ndarray) -> np.ndarray:
            return policy.codec.encode(meant.decode_actions(codec.decode(levels)))

        illegal = packed(carried(episodes.action_masks, codec, policy.codec, convert))
    if policy.codec.choices is None and np.abs(policy.codec.encode(actions)).max() > 1.001:
        raise ValueError(
            f"These logs' actions go outside the model's, {policy.action_space}. Check their units, or make a new "
            "model with a wider action_space."
        )
    same_spaces = (episodes.observation_space, episodes.action_space) == (policy.layout.space, policy.action_space)
    if actions is not episodes.actions or not same_spaces:
        episodes = replace(  # validates again, now against the policy's spaces
            episodes,
            observations=conformed(episodes.observations, ObservationLayout(episodes.observation_space), policy.layout),
            actions=actions.reshape(-1, *shape),
            observation_space=policy.layout.space,
            action_space=policy.action_space,
            action_masks=None,
            labels=Labels(),
            copy=False,
        )
    actions = policy.codec.encode(episodes.actions)
    observations: Any = episodes.observations
    columns = episodes.rewards, episodes.lengths, episodes.terminated
    return Trajectories(observations, actions, *columns, len(episodes), illegal)


def means_its_numbers(labels: Labels, space: spaces.Space) -> bool:
    """Whether labels such as {10, 20} are themselves actions of this space, or stand for its actions 0 and 1."""
    if not labels.action_labels:
        return False
    codec = ActionCodec(space)
    if codec.choices is not None and all(
        each is None or len(each) == n for each, n in zip(labels.action_labels, codec.choices, strict=True)
    ):
        warnings.warn(f"The actions 0, 1, ... are taken to be {labels.action_labels}.", stacklevel=4)
        return False
    if any(isinstance(each[0], str) for each in labels.action_labels if each):
        raise ValueError(
            f"The action labels {labels.action_labels} do not match {space}: list them all in categories=."
        )
    return True


class Conformed(VecEnvWrapper):
    """Shows an environment's observations as the plain rows of numbers that a table held."""

    def __init__(self, venv: VecEnv, observation_space: spaces.Space) -> None:
        super().__init__(venv, observation_space)
        self._layouts = ObservationLayout(venv.observation_space), ObservationLayout(observation_space)

    def _convert(self, observations: Any) -> np.ndarray:
        return conformed(observations, *self._layouts).astype(self.observation_space.dtype)

    def reset(self) -> np.ndarray:
        return self._convert(self.venv.reset())

    def step_wait(self) -> Any:
        observations, rewards, dones, infos = self.venv.step_wait()
        for info in infos:
            if "terminal_observation" in info:
                final, _ = self._layouts[0].as_batch(info["terminal_observation"])
                info["terminal_observation"] = self._convert(self._layouts[0].join(final))[0]
        return self._convert(observations), rewards, dones, infos


def showing(env: VecEnv, own: ObservationLayout) -> VecEnv:
    """The environment, if the network can read its observations as they are, or else wrapped so that it can."""
    theirs = ObservationLayout(env.observation_space)

    def alike(a: spaces.Space, b: spaces.Space) -> bool:
        both_boxes = isinstance(a, spaces.Box) and isinstance(b, spaces.Box)
        return a == b or (both_boxes and a.shape == b.shape and is_image_space(a) == is_image_space(b))

    if own.keys == theirs.keys and all(map(alike, own.spaces, theirs.spaces)):
        return env
    if (
        not isinstance(own.space, spaces.Box)
        or len(own.space.shape) > 1
        or width_of(own.space) != width_of(theirs.space)
    ):
        raise ValueError(f"The environment's observations, {theirs.space}, do not fit the logs', {own.space}.")
    return Conformed(env, own.space)
