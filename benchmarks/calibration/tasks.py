"""Tasks whose true values can be computed: exactly for tables, by many episodes for the rest."""

from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from benchmarks.calibration.policies import Rule, Scripted, acrobot_rules, cartpole_rules, pendulum_rules, tank_rules

Truth = tuple[float, float]
"""A value and its standard error."""


@dataclass
class Task:
    """A Gymnasium environment with a good, a fair and a bad rule."""

    name: str
    rules: dict[str, Rule]
    limit: int
    steps: int = 20_000
    gamma: float = 0.99
    #: How many episodes a true value is the mean of.
    trials: int = 100

    def make_env(self) -> gym.Env:
        return gym.make(self.name, max_episode_steps=self.limit)

    def scripted(self, rule: str, noise: float = 0.0) -> Scripted:
        env = self.make_env()
        return Scripted(self.rules[rule], env.observation_space, env.action_space, noise)

    def true_value(self, policy: Any, deterministic: bool) -> Truth:
        envs = [self.make_env().unwrapped for _ in range(self.trials)]
        observations = np.stack([env.reset(seed=10**6 + number)[0] for number, env in enumerate(envs)])
        returns, running = np.zeros(len(envs)), np.ones(len(envs), bool)
        for time in range(self.limit):
            actions, _ = policy.predict(observations, deterministic=deterministic)
            for number in np.flatnonzero(running):
                observations[number], reward, terminated, *_ = envs[number].step(actions[number])
                returns[number] += self.gamma**time * float(reward)
                running[number] = not terminated
        return returns.mean(), returns.std(ddof=1) / len(envs) ** 0.5


class TableEnv(gym.Env):
    """``moves[s, a]`` is a distribution over next states; what it lacks of 1 is the chance of terminating."""

    def __init__(self, starts: np.ndarray, moves: np.ndarray, rewards: np.ndarray, noise: float, limit: int) -> None:
        self.starts, self.moves, self.rewards, self.noise, self.limit = starts, moves, rewards, noise, limit
        self.observation_space, self.action_space = map(spaces.Discrete, rewards.shape)

    def _draw(self, probabilities: np.ndarray) -> int:
        return int(probabilities.cumsum().searchsorted(self.np_random.random()))

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[int, dict]:
        super().reset(seed=seed)
        self._state, self._time = self._draw(self.starts), 0
        return self._state, {}

    def step(self, action: int) -> tuple[int, float, bool, bool, dict]:
        reward = self.np_random.normal(self.rewards[self._state, action], self.noise)
        following = self._draw(self.moves[self._state, action])
        terminated = following == len(self.starts)
        self._state, self._time = (self._state if terminated else following), self._time + 1
        return self._state, reward, terminated, self._time == self.limit, {}


class TableTask(Task):
    """A random MDP, or with ``limit=1`` a bandit with a few contexts."""

    def __init__(self, name: str, rng: np.random.Generator, states: int, actions: int, limit: int, steps: int) -> None:
        moves = rng.dirichlet(np.full(states, 2 / states), (states, actions))
        moves *= (limit > 1) * (1 - rng.uniform(0, 2 / limit, (states, actions, 1)))
        rewards = rng.uniform(0, 1, (states, actions))
        self.env = TableEnv(rng.dirichlet(np.full(states, 3.0)), moves, rewards, 0.5, limit)
        good, bad = rewards.argmax(1), rewards.argmin(1)
        tables = {"good": good, "fair": np.where(np.arange(states) % 2, good, bad), "bad": bad}
        super().__init__(name, {quality: table.__getitem__ for quality, table in tables.items()}, limit, steps, 0.95)

    def make_env(self) -> gym.Env:
        return self.env

    def true_value(self, policy: Any, deterministic: bool) -> Truth:
        env = self.env
        states, actions = env.rewards.shape
        chosen = np.eye(actions)[policy.predict(np.arange(states), deterministic=True)[0]]
        if not deterministic:
            chosen = policy.noise / actions + (1 - policy.noise) * chosen
        values = np.zeros(states)
        for _ in range(env.limit):
            values = (chosen * (env.rewards + self.gamma * env.moves @ values)).sum(1)
        return env.starts @ values, 0.0


class ContextEnv(gym.Env):
    """One step: a context of five numbers, then a choice of four that pays 0 or 1, or a dose with a noisy reward."""

    def __init__(self, weights: np.ndarray, continuous: bool) -> None:
        self.weights, self.continuous = weights, continuous
        self.observation_space = spaces.Box(-np.inf, np.inf, (5,))
        self.action_space = spaces.Box(-1, 1, (1,)) if continuous else spaces.Discrete(4)

    def scores(self, contexts: np.ndarray) -> np.ndarray:
        return np.sin(contexts @ self.weights)

    def mean_rewards(self, contexts: np.ndarray, actions: np.ndarray) -> np.ndarray:
        if self.continuous:
            return -abs(actions[:, 0] - 0.7 * self.scores(contexts)[:, 0])
        return 0.4 + 0.3 * self.scores(contexts)[np.arange(len(contexts)), actions]

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self._context = self.np_random.normal(size=5).astype(np.float32)
        return self._context, {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        mean = self.mean_rewards(self._context[None], np.asarray(action)[None])[0]
        reward = self.np_random.normal(mean, 0.3) if self.continuous else float(self.np_random.random() < mean)
        return self._context, reward, True, False, {}


class ContextTask(Task):
    def __init__(self, name: str, rng: np.random.Generator, continuous: bool) -> None:
        self.env = env = ContextEnv(rng.normal(0, 0.6, (5, 4)), continuous)

        def following(sign: float, blur: float) -> Rule:
            def rule(contexts: np.ndarray) -> np.ndarray:
                scores = sign * env.scores(contexts + blur * contexts[:, ::-1])
                return 0.7 * scores[:, :1] if continuous else scores.argmax(1)

            return rule

        super().__init__(name, {"good": following(1, 0), "fair": following(1, 0.8), "bad": following(-1, 0)}, 1, 4_000)

    def make_env(self) -> gym.Env:
        return self.env

    def true_value(self, policy: Any, deterministic: bool) -> Truth:
        contexts = np.random.default_rng(0).normal(size=(100_000, 5)).astype(np.float32)
        rewards = self.env.mean_rewards(contexts, policy.predict(contexts, deterministic=deterministic)[0])
        return rewards.mean(), rewards.std() / len(rewards) ** 0.5


class TankEnv(gym.Env):
    """Continuous states with chance in everything: a random drain, noisy pay, and a pump that may fail for good."""

    observation_space, action_space = spaces.Box(-np.inf, np.inf, (2,)), spaces.Discrete(3)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self._level, self._demand = self.np_random.uniform(0, 2, 2)
        return np.array([self._level, self._demand], np.float32), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        random = self.np_random
        sold = min(self._level, random.exponential(0.3 * self._demand))
        self._level = min(self._level - sold + 0.3 * action, 4.0)
        self._demand = abs(0.9 * self._demand + 0.1 + random.normal(0, 0.15))
        reward = random.normal(3 * sold - 0.1 * action - 0.1 * self._level, 0.2)
        failed = random.random() < 0.004 * (1 + action**2)
        return np.array([self._level, self._demand], np.float32), reward, failed, False, {}


class TankTask(Task):
    def make_env(self) -> gym.Env:
        return gym.wrappers.TimeLimit(TankEnv(), self.limit)


def make_tasks(seed: int) -> list[Task]:
    """The seed draws the tables, the bandits and the gains of the rules."""
    rng = np.random.default_rng(seed)
    return [
        TableTask("small MDP", rng, states=10, actions=3, limit=20, steps=4_000),
        TableTask("large MDP", rng, states=60, actions=4, limit=50, steps=20_000),
        TableTask("table bandit", rng, states=12, actions=4, limit=1, steps=2_000),
        ContextTask("context bandit", rng, continuous=False),
        ContextTask("dose bandit", rng, continuous=True),
        Task("CartPole-v1", cartpole_rules(rng), limit=500),
        Task("Acrobot-v1", acrobot_rules(rng), limit=500),
        Task("Pendulum-v1", pendulum_rules(rng), limit=200, trials=300),
        TankTask("noisy tank", tank_rules(rng), limit=60, steps=10_000, gamma=0.98, trials=2_000),
    ]
