"""Images: small grids, Atari frames, and what they cost in replay."""

import ale_py
import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.env_util import make_atari_env
from stable_baselines3.common.torch_layers import NatureCNN
from stable_baselines3.common.vec_env import VecFrameStack

from sb3_pcl import PCL, REINFORCE, Episodes
from sb3_pcl.buffer import TrajectoryBuffer
from sb3_pcl.grids import GridCNN
from tests.envs import Bandit, mean_return

gym.register_envs(ale_py)
QUICK = {"learning_starts": 0, "batch_size": 16, "seed": 0}


def image(*shape):
    return spaces.Box(0, 255, shape, np.uint8)


def bits(*shape):
    return spaces.Box(0, 1, shape, bool)


def showing(space):
    return Bandit(lambda action, *_: action, spaces.Discrete(2), space)


def first_convolution(extractor):
    return next(module for module in extractor.modules() if isinstance(module, th.nn.Conv2d))


@pytest.mark.parametrize(
    ("space", "channels"),
    [
        (bits(10, 10, 4), 4),
        (bits(10, 10, 10), 10),
        (bits(8, 8, 20), 20),
        (bits(12, 8, 8), 12),
        (bits(6, 7, 2), 2),
        (spaces.MultiBinary([2, 6, 7]), 2),
        (image(7, 7, 3), 3),
        (image(3, 32, 32), 3),
        (image(35, 90, 1), 1),
        (spaces.Box(0, 10, (7, 7, 3), np.uint8), 3),
        (spaces.Box(-1, 1, (3, 3, 1)), 1),
        (spaces.Box(-1, 1, (2, 20, 17), np.float64), 2),
    ],
    ids=str,
)
def test_a_small_grid_trains_and_keeps_its_type(space, channels, tmp_path):
    model = PCL("CnnPolicy", showing(space), **QUICK).learn(16)
    assert isinstance(model.policy.features_extractor, GridCNN)
    assert first_convolution(model.policy.features_extractor).in_channels == channels
    assert model.replay_buffer.trajectories().observations.dtype == space.dtype
    model.save(tmp_path / "model")
    observations = np.array([space.sample() for _ in range(3)])
    loaded = PCL.load(tmp_path / "model").action_probabilities(observations[1])
    np.testing.assert_allclose(loaded, model.action_probabilities(observations)[1], atol=1e-4)


@given(st.integers(1, 35), st.integers(1, 100), st.booleans())
def test_any_small_image_fits_and_every_cell_is_seen(short, long, upright):
    shape = (1, *((short, long) if upright else (long, short)))
    extractor, pixels = GridCNN(image(*shape)), th.ones(1, *shape, requires_grad=True)
    for parameter in extractor.parameters():
        parameter.data.fill_(0.1)
    features = extractor(pixels)
    assert features.shape == (1, extractor.features_dim)
    assert extractor.features_dim <= 16 * 16 * 16
    assert th.autograd.grad(features.sum(), pixels)[0].all()


def test_channels_last_gives_the_features_of_channels_first():
    last, first, grids = GridCNN(bits(10, 9, 4)), GridCNN(bits(4, 10, 9)), th.rand(5, 10, 9, 4)
    first.load_state_dict(last.state_dict())
    th.testing.assert_close(last(grids), first(grids.movedim(3, 1)))


def test_an_image_that_is_large_enough_gets_sb3s_network():
    assert isinstance(PCL("CnnPolicy", showing(image(36, 36, 1))).policy.features_extractor, NatureCNN)


@pytest.mark.parametrize("normalize_images", [True, False])
@pytest.mark.parametrize("algorithm", [PCL, REINFORCE])
def test_small_images_in_a_dict(algorithm, normalize_images):
    space = spaces.Dict(
        large=image(36, 36, 1), small=image(7, 7, 3), board=bits(4, 4, 2), heights=spaces.Box(0, 1, (2, 5, 5))
    )
    options = QUICK if algorithm is PCL else {"n_steps": 16}
    model = algorithm(
        "MultiInputPolicy", showing(space), policy_kwargs={"normalize_images": normalize_images}, **options
    )
    assert model.learn(16).predict(space.sample())[0] in (0, 1)
    assert model.policy.features_extractor.features_dim == 256 + 147 + 32 + 50


def test_bits_also_go_through_an_mlp():
    space = bits(10, 10, 4)
    assert PCL("MlpPolicy", showing(space), **QUICK).learn(16).predict(space.sample())[0] in (0, 1)


class Dot(gym.Env):
    """One cell is lit in the first plane, and another in the second. The action says which half the first is in."""

    action_space = spaces.Discrete(2)

    def __init__(self, space):
        self.observation_space = space

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        space = self.observation_space
        self.grid = np.zeros(space.shape, space.dtype)
        rows, columns = self.np_random.integers(space.shape[0], size=(2, 2))
        self.grid[rows, columns, [0, 1]] = space.high.max()
        self.half = 2 * columns[0] // space.shape[0]
        return self.grid, {}

    def step(self, action):
        return self.grid, float(action == self.half), True, False, {}


@pytest.mark.slow
@pytest.mark.parametrize("space", [bits(6, 6, 2), image(6, 6, 3)], ids=str)
def test_a_toy_task_is_learned(space):
    model = PCL("CnnPolicy", Dot(space), batch_size=64, seed=0).learn(2000)
    assert mean_return(model, lambda: Dot(space), 50) > 0.85  # chance gives 0.5


@pytest.mark.slow
def test_a_toy_task_is_learned_from_logs_and_by_reinforce():
    space = image(4, 4, 2)
    offline = PCL.from_episodes("CnnPolicy", Episodes.collect(None, Dot(space), 600, seed=0), batch_size=32, seed=0)
    for model in (offline.learn_offline(200), REINFORCE("CnnPolicy", Dot(space), seed=0).learn(2500)):
        assert mean_return(model, lambda: Dot(space), 50) > 0.8


def bytes_in(value):
    """Of every array that an object of this package holds, however deeply."""
    if isinstance(value, np.ndarray):
        return value.nbytes
    if isinstance(value, list):
        return sum(map(bytes_in, value))
    is_holder = isinstance(value, ReplayBuffer) or type(value).__module__.startswith("sb3_pcl")
    return bytes_in(list(vars(value).values())) if is_holder else 0


def memory_share(space, episode_length, size):
    """Against SB3's buffer, once ours has gone round twice."""
    ours, observation = TrajectoryBuffer(size, space, spaces.Discrete(4)), space.sample()[None]
    for step in range(1, 2 * size + 1):
        ours.add(observation, observation, np.zeros((1, 1)), np.ones(1), np.array([step % episode_length == 0]), [{}])
    assert ours.full
    assert ours.sample(8).observations[0].numpy().dtype == space.dtype
    return bytes_in(ours) / bytes_in(ReplayBuffer(size, space, spaces.Discrete(4)))


@pytest.mark.parametrize(("space", "length", "size"), [(image(4, 84, 84), 30, 1000), (bits(10, 10, 4), 30, 5000)])
def test_replay_takes_little_over_half_of_sb3s_memory(space, length, size):
    assert 0.5 < memory_share(space, length, size) <= 0.55


@pytest.mark.slow
@pytest.mark.parametrize("policy", ["CnnPolicy", "CnnLstmPolicy"])
def test_an_atari_game_behind_sb3s_wrappers(policy):
    env = VecFrameStack(make_atari_env("BreakoutNoFrameskip-v4", seed=0), 4)
    model = PCL(policy, env, batch_size=32, train_freq=64, seed=0)
    before = first_convolution(model.policy.features_extractor).weight.clone()
    stored = model.learn(256).replay_buffer.trajectories()
    after = first_convolution(model.policy.features_extractor).weight
    assert after.isfinite().all() and not th.equal(before, after)
    assert (stored.observations.dtype, stored.observations.shape[1:]) == (np.uint8, (4, 84, 84))
    assert model.predict(env.reset())[0].shape == (1,)

    # Within an episode each stack is the last one moved on by a frame, up to and including the final one.
    assert len(stored.lengths) > 2
    for stacks in np.split(stored.observations, (stored.lengths + 1).cumsum()[:-1]):
        np.testing.assert_array_equal(stacks[1:, :3], stacks[:-1, 1:])
