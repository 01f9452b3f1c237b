"""Exploration finds what chance would not, and does not outbid real rewards."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

from sb3_pcl import PCL, Episodes
from sb3_pcl.curiosity import appetite, hardship
from tests.envs import Counter, mean_return

NOISE = np.random.default_rng(0).normal(size=1000)


@pytest.mark.parametrize(
    ("rewards", "terminations", "expected"),
    [
        (np.full(1000, -1.0), 0, 0.01),
        (np.full(1000, -1.0), 6, 0.005),
        (np.sin(np.arange(1000) / 50), 0, 0.0),
        (np.ones(1000), 600, -0.015),
        (1 + 0.1 * NOISE, 0, 0.1 / 50),
    ],
    ids=["flat", "some endings", "smooth", "survival", "small differences on an offset"],
)
def test_the_bonus_suits_the_rewards(rewards, terminations, expected):
    assert appetite(rewards, terminations, scale=50) == pytest.approx(expected, rel=0.25)


@pytest.mark.parametrize(
    ("rewards", "expected"),
    [(NOISE, 1), (NOISE - 9, 1), (NOISE + 9, 0), (np.full(1000, -1.0), 0), (NOISE * (NOISE > 2), 0)],
    ids=["shaped", "shaped costs", "every step pays", "flat", "sparse"],
)
def test_only_shaped_rewards_that_do_not_pay_for_lingering_make_a_learner_impatient(rewards, expected):
    assert hardship(rewards) == expected


def test_impatience_waits_for_an_ending_and_fades():
    assert PCL("MlpPolicy", "Pendulum-v1", seed=0).learn(500).policy.calibration.impatience == 0
    calibration = PCL("MlpPolicy", "LunarLander-v3", seed=0).learn(1000).policy.calibration
    calibration.age = 5000
    assert calibration.impatience > 2
    calibration.age = 10**7
    assert calibration.impatience < 0.01


@pytest.mark.parametrize("terminates", [True, False])
def test_a_body_cools_further_if_it_cannot_fall(terminates, tmp_path):
    env = Counter(terminates=terminates)
    env.action_space = spaces.Box(-1, 1, (3,))
    PCL("MlpPolicy", env).learn(200).save(tmp_path / "model")
    calibration = PCL.load(tmp_path / "model").policy.calibration
    calibration.age, before = 10**6, calibration.temperature
    calibration.steer_temperature(randomness=0.3, updates=1)
    assert (calibration.temperature > before) == terminates


@pytest.mark.parametrize(
    ("length", "terminates", "pay", "is_box", "share", "bonus"),
    [
        (20, True, 1, True, 0.005, -0.001),
        (20, True, 1, False, 0.05, -0.001),
        (20, False, 1, True, 0.05, 0),
        (20, True, -1, True, 0.05, 0),
        (1, True, 1, True, 0.05, 0),
    ],
    ids=["a Box that can fall", "discrete actions", "cannot fall", "a race", "a bandit"],
)
def test_an_old_learner_is_careful_only_where_the_task_is_to_last(length, terminates, pay, is_box, share, bonus):
    env = gym.wrappers.TransformReward(Counter(length, terminates=terminates), lambda _: pay)
    env.action_space = spaces.Box(-1, 1, (1,)) if is_box else spaces.Discrete(2)
    calibration = PCL("MlpPolicy", env, seed=0).learn(300).policy.calibration
    assert calibration.random_share == pytest.approx(0.05, rel=0.02)
    calibration.age = 10**7
    assert (calibration.random_share, calibration.curiosity) == pytest.approx((share, bonus), rel=0.01)


def test_logs_turn_the_bonus_off_for_good(tmp_path):
    assert PCL("MlpPolicy", "MountainCar-v0", seed=0).learn(200).policy.calibration.curiosity > 0
    model = PCL("MlpPolicy", "MountainCar-v0", seed=0).add_episodes(Episodes.collect(None, "MountainCar-v0", 1))
    model.policy.calibration.grow_older(10_000)
    model.save(tmp_path / "model")
    assert PCL.load(tmp_path / "model", "MountainCar-v0").learn(200).policy.calibration.curiosity == 0


def test_a_learner_stays_wary_without_its_buffer(tmp_path):
    PCL("MlpPolicy", "CartPole-v1", seed=0).learn(1500).save(tmp_path / "model")
    assert PCL.load(tmp_path / "model", "CartPole-v1").learn(200).policy.calibration.appetite < -0.01


class Storm(gym.Env):
    """Every step pays. In a storm, which is rare, action 1 ends the episode."""

    observation_space, action_space = spaces.Box(0, 1, (1,)), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.storms = False
        return np.zeros(1, np.float32), {}

    def step(self, action):
        wrecked = self.storms and bool(action)
        self.storms ^= self.np_random.random() < (1 / 40 if self.storms else 1 / 500)
        return np.float32([self.storms]), 1.0, wrecked, False, {}


@pytest.mark.slow
def test_wariness_never_makes_ending_the_way_out_of_a_rare_state():
    model = PCL("MlpPolicy", gym.wrappers.TimeLimit(Storm(), 500), seed=0)
    for _ in range(2):
        assert model.learn(20_000).action_probabilities(np.float32([[1]]))[0, 0] > 0.9


class Shaky(gym.Env):
    """Action 1 pays less, and only makes the sensor noisier."""

    observation_space, action_space = spaces.Box(-np.inf, np.inf, (1,)), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        sensor, luck = self.np_random.normal(size=2)
        return np.float32([sensor * (1 if action else 0.1)]), 1 - 0.3 * action + 0.1 * luck, False, False, {}


@pytest.mark.slow
def test_novelty_does_not_outbid_a_reward():
    model = PCL("MlpPolicy", gym.wrappers.TimeLimit(Shaky(), 200), seed=0).learn(4000)
    assert not model.predict(np.float32([[-0.1], [0.0], [0.1]]), deterministic=True)[0].any()


@pytest.mark.slow
@pytest.mark.parametrize(("seed", "steps"), [(0, 8000), (300, 12_000), (303, 12_000)])
def test_a_cost_of_effort_does_not_stop_the_search(seed, steps):
    model = PCL("MlpPolicy", "MountainCarContinuous-v0", seed=seed).learn(steps)
    assert mean_return(model, "MountainCarContinuous-v0", 3) > 85


def test_a_rare_state_is_explored_warmer_by_the_root_of_its_rarity():
    policy = PCL("MlpPolicy", "FrozenLake-v1").policy
    policy.encoder.observe([policy.obs_to_tensor(np.repeat([0, 1], [99, 24]))[0]])
    heat = policy.encoder.heat(policy.encode(policy.obs_to_tensor(np.arange(3))[0]))
    np.testing.assert_allclose(heat, [1, 2, 10], rtol=1e-6)
