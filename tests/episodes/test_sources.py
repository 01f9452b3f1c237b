"""Replay buffers, Minari datasets and environments."""

import itertools

import gymnasium as gym
import minari
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from minari.data_collector import EpisodeBuffer
from sb3_contrib import MaskablePPO
from stable_baselines3 import DQN, PPO, SAC
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.vec_env import DummyVecEnv

from sb3_pcl import PCL
from sb3_pcl.episodes import Episodes


class Counter(gym.Env):
    """Observes 10 * episode + step, in one reused array, and pays the action. Even episodes terminate at 3 steps;
    odd ones time out at 4."""

    observation_space = spaces.Box(0, 1e4, (1,))

    def __init__(self, action_space=None, first=0):
        self.action_space = action_space or spaces.Discrete(3)
        self.episodes, self.state = itertools.count(first), np.zeros(1, np.float32)

    def reset(self, *, seed=None, options=None):
        self.state = np.float32([10 * next(self.episodes)])
        return self.state, {}

    def step(self, action):
        self.state += 1
        return self.state, float(np.sum(action)), bool(self.state[0] % 20 == 3), bool(self.state[0] % 20 == 14), {}


class Masked(Counter):
    def action_masks(self):
        return np.arange(3) != self.state[0] % 3


def assert_true_to_counter(episodes):
    for states, actions, rewards, terminated in episodes:
        assert np.diff(states).tolist() == [1] * len(rewards)
        assert terminated == (states[-1] % 20 == 3)
        np.testing.assert_allclose(np.reshape(actions, (len(rewards), -1)).sum(axis=1), rewards, atol=1e-5)


def idle(algorithm, policy, env, **options):
    """A model that only fills its buffer."""
    return algorithm(
        policy, env, learning_starts=10**6, train_freq=1, seed=0, policy_kwargs={"net_arch": [4]}, **options
    )


@pytest.mark.parametrize("algorithm", [SAC, PCL])
@pytest.mark.parametrize(("capacity", "kept"), [(100, 36), (22, 22)])
def test_buffers_that_wrap_with_two_environments_and_an_unflagged_reset(tmp_path, unpack, algorithm, capacity, kept):
    box = spaces.Box(np.float32([2, -8]), np.float32([3, 0]))
    env = DummyVecEnv([lambda: Counter(box), lambda: Counter(box, first=101)])
    model = idle(algorithm, "MlpPolicy", env, buffer_size=capacity).learn(18).learn(18)
    model.save_replay_buffer(tmp_path / "buffer")
    logs = Episodes.from_replay_buffer(model.replay_buffer)
    assert logs.n_steps == kept and logs.action_space == box
    assert_true_to_counter(unpack(logs))
    assert unpack(Episodes.from_replay_buffer(tmp_path / "buffer")) == unpack(logs)


def test_a_dict_buffer():
    space = spaces.Dict({"x": Counter.observation_space, "step": spaces.Discrete(5)})
    env = gym.wrappers.TransformObservation(Counter(), lambda x: {"x": x.copy(), "step": int(x[0]) % 10}, space)
    logs = Episodes.from_replay_buffer(idle(DQN, "MultiInputPolicy", env, buffer_size=20).learn(8).replay_buffer)
    assert logs.observations["x"].ravel().tolist() == [0, 1, 2, 3, 10, 11, 12, 13, 14, 20, 21]
    assert logs.observations["step"].tolist() == [0, 1, 2, 3, 0, 1, 2, 3, 4, 0, 1]
    assert logs.terminated.tolist() == [True, False, False]


def test_a_buffer_that_shares_observations(unpack):
    options = {"optimize_memory_usage": True, "replay_buffer_kwargs": {"handle_timeout_termination": False}}
    model = idle(DQN, "MlpPolicy", Counter(), buffer_size=6, **options).learn(9)
    with pytest.warns(UserWarning, match="did not record time-outs"):
        logs = Episodes.from_replay_buffer(model.replay_buffer)
    assert [states[:-1] for states, *_ in unpack(logs)] == [[11, 12, 13], [20, 21]]


def test_a_buffer_filled_by_hand():
    buffer = ReplayBuffer(5, Counter.observation_space, spaces.Box(0, 9, (1,)))
    with pytest.raises(ValueError, match="empty"):
        Episodes.from_replay_buffer(buffer)
    buffer.add(np.zeros(1), np.ones(1), np.array([7.0]), np.ones(1), np.zeros(1), [{}])
    with pytest.raises(ValueError, match=r"buffer.actions\[0, 0\].*scaled_actions=False"):
        Episodes.from_replay_buffer(buffer)
    assert Episodes.from_replay_buffer(buffer, scaled_actions=False).actions.tolist() == [[7]]


@pytest.mark.filterwarnings("ignore::UserWarning")  # Minari asks for an author, a description and so on
@pytest.mark.parametrize(("form", "storage"), [("Box", "hdf5"), ("Dict", "arrow"), ("Tuple", "hdf5")])
def test_minari(tmp_path, monkeypatch, form, storage):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    wrap = {"Box": lambda part: part, "Dict": lambda part: {"0": part}, "Tuple": lambda part: (part,)}[form]
    space = wrap(Counter.observation_space)
    buffers = [
        EpisodeBuffer(0, None, None, wrap(np.float32([[0], [1], [2]])), [1, 0], [5, 6], [False, True], [False, True]),
        EpisodeBuffer(1, None, None, wrap(np.float32([[10], [11]])), [1], [7], [False], [True]),
    ]
    dataset = minari.create_dataset_from_buffers(
        "tests/counter-v0",
        buffers,
        observation_space=space if form == "Box" else getattr(spaces, form)(space),
        action_space=spaces.Discrete(2),
        data_format=storage,
    )
    folder = tmp_path / "tests" / "counter-v0"
    for source in ("tests/counter-v0", folder, str(folder / "data"), dataset):
        logs = Episodes.from_minari(source)
        assert (logs.observations if form == "Box" else logs.observations["0"]).ravel().tolist() == [0, 1, 2, 10, 11]
        assert (logs.actions.tolist(), logs.returns.tolist()) == ([1, 0, 1], [11, 7])
        assert logs.terminated.tolist() == [True, False]
    with pytest.raises(FileNotFoundError, match="not a Minari dataset's folder"):
        Episodes.from_minari(tmp_path)


@pytest.mark.parametrize(
    ("env", "probability"),
    [
        (Counter(spaces.Discrete(4, start=-1)), 1 / 4),
        (Counter(spaces.Box(0, 4, (2,))), 1 / 16),
        (Counter(spaces.MultiDiscrete([2, 3])), 1 / 6),
        (Masked(), 1 / 2),
    ],
)
def test_collect_at_random(unpack, env, probability):
    logs = Episodes.collect(None, env, n_episodes=4)
    assert logs.lengths.tolist() == [3, 4, 3, 4]
    assert_true_to_counter(unpack(logs))
    np.testing.assert_allclose(logs.action_probabilities, probability)
    assert (logs.action_masks is not None) == isinstance(env, Masked)


@pytest.mark.parametrize("algorithm", [PPO, MaskablePPO, DQN, PCL])
def test_recorded_probabilities_match_how_often_actions_are_taken(algorithm):
    make_env = Masked if algorithm is MaskablePPO else Counter
    model = algorithm("MlpPolicy", make_env(), seed=0, policy_kwargs={"net_arch": [4]})
    model.exploration_rate = 0.5
    with th.no_grad():
        for parameter in model.policy.parameters():
            parameter.normal_(std=0.1 if algorithm is PCL else 0.7)
    env = make_env()
    env.episodes = itertools.repeat(0)
    logs = Episodes.collect(model, env, n_episodes=200)
    first_actions, probabilities = logs.actions[::3], logs.action_probabilities[::3]
    np.testing.assert_allclose(np.bincount(first_actions)[first_actions] / 200, probabilities, atol=0.1)
    assert np.ptp(probabilities) > 0.1  # or a uniform answer would pass


def test_collect_is_repeatable_and_leaves_the_global_generators_alone():
    model = PCL("MlpPolicy", "Pendulum-v1", seed=0)
    numpy_state, torch_state = np.random.get_state()[1].copy(), th.get_rng_state()
    with pytest.warns(UserWarning, match="Cut off 2 episodes"):
        first, again, other = (
            Episodes.collect(model, "Pendulum-v1", 2, seed, max_episode_steps=5) for seed in (1, 1, 2)
        )
    assert np.array_equal(first.actions, again.actions) and not np.array_equal(first.actions, other.actions)
    assert np.array_equal(np.random.get_state()[1], numpy_state) and th.equal(th.get_rng_state(), torch_state)
    np.testing.assert_allclose(first.action_probabilities, 1 / 4, rtol=0.5)  # untrained: nearly uniform on [-2, 2]


def test_collect_with_a_function_and_tuple_observations():
    logs = Episodes.collect(lambda hand: int(hand[0] < 17), "Blackjack-v1", n_episodes=20)
    hands = np.delete(logs.observations["0"], (logs.lengths + 1).cumsum() - 1)
    assert logs.actions.tolist() == (hands < 17).tolist()
    assert logs.action_probabilities is None


def test_clipped_samples_have_no_density():
    env = Counter(spaces.Box(-0.1, 0.1, (1,)))
    assert Episodes.collect(PPO("MlpPolicy", env), env, n_episodes=2).action_probabilities is None
