"""REINFORCE, against the exact policy gradient."""

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.callbacks import StopTrainingOnMaxEpisodes
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.logger import configure

from sb3_pcl import PCL, REINFORCE, reinforce
from tests.envs import Bandit, Counter, Tabular, mean_return


def first_gradient(env, n_episodes, **policy_kwargs):
    """A model with a policy far from uniform, and the gradient of the return that its first update estimates."""
    arguments = {"learning_rate": 0, "n_episodes": n_episodes, "gamma": 1.0, "normalize_returns": False, "seed": 0}
    model = REINFORCE("MlpPolicy", env, policy_kwargs=policy_kwargs, **arguments)
    th.nn.init.normal_(model.policy.tower.head.weight)
    model.learn(1)
    return model.policy, -th.cat([parameter.grad.ravel() for parameter in model.policy.parameters()])


def assert_is_gradient_of(expected_return, policy, gradient, tolerance):
    exact = th.cat([each.ravel() for each in th.autograd.grad(expected_return, list(policy.parameters()))])
    assert (gradient - exact).norm() < tolerance * exact.norm()


@pytest.mark.parametrize("n_envs", [1, 50])
def test_the_gradient_is_the_exact_one_with_terminations_and_a_time_limit(n_envs):
    mdp = Tabular(stochastic=True, limit=3)
    policy, gradient = first_gradient(make_vec_env(lambda: Tabular(True, limit=3), n_envs), 12_000, net_arch=[])
    pi, values = policy.logits(policy.encode(th.arange(4)))[:, 0].softmax(1).double(), th.zeros(4).double()
    for _ in range(3):
        values = (pi * (th.tensor(mdp.rewards) + th.tensor(mdp.moves[..., :-1]) @ values)).sum(1)
    assert_is_gradient_of(values.mean(), policy, gradient, 0.1)


def test_the_gradient_goes_through_the_dropout_mask_that_acted():
    env = make_vec_env(lambda: Bandit(lambda action, *_: 2.0 * action - 1, spaces.Discrete(2)), 50)
    policy, gradient = first_gradient(
        env, 20_000, net_arch=[3], dropout=0.6, layer_norm=False, activation_fn=th.nn.Sigmoid
    )
    kept = th.cartesian_prod(*[th.tensor([0.0, 1.0])] * 3)
    chances = th.where(kept == 1, 0.4, 0.6).prod(1)
    pi = policy.logits(policy.encode(th.zeros(8)), dropouts=[kept / 0.4])[:, 0].softmax(1)
    assert_is_gradient_of(chances @ (pi[:, 1] - pi[:, 0]), policy, gradient, 0.04)


def test_an_update_takes_whole_episodes_of_one_policy_and_not_just_the_short_ones(monkeypatch):
    lengths, used = iter([2, 9]), []
    monkeypatch.setattr(reinforce, "returns_to_go", lambda rewards, _: used.append(rewards.tolist()) or rewards)
    REINFORCE("MlpPolicy", make_vec_env(lambda: Counter(next(lengths)), 2), n_steps=1).learn(36)
    assert used == [[0, 1, *range(9)]] * 2


@pytest.mark.parametrize(
    "space",
    [spaces.Discrete(3, start=2), spaces.MultiDiscrete([2, 3]), spaces.MultiBinary(2), spaces.Box(-2, 2, (2,))],
    ids=str,
)
def test_each_action_space_is_learned_from_one_step_episodes(space):
    space.seed(1)
    best = space.sample()
    env = Bandit(lambda action, *_: -np.square(np.float64(action) - best).sum(), space)
    np.testing.assert_allclose(
        REINFORCE("MlpPolicy", env, seed=0).learn(3000).predict(0, deterministic=True)[0], best, atol=0.2
    )


def test_equal_returns_change_nothing():
    model = REINFORCE("MlpPolicy", Bandit(lambda *_: 0.1, spaces.Discrete(2)), n_steps=1, n_episodes=1)
    before = model.policy.parameters_to_vector()
    np.testing.assert_array_equal(model.learn(6).policy.parameters_to_vector(), before)
    assert model._n_updates == 3


def test_callbacks_logs_and_files(tmp_path):
    model = REINFORCE("MlpPolicy", "CartPole-v1", seed=0)
    model.set_logger(configure(str(tmp_path), ["csv"]))
    model.learn(10**6, StopTrainingOnMaxEpisodes(20))
    assert model._episode_num == 20
    assert {"train/loss", "rollout/ep_rew_mean"} <= set((tmp_path / "progress.csv").read_text().split()[0].split(","))

    model.save(tmp_path / "model")
    loaded, observations = REINFORCE.load(tmp_path / "model", make_vec_env("CartPole-v1", 2)), th.randn(9, 4)
    th.testing.assert_close(*(each.policy.evaluate_actions(observations, th.zeros(9))[1] for each in (loaded, model)))
    assert loaded.learn(100, reset_num_timesteps=False)._n_updates > model._n_updates
    with pytest.raises(ValueError, match="not a saved PCL model"):
        PCL.load(tmp_path / "model")


def test_an_endless_episode_is_refused(monkeypatch):
    monkeypatch.setattr(reinforce, "_LONGEST_EPISODE", 50)
    with pytest.raises(ValueError, match="TimeLimit"):
        REINFORCE("MlpPolicy", Counter(length=10**9)).learn(10)


@pytest.mark.slow
def test_the_defaults_solve_cartpole():
    assert mean_return(REINFORCE("MlpPolicy", "CartPole-v1", seed=0).learn(60_000), "CartPole-v1") >= 475
