"""Updates that share one batch, against the same updates made by hand."""

import copy

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch.nn.utils import parameters_to_vector

from sb3_pcl import PCL, Episodes
from sb3_pcl.residual import Objective, Paths
from tests.envs import Counter


def weights(network):
    return parameters_to_vector(network.parameters()).detach().clone()


def test_each_step_of_a_round_is_fitted_once_and_only_logged_ones_are_pulled():
    model = PCL("MlpPolicy", Counter(), ent_coef=0.1, learning_rate=0, seed=0)
    model.add_episodes(Episodes.collect(None, Counter(), 5, seed=0)).learn(200)
    batch, calls = model.replay_buffer.sample(48, path_length=3, priority_strength=2), []
    assert 0 < batch.logged < 48
    model._update = lambda *arguments: calls.append(arguments) or 0.0
    whole = Paths(model.policy, batch, Objective(0.99, 8, 0.95, 0.85, False, False)).residuals()
    model._learn_from(batch, 4, online=True)

    fit = sum(shares.dot(residuals**2) for residuals, shares, _ in calls) / 4
    th.testing.assert_close(fit, (batch.weights * whole.residuals**2).mean())
    pulled = sum(pull for _, _, (pull,) in calls) / 4
    expected = -model._pull(online=True) * (batch.weights * whole.log_pi)[: batch.logged].sum() / 48
    th.testing.assert_close(pulled, expected, rtol=1e-4, atol=0)


@pytest.mark.parametrize(("dimensions", "falls", "left"), [(2, True, 0.9**4), (3, False, 0.9**4), (3, True, 0.9)])
def test_the_lagged_network_follows_by_update_or_for_a_body_that_falls_by_round(dimensions, falls, left):
    env = Counter(terminates=falls)
    env.action_space = spaces.Box(-1, 1, (dimensions,))
    model = PCL("MlpPolicy", env, tau=0.1, seed=0).learn(200)
    before = copy.deepcopy(model.policy.lagged)
    model.train(4, 32)
    live = weights(model.policy.live)
    th.testing.assert_close(weights(model.policy.lagged) - live, left * (weights(before) - live))


@pytest.mark.parametrize("first", [47, 100, 101, 120, 144, 145])
def test_a_split_near_the_start_of_learning_changes_nothing(first):
    whole = PCL("MlpPolicy", "CartPole-v1", seed=0).learn(200)
    split = PCL("MlpPolicy", "CartPole-v1", seed=0).learn(first).learn(200 - first, reset_num_timesteps=False)
    np.testing.assert_array_equal(weights(split.policy.live), weights(whole.policy.live))


class Pairs(BaseFeaturesExtractor):
    def __init__(self, space):
        super().__init__(space, 2)

    def forward(self, observations):
        return observations.view(-1, 2).sum(1).view(-1, 2)


def test_an_extractor_may_view_its_input():
    model = PCL("MlpPolicy", "CartPole-v1", policy_kwargs={"features_extractor_class": Pairs})
    assert model.learn(200)._n_updates > 0
