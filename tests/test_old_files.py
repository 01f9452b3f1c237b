"""Files of every released format version must open whole. Add files here for a new version; never replace them."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from sb3_contrib.common.wrappers import ActionMasker

from sb3_pcl import PCL, REINFORCE, Episodes
from tests.envs import Bandit

SAVED = Path(__file__).parent / "saved"
ANSWERS = json.loads((SAVED / "answers-1.json").read_text())
OBSERVATIONS = np.float32(ANSWERS["observations"])


@pytest.mark.parametrize(("algorithm", "name"), [(PCL, "pcl-1"), (REINFORCE, "reinforce-1")])
def test_a_model_gives_the_answers_that_it_gave_and_learns_on(algorithm, name):
    model = algorithm.load(SAVED / name, "Pendulum-v1")
    np.testing.assert_allclose(model.predict(OBSERVATIONS, deterministic=True)[0], ANSWERS[name], atol=1e-3)
    updates = model._n_updates
    assert model.learn(200)._n_updates > updates


def test_a_model_remembers_whether_its_episodes_terminate_and_an_earlier_one_assumes_so():
    model = PCL.load(SAVED / "pcl-3")
    expected = json.loads((SAVED / "answers-3.json").read_text())["pcl-3"]
    np.testing.assert_allclose(model.policy.predict_values(th.tensor(OBSERVATIONS)).ravel(), expected, atol=1e-2)
    assert not model.policy.calibration.has_terminated
    assert PCL.load(SAVED / "pcl-1").policy.calibration.has_terminated


def test_a_model_made_from_logs_keeps_its_values_and_labels():
    model = PCL.load(SAVED / "offline-1")
    assert model.predict({"weather": ["rain", "sun"]}, deterministic=True)[0].tolist() == ["close", "open"]
    np.testing.assert_allclose(model.policy.predict_values(th.eye(2)).ravel(), ANSWERS["offline-1"], atol=1e-4)


def test_a_buffer_and_episodes_hold_what_they_held():
    model = PCL("MlpPolicy", "Pendulum-v1")
    model.load_replay_buffer(SAVED / "buffer-1")
    for episodes in (Episodes.from_replay_buffer(model.replay_buffer), Episodes.load(SAVED / "episodes-1")):
        assert episodes.lengths.tolist() == [200, 40]
        np.testing.assert_allclose(episodes.returns, ANSWERS["returns"], rtol=1e-6)
        np.testing.assert_array_equal(episodes.observations[: len(OBSERVATIONS)], OBSERVATIONS)


def board():
    env = Bandit(lambda action, *_: action, spaces.Discrete(3), spaces.Box(0, 1, (3, 3, 2)))
    return ActionMasker(env, lambda _: [True, True, False])


def second_step(model):
    cells = np.linspace(0, 1, 18, dtype=np.float32).reshape(3, 3, 2)
    _, state = model.policy.predict(cells[::-1], deterministic=True)
    return model.action_probabilities(cells, state=state).astype(float)


def test_a_model_with_a_memory_and_a_grid_and_its_masked_buffer():
    model = PCL.load(SAVED / "pcl-2", board())
    np.testing.assert_allclose(
        second_step(model), json.loads((SAVED / "answers-2.json").read_text())["pcl-2"], atol=1e-4
    )
    model.load_replay_buffer(SAVED / "buffer-2")
    assert Episodes.from_replay_buffer(model.replay_buffer).action_masks.tolist() == [[True, True, False]] * 120
    updates = model._n_updates
    assert model.learn(32)._n_updates > updates
