"""The defaults, against answers that are known exactly."""

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from gymnasium.wrappers import TransformObservation, TransformReward

from benchmarks.gamble import GAMBLE, START, SURE, Gamble
from sb3_pcl import PCL
from tests.envs import Bandit, Tabular, mean_return

pytestmark = pytest.mark.slow


def values_of(model, observations):
    return model.policy.predict_values(th.as_tensor(observations)).numpy().ravel()


@pytest.mark.parametrize("stochastic", [False, True])
def test_pi_and_v_match_soft_value_iteration(stochastic):
    env = Tabular(stochastic)
    model = PCL("MlpPolicy", env, ent_coef=0.5, gamma=0.9, seed=0).learn(20_000)
    exact_pi, exact_values = env.soft_optimum(gamma=0.9, temperature=0.5)

    states, actions = (th.as_tensor(index.ravel()) for index in np.indices(exact_pi.shape))
    learned_pi = model.policy.evaluate_actions(states, actions)[1].exp().reshape(exact_pi.shape)
    np.testing.assert_allclose(learned_pi, exact_pi, atol=0.04)
    np.testing.assert_allclose(values_of(model, np.arange(4)), exact_values, rtol=0.05)


@pytest.mark.parametrize(("prize", "chance", "best"), [(10, 0.05, SURE), (10, 0.2, GAMBLE), (100, 0.05, GAMBLE)])
def test_it_goes_by_the_mean_and_not_by_luck(prize, chance, best):
    model = PCL("MlpPolicy", Gamble(prize, chance), seed=0).learn(10_000)
    assert model.predict(START, deterministic=True)[0] == best


class Treadmill(gym.Env):
    """One state, one action and a reward of 1, for four steps."""

    observation_space, action_space = spaces.Discrete(1), spaces.Discrete(1)

    def __init__(self, terminates):
        self.terminates = terminates

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return 0, {}

    def step(self, action):
        self.t += 1
        return 0, 1.0, self.t == 4 and self.terminates, self.t == 4 and not self.terminates, {}


@pytest.mark.parametrize(
    ("terminates", "handle_timeouts", "value"),
    # V = 1 + 0.9 V when it bootstraps; V = 1 + 0.9 * 0.75 V when one step in four is an end.
    [(False, True, 10.0), (True, True, 1 / 0.325), (False, False, 1 / 0.325)],
)
def test_a_time_limit_bootstraps_and_a_termination_does_not(terminates, handle_timeouts, value):
    # One-step paths: the state hides the clock, so longer ones would settle on another, equally valid, value.
    buffer_kwargs = {"handle_timeout_termination": handle_timeouts}
    model = PCL(
        "MlpPolicy", Treadmill(terminates), gamma=0.9, trace_decay=0, replay_buffer_kwargs=buffer_kwargs, seed=0
    )
    assert values_of(model.learn(5000), [0]) == pytest.approx(value, rel=0.03)


def in_odd_units(env):
    units, offsets = np.array([1e-6, 1e3, 1e5, 1e-2]), np.array([5.0, -1e7, 0.0, 1e6])
    return TransformObservation(env, lambda obs: obs * units + offsets, spaces.Box(-np.inf, np.inf, (4,), np.float64))


@pytest.mark.parametrize(
    ("reward_unit", "wrap"), [(1, lambda env: env), (1e-4, lambda env: env), (1e4, lambda env: env), (1, in_odd_units)]
)
def test_units_do_not_matter(reward_unit, wrap):
    env = TransformReward(wrap(gym.make("CartPole-v1")), lambda reward: reward * reward_unit)
    model = PCL("MlpPolicy", env, seed=0).learn(15_000)
    assert mean_return(model, lambda: wrap(gym.make("CartPole-v1"))) >= 450
    # A balanced pole is worth 1 / (1 - gamma) rewards, and the estimate runs a little high.
    assert values_of(model, env.reset(seed=0)[0][None]) / reward_unit == pytest.approx(110, abs=25)


@pytest.mark.parametrize(
    ("pay", "best"),
    [
        (lambda a: -((a - 0.37) ** 2), [0.37]),
        (lambda a: -abs(a - 0.37), [0.37]),
        (lambda a: a, [1.0]),
        (lambda a: -((a + 1) ** 2), [-1.0]),
        (lambda a: -((a - [0.37, -0.81, 1.3]) ** 2), [0.37, -0.81, 1.0]),
    ],
)
def test_a_box_optimum_is_hit(pay, best):
    env = Bandit(lambda action, *_: pay(action).sum(), spaces.Box(-1, 1, (len(best),)))
    model = PCL("MlpPolicy", env, seed=0).learn(6000)
    np.testing.assert_allclose(model.predict(0, deterministic=True)[0], best, atol=0.02)


def test_the_one_liner_solves_cartpole():
    assert mean_return(PCL("MlpPolicy", "CartPole-v1", seed=1).learn(), "CartPole-v1") >= 475


def test_pendulum_is_solved():
    assert mean_return(PCL("MlpPolicy", "Pendulum-v1", seed=0).learn(8000), "Pendulum-v1", 20) >= -200
