import json
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch as th
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st
from stable_baselines3 import DQN, PPO

from sb3_pcl import PCL, Episodes
from sb3_pcl.adapting import SpacesOnly
from sb3_pcl.episodes.parts import join, keyed
from sb3_pcl.evaluation import evaluate_offline
from sb3_pcl.evaluation.acting import Candidate
from sb3_pcl.evaluation.steps import Timeline
from tests.evaluation.problems import Chain, Rule, always, arms, bandit, slider

BOX = spaces.Box(-1, 1, (2,))
OBSERVATION_SPACES = [
    BOX,
    spaces.Box(0, 9, (2, 2), np.int64),
    spaces.Discrete(3, start=-1),
    spaces.MultiDiscrete([2, 50]),
    spaces.MultiBinary(3),
    spaces.Dict(a=BOX, b=spaces.Discrete(3)),
    spaces.Tuple((spaces.Discrete(2), BOX)),
    spaces.Box(0, 255, (8, 8, 3), np.uint8),
]
ACTION_SPACES = [BOX, spaces.Discrete(2, start=5), spaces.MultiDiscrete([2, 3]), spaces.MultiBinary(2)]


def random_logs(observation_space, action_space, lengths, seed):
    rng, steps = np.random.default_rng(seed), sum(lengths)
    observation_space.seed(seed)
    action_space.seed(seed)
    states = [observation_space.sample() for _ in range(steps + len(lengths))]
    states = join([keyed(state) if isinstance(state, tuple) else state for state in states], np.stack)
    actions, ended = [action_space.sample() for _ in range(steps)], rng.random(len(lengths)) < 0.5
    return Episodes(states, actions, rng.normal(size=steps), lengths, ended, observation_space, action_space)


@settings(max_examples=60)
@given(
    st.sampled_from(OBSERVATION_SPACES),
    st.sampled_from(ACTION_SPACES),
    st.lists(st.integers(1, 4), min_size=1, max_size=14),
    st.sampled_from([0.0, 0.3]),
    st.booleans(),
    st.integers(0, 1000),
)
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_any_logs_give_a_coherent_report(observation_space, action_space, lengths, gamma, deterministic, seed):
    logs = random_logs(observation_space, action_space, lengths, seed)
    model = PCL.from_episodes("MlpPolicy", logs, seed=seed, buffer_size=100)
    report = evaluate_offline(model, logs, gamma, deterministic)
    assert json.loads(json.dumps(report.to_json(), allow_nan=False)) == report.to_json()
    assert report.interval[0] <= report.estimate <= report.interval[1]
    assert bool(report.reasons) == (report.verdict == "cannot tell")
    assert report.verdict == "cannot tell"  # the rewards are noise


@pytest.mark.parametrize("algorithm", [PPO, DQN])
@pytest.mark.parametrize("deterministic", [True, False])
def test_sb3_models_give_repeatable_reports_and_leave_the_global_generators_alone(algorithm, deterministic):
    logs = Chain().logs(100)
    model = algorithm("MlpPolicy", SpacesOnly(logs.observation_space, logs.action_space), gamma=0.9, seed=0)
    model.exploration_rate = 0.5
    numpy_state, torch_state = np.random.get_state()[1].copy(), th.get_rng_state()
    report = evaluate_offline(model, logs, deterministic=deterministic)
    assert (np.random.get_state()[1] == numpy_state).all() and th.equal(th.get_rng_state(), torch_state)
    assert report.gamma == 0.9
    assert report == evaluate_offline(model, logs, deterministic=deterministic)
    assert report != evaluate_offline(model, logs, deterministic=deterministic, seed=1)


def test_a_sampling_model_on_its_own_logs_is_weighted_exactly():
    model = PCL("MlpPolicy", "FrozenLake-v1", seed=0)
    logs = Episodes.collect(model, "FrozenLake-v1", 50)
    logs = replace(logs, rewards=np.ones(logs.n_steps))
    report = evaluate_offline(model, logs, deterministic=False)
    assert report.findings[1].usable and report.findings[1].estimate == pytest.approx(report.logged, rel=1e-4)


def test_the_units_of_rewards_and_observations_do_not_matter():
    logs = slider(lambda _, noise: noise, 30, 5)
    plain = evaluate_offline(Rule(lambda states: -0.3 * states), logs)
    scaled_logs = replace(logs, rewards=logs.rewards * 2.0**-30, observations=logs.observations * 1024)
    scaled = evaluate_offline(Rule(lambda states: -0.3 * states / 1024), scaled_logs)
    assert np.array(scaled.interval) * 2**30 == pytest.approx(plain.interval, rel=0.01)


def valve_logs(labels, **options):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"mode": rng.choice(["eco", "boost"], 600), "valve": rng.choice(labels, 600)})
    table["profit"] = ((table["valve"] == labels[1]) == (table["mode"] == "eco")) * 1.0
    return Episodes.from_table(table, observation="mode", action="valve", reward="profit", terminated=True, **options)


@pytest.mark.slow
@pytest.mark.parametrize("labels", [("close", "open"), (10, 20)])
def test_a_model_that_answers_in_labels_even_if_the_logs_order_them_differently(labels):
    model = PCL.from_episodes("MlpPolicy", valve_logs(labels), seed=0, min_support=0).learn_offline(200)
    for logs in (valve_logs(labels), valve_logs(labels, categories={"valve": labels[::-1]})):
        report = evaluate_offline(model, logs)
        assert report.verdict == "better" and report.estimate == pytest.approx(1)
    with pytest.raises(ValueError, match="'mode' is encoded differently"):
        evaluate_offline(model, valve_logs(labels, categories={"mode": ["eco", "boost"]}))


def test_a_plain_policy_may_answer_with_a_label_or_its_number():
    logs = valve_logs(("close", "open"))
    assert evaluate_offline(always("open"), logs) == evaluate_offline(always(1), logs)
    assert evaluate_offline(always("ajar"), logs).coverage == 0


def test_masks_reach_the_policy():
    class HighestLegal:
        def predict(self, observation, deterministic, action_masks):
            return np.where(action_masks[:, 2], 2, 1), None

    logs = arms(means=(0, 1, 2), chances=(0.4, 0.4, 0.2), known=False)
    contexts, open_ = np.asarray(logs.observations[::2]), (logs.actions == 2) | (logs.observations[::2] == 0)
    masks = np.column_stack([np.ones((2000, 2), bool), open_])
    logs = bandit(np.column_stack([contexts, open_]), logs.actions, logs.rewards, action_masks=masks)
    assert evaluate_offline(HighestLegal(), logs).estimate == pytest.approx(1 + open_.mean(), abs=0.1)


def test_a_state_that_recurs_gets_the_answer_for_its_own_mask():
    logs = arms(60, means=(0, 1, 2), chances=(0.4, 0.4, 0.2))
    masks = (np.random.default_rng(1).random((60, 3)) < 0.5) | (logs.actions[:, None] == range(3))
    logs = replace(logs, action_masks=masks)
    model = PCL.from_episodes("MlpPolicy", logs, seed=0)
    steps = Candidate(model, logs, True).steps(Timeline(logs.lengths, logs.terminated, 1.0, 1))
    expected, _ = model.predict(logs.observations[::2], deterministic=True, action_masks=masks)
    assert steps.actions[steps.chosen(steps.rows), 0].tolist() == expected.tolist()


def test_a_recurrent_policy_starts_each_episode_afresh():
    class PushesOnce:
        def predict(self, observation, state=None, episode_start=None, deterministic=False):
            return np.full((len(observation), 1), -0.8 * (state is None)), "has pushed"

    logs = slider(lambda _, noise: noise, 200, 4)
    starts = logs.observations[::5]
    truth = -np.mean(starts**2 + 3 * (starts - 0.2) ** 2)
    assert evaluate_offline(PushesOnce(), logs, 1.0).estimate == pytest.approx(truth, rel=0.02)


def test_images_over_many_steps_are_not_simulated():
    logs = random_logs(OBSERVATION_SPACES[-1], spaces.Discrete(2), [15] * 12, seed=0)
    assert "too large to simulate" in evaluate_offline(always(1), logs).reasons[0]


class WithSpaces(Rule):
    def __init__(self, **spaces_):
        super().__init__(np.zeros_like)
        vars(self).update(spaces_)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"policy": len}, "must have SB3's predict"),
        ({"episodes": [1]}, "episodes must be Episodes"),
        ({"gamma": 1.5}, "gamma must be"),
        ({"seed": -1}, "seed must be"),
        ({"horizon": 0}, "horizon must be"),
        ({"horizon": 13}, "cut off at 12 steps"),
        ({"policy": Rule(lambda _: 0)}, "must take a batch"),
        ({"policy": always(np.nan)}, "NaN"),
        ({"policy": always(0.5)}, "fractions"),
        ({"policy": always("open")}, "have no labels"),
        ({"policy": WithSpaces(action_space=BOX)}, "do not fit the logs'"),
        ({"policy": WithSpaces(observation_space=BOX)}, "do not fit Box"),
    ],
)
def test_bad_input(arguments, message):
    with pytest.raises(ValueError, match=message):
        evaluate_offline(**{"policy": always(1), "episodes": Chain().logs(20)} | arguments)


def test_the_report_prints_and_draws(tmp_path, monkeypatch):
    report = evaluate_offline(always(1), arms())
    assert str(report).startswith("Verdict: better.") and f"{report.logged:.4g} for the logger" in str(report)
    figure = report.plot(tmp_path / "verdict")
    assert (tmp_path / "verdict.png").read_bytes().startswith(b"\x89PNG")
    assert tuple(figure.axes[0].lines[1].get_xdata()) == report.interval
    monkeypatch.setitem(sys.modules, "matplotlib.figure", None)
    with pytest.raises(ImportError, match=r"pip install matplotlib"):
        report.plot()
