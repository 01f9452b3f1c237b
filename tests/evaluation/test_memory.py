"""Policies with memory: what they are told along logs, and when a simulation may speak for them."""

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
import torch as th
from gymnasium import spaces

from sb3_pcl import PCL, Episodes, evaluate_offline
from sb3_pcl.episodes.walking import abreast
from sb3_pcl.evaluation.acting import Candidate
from sb3_pcl.evaluation.steps import Timeline


def opinionated(model):
    for parameter in model.policy.average.parameters():
        th.nn.init.normal_(parameter)
    return model


def test_every_row_is_visited_once_and_in_order():
    lengths = np.array([3, 1, 2, 9, 3, 2, 3, 15])
    times = np.concatenate([np.arange(length) for length in lengths])
    walked = [(time, row) for time, rows, going in abreast(lengths, 2) for row in rows[going]]
    assert sorted(row for _, row in walked) == list(range(38))
    assert all(times[row] == time for time, row in walked)


@pytest.mark.parametrize("own", [("a", "b", "c"), (10, 20, 40)])
def test_the_policy_remembers_the_loggers_actions_whatever_their_order(own):
    rng, runs = np.random.default_rng(0), np.repeat(np.arange(6), [5, 1, 7, 4, 6, 7])
    table = pd.DataFrame({"run": runs, "x": rng.normal(size=30), "a": rng.choice(own, 30), "r": 0.0})
    columns = {"observation": "x", "action": "a", "reward": "r", "episode": "run", "terminated": True}
    logs, other = (Episodes.from_table(table, **columns, categories={"a": order}) for order in (own, own[::-1]))
    model, expected = opinionated(PCL.from_episodes("MlpLstmPolicy", logs, seed=0)), []
    for _, episode in table.groupby("run"):
        state = None
        for x, taken in zip(episode.x, episode.a, strict=True):
            action, (hidden, cell, _) = model.predict(np.float32([x]), state, deterministic=True)
            state = hidden, cell, np.float32([[[*(taken == each for each in own), 1]]])
            expected.append(own[::-1].index(action))
    steps = Candidate(model, other, True).steps(Timeline(other.lengths, other.terminated, 0.9, 7))
    assert steps.actions[steps.chosen(steps.rows), 0].tolist() == expected and len(set(expected)) > 1


@pytest.mark.parametrize("env", ["CartPole-v1", "Pendulum-v1"])
def test_collected_probabilities_are_those_of_a_plain_loop(env):
    model, expected = PCL("MlpLstmPolicy", env, seed=0), []
    model.policy.average.tower.head.weight *= 30
    logs = Episodes.collect(model, gym.make(env, max_episode_steps=20), 4)
    for episode in logs:
        state = None
        for observation, action in zip(episode.observations, episode.actions, strict=False):
            chances = model.action_probabilities(observation, state=state).ravel()
            # Pendulum's torques, from -2 to 2, fall in 32 slices.
            expected.append(chances[action] if env == "CartPole-v1" else 8 * chances[int(8 * (action[0] + 2))])
            cues = [*np.eye(2)[action], 1] if env == "CartPole-v1" else [action[0] / 2, 1]
            state = *model.predict(observation, state)[1][:2], np.float32([[cues]])
    np.testing.assert_allclose(logs.action_probabilities, expected, rtol=1e-3)
    assert np.ptp(expected) > 0.02


def quiz(delay, stake, probabilities, episodes=400):
    """A cue, then blanks beside a clock. At random, the logger names the cue at step ``delay`` or fails to.

    :param stake: "reward" pays 1 for it. With "life", every step pays 1 and a failure ends the episode a step early.
    """
    rng = np.random.default_rng(0)
    observations, actions, rewards, lengths = [], [], [], []
    for cue in rng.choice([-1, 1], episodes):
        taken = rng.integers(2, size=delay + 2)
        right = taken[delay] == (cue > 0)
        lengths.append(delay + 1 + (stake == "life" and right))
        observations += [[cue * (time == 0), time] for time in range(lengths[-1] + 1)]
        actions += list(taken[: lengths[-1]])
        rewards += [float(stake == "life" or (time == delay and right)) for time in range(lengths[-1])]
    ends, chances = [True] * episodes, np.full(len(actions), 0.5) if probabilities else None
    both = spaces.Box(-1, 99, (2,)), spaces.Discrete(2)
    return Episodes(observations, actions, rewards, lengths, ends, *both, action_probabilities=chances)


class NamesTheCue:
    def predict(self, observation, state=None, episode_start=None, deterministic=False):
        cue = observation[:, 0] if state is None else state
        return (cue > 0).astype(int), cue


@pytest.mark.parametrize(("stake", "truth"), [("reward", 1), ("life", 3)])
def test_importance_weights_see_what_memory_is_worth(stake, truth):
    report = evaluate_offline(NamesTheCue(), quiz(1, stake, True), 1.0, horizon=3, held_out=True)
    assert report.verdict == "better" and report.estimate == pytest.approx(truth)


@pytest.mark.parametrize(
    ("delay", "stake", "probabilities", "truth"),
    [(8, "reward", True, 1), (8, "life", True, 10), (1, "reward", False, 1)],
)
def test_a_simulation_that_lacks_the_cue_gives_no_verdict(delay, stake, probabilities, truth):
    report = evaluate_offline(NamesTheCue(), quiz(delay, stake, probabilities, 200), 1.0, horizon=10, held_out=True)
    assert report.verdict == "cannot tell" and "has memory" in report.reasons[0]
    assert report.interval[0] <= truth <= report.interval[1]
