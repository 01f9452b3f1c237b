"""Small problems with known values, and plain policies for them."""

import numpy as np
from gymnasium import spaces

from sb3_pcl.episodes import Episodes


class Rule:
    """A function of a batch of observations, with SB3's ``predict``."""

    def __init__(self, function):
        self.function = function

    def predict(self, observation, state=None, episode_start=None, deterministic=False):
        return self.function(observation), None


def always(action):
    return Rule(lambda observations: np.array([action] * len(observations)))


def bandit(contexts, actions, rewards, **options):
    ends = np.ones(len(rewards), bool)
    return Episodes.from_arrays(contexts, actions, rewards, ends, ~ends, **options)


def arms(rows=2000, means=(0.0, 1.0), chances=(0.5, 0.5), known=True, seed=0):
    """A bandit with three contexts that do not matter."""
    rng = np.random.default_rng(seed)
    actions = rng.choice(len(means), rows, p=chances)
    return bandit(
        rng.integers(3, size=rows),
        actions,
        rng.normal(np.array(means)[actions]),
        observation_space=spaces.Discrete(3),
        action_space=spaces.Discrete(len(means)),
        action_probabilities=np.array(chances)[actions] if known else None,
    )


class Chain:
    """Four states. Action 1 tends to move up, where rewards are higher; action 0 may end the episode."""

    limit = 12
    rewards = np.array([[0.3, 0.0], [0.3, 0.2], [0.3, 0.6], [0.3, 1.0]])
    moves = np.zeros((4, 2, 5))  # the fifth outcome is termination
    for state in range(4):
        moves[state, 0, [max(state - 1, 0), 4]] = 0.85, 0.15
        moves[state, 1, [min(state + 1, 3), 0]] = 0.8, 0.2

    def value(self, chance_of_one, gamma, horizon=limit):
        values = np.zeros(5)
        for _ in range(horizon):
            values[:4] = (self.rewards + gamma * self.moves @ values) @ [1 - chance_of_one, chance_of_one]
        return values[0]

    def logs(self, episodes, chance_of_one=0.5, seed=0):
        rng, states, actions, rewards, lengths, ended = np.random.default_rng(seed), [], [], [], [], []
        for _ in range(episodes):
            state, length = 0, 0
            while state < 4 and length < self.limit:
                action = int(rng.random() < chance_of_one)
                states.append(state)
                actions.append(action)
                rewards.append(self.rewards[state, action])
                state, length = int(self.moves[state, action].cumsum().searchsorted(rng.random())), length + 1
            states.append(state % 4)
            lengths.append(length)
            ended.append(state == 4)
        chances = np.where(actions, chance_of_one, 1 - chance_of_one)
        return Episodes(
            states,
            actions,
            rewards,
            lengths,
            ended,
            spaces.Discrete(4),
            spaces.Discrete(2),
            action_probabilities=chances,
        )


def slider(logger, episodes=60, steps=15, seed=0):
    """``x' = x + a / 4`` at a cost of x squared, from x in [1, 2]. ``logger`` maps positions and noise to actions."""
    rng = np.random.default_rng(seed)
    positions, actions = [rng.uniform(1, 2, episodes)], []
    for _ in range(steps):
        actions.append(logger(positions[-1], rng.uniform(-1, 1, episodes)))
        positions.append(positions[-1] + actions[-1] / 4)
    states = np.transpose(positions)
    return Episodes(
        states.reshape(-1, 1),
        np.transpose(actions).reshape(-1, 1),
        -(states[:, :-1] ** 2).ravel(),
        [steps] * episodes,
        [False] * episodes,
        spaces.Box(-np.inf, np.inf, (1,)),
        spaces.Box(-1, 1, (1,)),
    )
