"""Every kind of action and observation."""

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor

from sb3_pcl import PCL
from sb3_pcl.actions import ActionCodec
from sb3_pcl.distributions import Cells, Choices
from sb3_pcl.encoder import Standardize
from tests.envs import Bandit

ACTION_SPACES = [
    spaces.Discrete(3, start=5),
    spaces.Discrete(3, start=-1, dtype=np.int32),
    spaces.MultiDiscrete([2, 4], start=[-3, 7]),
    spaces.MultiDiscrete([[2, 3], [1, 2]], dtype=np.int8),
    spaces.MultiBinary(3),
    spaces.MultiBinary([2, 2]),
    spaces.Box(-3, 5, (2, 2)),
    spaces.Box(0.1, 0.7, (), np.float64),
    spaces.Box(-1, 1, (1,), np.float16),
    spaces.Box(np.float32([0, 2]), np.float32([1000, 2])),
]
IMAGE = spaces.Box(0, 255, (36, 36, 1), np.uint8)
OBSERVATION_SPACES = [
    spaces.Discrete(3, start=-7),
    spaces.MultiDiscrete([2, 3], start=[4, -1]),
    spaces.MultiDiscrete([[2, 3], [2, 2]]),
    spaces.MultiBinary([2, 3]),
    spaces.Box(-1, 1, ()),
    spaces.Box(-1, 1, (2, 3), np.float64),
    spaces.Box(-9, 9, (2,), np.int16),
    spaces.Tuple([spaces.Discrete(2, start=1), spaces.Box(-1, 1, (2,))]),
    spaces.Dict(a=spaces.MultiDiscrete([[2], [2]]), b=spaces.Box(-1, 1, ()), c=spaces.Discrete(2)),
]


@pytest.mark.parametrize("space", ACTION_SPACES, ids=str)
def test_each_action_space_is_learned_in_its_own_units(space):
    space.seed(0)
    best, unit = space.sample(), ActionCodec(space).unit.reshape(space.shape) if isinstance(space, spaces.Box) else 1
    env = Bandit(lambda action, *_: -np.square((np.float64(action) - best) / unit).sum(), space)
    model = PCL("MlpPolicy", env, seed=0).learn(2500)
    action = model.predict(0, deterministic=True)[0]
    assert (action.shape, action.dtype) == (space.shape, space.dtype)
    assert np.abs((np.float64(action) - best) / unit).max() < 0.1
    assert all(space.contains(np.asarray(each)) for each in model.predict(np.zeros(50, int))[0])


@pytest.mark.parametrize("space", OBSERVATION_SPACES, ids=str)
def test_each_observation_space_is_seen(space):
    def answer(observation):
        return int(spaces.flatten(space, observation)[0] > 0)

    env = Bandit(lambda action, observation, _: action == answer(observation), spaces.Discrete(2), space)
    model = PCL("MultiInputPolicy" if isinstance(space, spaces.Dict) else "MlpPolicy", env, seed=0).learn(1500)
    observations = [space.sample() for _ in range(50)]
    assert np.mean([model.predict(each, deterministic=True)[0] == answer(each) for each in observations]) >= 0.94


@pytest.mark.parametrize(
    ("policy", "space"), [("CnnPolicy", IMAGE), ("MultiInputPolicy", spaces.Dict(image=IMAGE, n=spaces.Discrete(2)))]
)
def test_channel_last_images_are_learned(policy, space):
    class Lamp(Bandit):
        def reset(self, **kwargs):
            observation, info = super().reset(**kwargs)
            self.lit = int(self.np_random.integers(2))
            (observation["image"] if isinstance(observation, dict) else observation)[:18] = 255 * self.lit
            return observation, info

    env = Lamp(lambda action, *_: action == env.lit, spaces.Discrete(2), space)
    model = PCL(policy, env, batch_size=16, learning_starts=50, seed=0).learn(900)
    assert evaluate_policy(model, Monitor(env), 20)[0] == 1


def test_blackjack_beats_always_sticking():
    model = PCL("MlpPolicy", "Blackjack-v1", seed=0).learn(8000)
    assert model.predict((20, 10, 0), deterministic=True)[0] == 0
    assert model.predict((11, 10, 0), deterministic=True)[0] == 1
    assert evaluate_policy(model, Monitor(gym.make("Blackjack-v1")), 2000)[0] > -0.15  # sticking scores -0.18


class Recorder(BaseFeaturesExtractor):
    def __init__(self, space):
        super().__init__(space, 8)
        self.layers = th.nn.Sequential(th.nn.Linear(1, 8), th.nn.BatchNorm1d(8), th.nn.Dropout(0.5))

    def forward(self, observations):
        self.seen = observations
        return self.layers(observations)


@pytest.mark.parametrize("share", [True, False])
def test_a_custom_extractor_gets_raw_values_and_the_right_mode(share):
    env = Bandit(lambda action, *_: action, spaces.Discrete(2), spaces.Box(100, 101, (1,)))
    policy_kwargs = {"features_extractor_class": Recorder, "share_features_extractor": share}
    model = PCL("MlpPolicy", env, policy_kwargs=policy_kwargs, seed=0).learn(400)
    live, lagged = model.policy.live.extractor, model.policy.lagged.extractor
    assert live.seen.min() >= 100
    assert live.layers[1].num_batches_tracked == model._n_updates  # not while acting
    th.testing.assert_close(lagged.layers[1].running_mean, live.layers[1].running_mean, rtol=0.2, atol=1)
    assert model.policy.predict_values(th.full((9, 1), 100.0)).std() < 1e-5  # no dropout


def test_separate_trunks_share_no_weight():
    policy = PCL("MlpPolicy", "CartPole-v1", policy_kwargs={"net_arch": {"pi": [7], "vf": [5, 5]}}).policy
    outputs, values = policy.live(th.randn(3, 4))
    weights = list(policy.live.parameters())
    reached = [
        [each is not None for each in th.autograd.grad(y.sum(), weights, allow_unused=True)] for y in (outputs, values)
    ]
    assert np.logical_xor(*reached).all()


@pytest.mark.parametrize(
    ("observations", "actions", "message"),
    [
        (spaces.Discrete(2), spaces.Box(0, 5, (1,), np.int64), "MultiDiscrete instead"),
        (spaces.Discrete(2), spaces.Box(0, np.inf, (1,)), "finite"),
        (spaces.Discrete(2), spaces.Tuple([spaces.Discrete(2)]), "Actions must be"),
        (spaces.Dict(a=spaces.Dict(b=spaces.Discrete(2))), spaces.Discrete(2), "nesting"),
        (spaces.Text(3), spaces.Discrete(2), "Observations must be"),
    ],
)
def test_unsupported_spaces_are_refused(observations, actions, message):
    with pytest.raises(ValueError, match=message):
        PCL("MlpPolicy", Bandit(None, actions, observations))


@pytest.mark.parametrize(
    ("env", "observation", "message"),
    [
        ("CartPole-v1", np.zeros(3), "shape"),
        ("CartPole-v1", [0, 0, np.nan, 0], "NaN"),
        ("CartPole-v1", (np.zeros(4), {}), "obs, info"),
        ("FrozenLake-v1", 16, "outside"),
        ("Blackjack-v1", (1, 2), "parts"),
    ],
)
def test_predict_refuses_what_it_cannot_read(env, observation, message):
    with pytest.raises(ValueError, match=message):
        PCL("MlpPolicy", env).predict(observation)


@given(st.sampled_from(ACTION_SPACES), st.integers(0, 999))
def test_the_codec_loses_nothing(space, seed):
    space.seed(seed)
    actions, codec = np.array([space.sample() for _ in range(5)]), ActionCodec(space)
    np.testing.assert_allclose(codec.decode(codec.encode(actions)), actions, rtol=1e-6, atol=1e-4)


@given(st.integers(0, 999))
def test_a_box_density_integrates_to_one_and_is_finite_on_the_bounds(seed):
    cells, points = Cells(1), th.linspace(-1, 1, 6401)[:, None]
    outputs = th.randn(1, cells.inputs, generator=th.Generator().manual_seed(seed)) * 5
    log_probs = cells.energies(outputs).log_softmax(2)
    log_density = cells.log_prob(log_probs.expand(len(points), -1, -1), points)
    assert log_density.isfinite().all()
    assert 2 * log_density.exp().mean() == pytest.approx(1, abs=0.01)
    assert -2 * (log_density.exp() * log_density).mean() == pytest.approx(cells.entropy(log_probs).item(), abs=0.02)


@given(st.floats(-1.5, 1.5))
def test_the_mode_of_a_box_is_not_rounded(top):
    centres = (th.arange(Cells.COUNT) + 0.5) * Cells.WIDTH - 1
    logits = -((centres - top) ** 2)[None, None]
    for either in (logits, logits.numpy()):
        assert Cells(1).mode(either).item() == pytest.approx(np.clip(top, -1, 1), abs=1e-4)


def test_samples_follow_the_probabilities_and_random_ones_stay_legal():
    choices = Choices(np.array([2, 3]))
    logits = choices.energies(th.tensor([[0.2, 0.8, 0.1, 0.3, 0.6]]).log()).expand(20_000, -1, -1).numpy()
    for share, expected in [(0, [[0.2, 0.8, 0], [0.1, 0.3, 0.6]]), (1, [[0.5, 0.5, 0], [1 / 3] * 3])]:
        np.testing.assert_allclose(np.eye(3)[choices.sample(logits.copy(), share)].mean(0), expected, atol=0.015)


def test_running_statistics_match_numpy():
    values, standardize = np.random.normal(1e6, 0.01, (500, 2)), Standardize(spaces.Box(0, np.inf, (2,), np.float64))
    for chunk in np.split(values, [1, 40, 300]):
        standardize.observe(th.tensor(chunk))
    np.testing.assert_allclose(standardize(th.tensor(values)), (values - values.mean(0)) / values.std(0), atol=1e-5)
