"""Small environments whose right answers are known."""

import itertools

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy


def mean_return(model, env, episodes=10):
    return evaluate_policy(model, make_vec_env(env, episodes, seed=1234), episodes)[0]


class Counter(gym.Env):
    """The observation is (episode, step), with episode numbers unique across instances; the reward is the step."""

    observation_space = spaces.Box(0, np.inf, (2,))
    action_space = spaces.Discrete(2)
    _episodes = itertools.count()

    def __init__(self, length=10, terminates=True):
        self.length, self.terminates = length, terminates

    def reset(self, *, seed=None, options=None):
        self.episode, self.t = next(self._episodes), 0
        return np.float32([self.episode, 0]), {}

    def step(self, action):
        self.t += 1
        over = self.t >= self.length
        return (
            np.float32([self.episode, self.t]),
            self.t - 1.0,
            over and self.terminates,
            over and not self.terminates,
            {},
        )


class Bandit(gym.Env):
    """One step. ``pay(action, observation, rng)`` is the reward."""

    def __init__(self, pay, action_space, observation_space=None):
        self.pay, self.action_space = pay, action_space
        self.observation_space = spaces.Discrete(1) if observation_space is None else observation_space

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(seed) if seed is not None else None
        self.observation = self.observation_space.sample()
        return self.observation, {}

    def step(self, action):
        assert self.action_space.contains(action), f"{action!r} is not in {self.action_space}"
        return self.observation, float(self.pay(action, self.observation, self.np_random)), True, False, {}


class Tabular(gym.Env):
    """A random MDP that starts anywhere, and ends with some chance at each step."""

    def __init__(self, stochastic, states=4, actions=3, limit=20, seed=0):
        rng = np.random.default_rng(seed)
        self.rewards = rng.uniform(-1, 1, (states, actions))
        # The last column is the end of the episode.
        if stochastic:
            self.moves = rng.dirichlet([0.7] * states + [0.3], (states, actions))
        else:
            self.moves = np.eye(states + 1)[rng.integers(states + 1, size=(states, actions))]
        self.observation_space, self.action_space = spaces.Discrete(states), spaces.Discrete(actions)
        self.states, self.limit = states, limit

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state, self.t = int(self.np_random.integers(self.states)), 0
        return self.state, {}

    def step(self, action):
        reward = self.rewards[self.state, action]
        moved = int(self.moves[self.state, action].cumsum().searchsorted(self.np_random.random()))
        ended, self.t = moved >= self.states, self.t + 1
        self.state = self.state if ended else moved
        return self.state, reward, ended, self.t >= self.limit, {}

    def soft_optimum(self, gamma, temperature):
        """pi and V by soft value iteration."""
        values = np.zeros(self.states)
        for _ in range(1000):
            q = self.rewards + gamma * self.moves[..., :-1] @ values
            values = temperature * np.logaddexp.reduce(q / temperature, axis=1)
        return np.exp((q - values[:, None]) / temperature), values
