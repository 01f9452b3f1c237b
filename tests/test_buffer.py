"""The buffer, fed with observations that say which episode and step they are."""

import io

import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

from sb3_pcl import sampling
from sb3_pcl.buffer import TrajectoryBuffer
from sb3_pcl.trajectories import load_trajectories, save_trajectories

SPACES = spaces.Box(0, 2**30, (2,), np.int32), spaces.Discrete(1000)


class Feeder:
    """Adds steps to a buffer, and keeps a plain list of them: (episode, step, terminated)."""

    def __init__(self, capacity, n_envs, first_episode=0):
        self.buffer = TrajectoryBuffer(capacity, *SPACES, n_envs=n_envs)
        self.log, self.next_episode = [], first_episode
        self.state = np.array([self.start() for _ in range(n_envs)])

    def start(self):
        self.next_episode += 1
        return [self.next_episode, 0]

    def step(self, endings, reward=None):
        """``endings`` has one of "", "terminated" and "truncated" for each environment."""
        obs, steps = self.state.copy(), self.state[:, 1].copy()
        self.state[:, 1] += 1
        infos = [{"TimeLimit.truncated": ending == "truncated"} for ending in endings]
        rewards = steps.astype(np.float32) if reward is None else np.float32([reward] * len(steps))
        self.buffer.add(obs, self.state, steps[:, None], rewards, np.array(endings) != "", infos)
        for env, ending in enumerate(endings):
            self.log.append((*obs[env].tolist(), ending == "terminated"))
            if ending:
                self.state[env] = self.start()

    def cut(self):
        self.buffer.cut()
        self.state = np.array([self.start() for _ in self.state])

    def play(self, seed, steps, end_chance):
        rng = np.random.default_rng(seed)
        for _ in range(steps):
            ends = rng.random(len(self.state)) < end_chance
            self.step([rng.choice(["terminated", "truncated"]) if end else "" for end in ends])
            if rng.random() < 0.03:
                self.cut()
        return self

    def stored(self):
        return self.log[-self.buffer.recent.capacity :]


def steps_of(batch):
    """A batch's (episode, step, terminated), after checking that each step's parts belong together."""
    observations, count = batch.observations[0].numpy(), len(batch.rewards)
    own = observations[:count]
    np.testing.assert_array_equal(observations[batch.successors.numpy()], own + np.array([0, 1]))
    np.testing.assert_array_equal(batch.actions[:, 0], own[:, 1])
    linked = batch.linked.numpy().nonzero()[0]
    assert count - 1 not in linked
    np.testing.assert_array_equal(own[linked + 1], own[linked] + [0, 1])
    return [(*row, not alive) for row, alive in zip(own.tolist(), batch.alive.tolist(), strict=True)]


histories = {
    "capacity": st.integers(1, 70),
    "n_envs": st.integers(1, 4),
    "steps": st.integers(1, 120),
    "end_chance": st.sampled_from([0.0, 0.1, 0.5, 1.0]),
    "seed": st.integers(0, 999),
}


@given(**histories, path_length=st.integers(1, 9))
def test_paths_never_cross_an_end_a_reset_a_stream_or_the_write_position(
    capacity, n_envs, steps, end_chance, seed, path_length
):
    feeder = Feeder(capacity, n_envs).play(seed, steps, end_chance)
    buffer = feeder.buffer
    windows = buffer.sample(3000, path_length=path_length, priority_strength=1, fresh_share=0.3)
    assert set(steps_of(windows)) == set(feeder.stored())
    assert set(steps_of(buffer.sample_episodes(20, None, 0.1, 0))) <= set(feeder.stored())
    assert steps_of(buffer.take(buffer.recent, buffer.recent.between(0, buffer.total))) == sorted(feeder.stored())
    np.testing.assert_array_equal(windows.rewards, windows.actions[:, 0])


@given(**histories, new_capacity=st.integers(1, 70), new_n_envs=st.integers(1, 4))
def test_a_saved_buffer_opens_whole_with_any_number_of_environments(
    capacity, n_envs, steps, end_chance, seed, new_capacity, new_n_envs
):
    old, file = Feeder(capacity, n_envs).play(seed, steps, end_chance), io.BytesIO()
    save_trajectories(file, old.buffer.trajectories(), *SPACES)
    new = Feeder(new_capacity, new_n_envs, first_episode=old.next_episode)
    new.buffer.add_trajectories(load_trajectories(file)[0])

    new.log = [
        step
        for number in range(new.buffer.total)
        for step in steps_of(new.buffer.take(new.buffer.recent, np.array([number])))
    ]
    assert sorted(new.log) == sorted(old.stored())
    for before, after in zip(old.buffer.trajectories(), new.buffer.trajectories(), strict=True):
        np.testing.assert_array_equal(before, after)
    new.play(seed, steps // 8, end_chance)
    assert set(steps_of(new.buffer.sample(6000))) == set(new.stored())


@pytest.mark.parametrize("n_envs", [1, 3])
def test_windows_link_every_consecutive_pair(n_envs):
    buffer = Feeder(1000, n_envs).buffer
    feeder = Feeder(1000, n_envs)
    for _ in range(2000):
        feeder.step([""] * n_envs)
    linked = feeder.buffer.sample(8000).linked.reshape(-1, 8)
    assert linked[:, :-1].mean() > 0.99
    assert not linked[:, -1].any()
    with pytest.raises(ValueError, match="empty"):
        buffer.sample(8)


@pytest.mark.parametrize("n_envs", [1, 3])
def test_every_step_gets_equal_weighted_coverage_though_good_episodes_are_drawn_more(n_envs):
    feeder = Feeder(90, n_envs).play(seed=0, steps=200, end_chance=0.08)
    index = {step[:2]: number for number, step in enumerate(feeder.stored())}
    draws, weight = np.zeros(90), np.zeros(90)
    for _ in range(1500):
        batch = feeder.buffer.sample(256, priority_strength=2)
        rows = [index[tuple(obs)] for obs in batch.observations[0][:256].tolist()]
        np.add.at(draws, rows, 1), np.add.at(weight, rows, batch.weights.numpy())
    assert draws.max() > 3 * draws.min()
    np.testing.assert_allclose(weight / 1500, 256 / 90, rtol=0.08)


def test_episodes_are_drawn_by_the_published_rule():
    feeder = Feeder(100, 1)
    for reward in (0, 1, 3):
        feeder.step(["terminated"], reward)
    rewards = feeder.buffer.sample_episodes(40_000, None, 1.0, 0.0).rewards.numpy()
    expected = 0.1 / 3 + 0.9 * np.exp([0, 1, 3]) / np.exp([0, 1, 3]).sum()
    np.testing.assert_allclose([(rewards == reward).mean() for reward in (0, 1, 3)], expected, atol=0.01)


def test_fresh_windows_have_the_stated_mean_age():
    feeder = Feeder(3000, 1)
    for _ in range(3000):
        feeder.step([""])
    last_steps = feeder.buffer.sample(20_000, path_length=1, fresh_share=1, fresh_age=100).rewards
    assert 2999 - last_steps.mean() == pytest.approx(100, rel=0.05)


@given(st.lists(st.floats(-1e30, 1e30), min_size=1, max_size=20), st.floats(0, 5))
def test_priorities_are_bounded_and_rise_with_the_return(returns, strength):
    priorities = sampling.bounded_priorities(np.sort(returns), strength)
    assert priorities[0] == 1 and priorities[-1] <= np.exp(strength) * 1.000001
    assert (np.diff(priorities) >= 0).all()


def test_memory_follows_the_contents_and_each_image_is_stored_once():
    buffer = TrajectoryBuffer(10**9, spaces.Box(0, 255, (3, 8, 8), np.uint8), spaces.Discrete(2))
    image = np.zeros((1, 3, 8, 8), np.uint8)
    for step in range(100):
        buffer.add(image, image, np.zeros((1, 1)), np.zeros(1), np.array([step % 50 == 49]), [{}])
    assert buffer.trajectories().observations.nbytes == 102 * image.nbytes
    assert buffer.sample(8).observations[0].numpy().dtype == np.uint8


def test_episodes_that_left_the_ring_leave_no_trace():
    feeder = Feeder(20, 2).play(seed=0, steps=1000, end_chance=1.0)
    assert len(feeder.buffer.recent._episodes) < 100
