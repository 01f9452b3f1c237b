"""Policies of known quality, with SB3's ``predict``."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces

Rule = Callable[[np.ndarray], np.ndarray]
"""From a batch of observations to a batch of actions."""


@dataclass
class Scripted:
    """Follows a rule. When it samples, a discrete action is uniform with probability ``noise``, and a Box action gets
    Gaussian noise of ``noise`` half-ranges, or is uniform if ``noise`` is 1."""

    rule: Rule
    observation_space: spaces.Space
    action_space: Any
    noise: float = 0.0

    def predict(self, observation: Any, deterministic: bool = False, **_: Any) -> tuple[np.ndarray, None]:
        single = np.shape(observation) == self.observation_space.shape
        actions = self.rule(np.asarray(observation)[None] if single else observation)
        if not deterministic:
            actions = self._disturbed(actions)
        actions = actions.astype(self.action_space.dtype)
        return actions[0] if single else actions, None

    def _disturbed(self, actions: np.ndarray) -> np.ndarray:
        space = self.action_space
        if isinstance(space, spaces.Discrete):
            explores = np.random.random(len(actions)) < self.noise
            return np.where(explores, np.random.randint(space.n, size=len(actions)), actions)
        if self.noise == 1:
            return np.random.uniform(space.low, space.high, actions.shape)
        return np.clip(np.random.normal(actions, self.noise * (space.high - space.low) / 2), space.low, space.high)

    def probabilities(self, observations: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """Of discrete actions, when it samples."""
        return self.noise / self.action_space.n + (1 - self.noise) * (self.rule(observations) == actions)


def cartpole_rules(rng: np.random.Generator) -> dict[str, Rule]:
    def leaning(*gains: float) -> Rule:
        weights = np.array(gains) * rng.uniform(0.7, 1.3, 4)
        return lambda states: states @ weights > 0

    return {"good": leaning(0.05, 0.2, 2, 0.6), "fair": leaning(0, 0, 1, 0.015), "bad": leaning(0, 1, 1, 0)}


def acrobot_rules(rng: np.random.Generator) -> dict[str, Rule]:
    def pumping(first: float, second: float, backward: int = 0) -> Rule:
        weights = np.array([first, second]) * rng.uniform(0.7, 1.3, 2)
        return lambda states: np.where(states[:, 4:] @ weights > 0, 2, backward)

    return {"good": pumping(-1, 0.5), "fair": pumping(-1, 0.5, backward=1), "bad": pumping(1, -0.3)}


def pendulum_rules(rng: np.random.Generator) -> dict[str, Rule]:
    def swinging(limit: float) -> Rule:
        stiffness, strength = 10 * rng.uniform(0.7, 1.3), limit * rng.uniform(0.9, 1)

        def rule(states: np.ndarray) -> np.ndarray:
            cos, sin, speed = states.T
            surplus_energy = speed**2 / 2 + 15 * (cos - 1)
            torque = np.where(cos > 0.9, -stiffness * sin - 2 * speed, -surplus_energy * speed)
            return np.clip(torque, -strength, strength)[:, None]

        return rule

    friction = rng.uniform(0.1, 0.5)
    return {"good": swinging(2), "fair": swinging(0.7), "bad": lambda states: np.clip(-friction * states[:, 2:], -2, 2)}


def tank_rules(rng: np.random.Generator) -> dict[str, Rule]:
    def filling_to(level: float, rate: int) -> Rule:
        goal = level * rng.uniform(0.8, 1.2)
        return lambda states: rate * (states[:, 0] < goal)

    return {"good": filling_to(1.5, 1), "fair": filling_to(0.3, 2), "bad": filling_to(0, 0)}


def luckiest_nearby(states: np.ndarray, actions: np.ndarray, rewards: np.ndarray, neighbours: int) -> Rule:
    """The action with the best mean reward in the same discrete state, or among the nearest continuous ones."""
    taken = np.eye(actions.max() + 1, dtype=np.float32)[actions]

    def rule(queries: np.ndarray) -> np.ndarray:
        if states.ndim == 1:
            near = queries[:, None] == states
        else:
            distances = (states**2).sum(1) - 2 * queries @ states.T
            near = distances < np.partition(distances, neighbours, axis=1)[:, [neighbours]]
        return (near @ (taken * rewards[:, None].astype(np.float32)) / (near @ taken).clip(min=1)).argmax(1)

    return rule
