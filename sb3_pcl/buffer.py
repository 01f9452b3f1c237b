"""The trajectory-level prioritized replay buffer."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.utils import get_device
from stable_baselines3.common.vec_env import VecNormalize

from sb3_pcl import sampling
from sb3_pcl.actions import ActionCodec
from sb3_pcl.observations import ObservationLayout, require_finite
from sb3_pcl.table import EpisodeTable, StepTable
from sb3_pcl.trajectories import Trajectories, observation_rows

# Draws by priority choose among a uniform sample, so their cost does not depend on the buffer's size.
_CANDIDATES_PER_WINDOW = 8
_CANDIDATE_EPISODES = 4096


class Batch(NamedTuple):
    """N steps, in runs of consecutive ones."""

    observations: list[th.Tensor]  # parts; rows 0..N-1 are the steps' own, later rows only end a path
    actions: th.Tensor  # (N, action dimensions)
    rewards: th.Tensor  # (N,)
    successors: th.Tensor  # (N,) the row of each step's next observation
    alive: th.Tensor  # (N,) 0 where the step terminated its episode, else 1
    linked: th.Tensor  # (N,) 1 where the next row is the next step of the same episode, else 0
    weights: th.Tensor  # (N,) importance weights


class TrajectoryBuffer(ReplayBuffer):
    """Stores episodes, and hands out windows or whole episodes, drawn by return.

    Steps are numbered as they arrive, and step n lives in row ``n % buffer_size``. With two environments::

        step      0   1   2   3   4   5   6   7   8   9
        episode   a   b   a   b   a.  b   c   b   c   b       "." ends an episode; b and c are still open
        window            a ----- a.      c ----- c           "-" is a link; a path stops where there is none

    A window takes every second step here, wrapping from the newest to the oldest, so every step lies in equally many
    windows. Only consecutive steps of one episode are linked. An open episode is, for now, a truncated one.

    ``buffer_size`` and ``size()`` count transitions over all environments.
    """

    def __init__(
        self,
        buffer_size: int,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        device: th.device | str = "auto",
        n_envs: int = 1,
        optimize_memory_usage: bool = False,
        handle_timeout_termination: bool = True,
    ) -> None:
        # The parents' constructors allocate everything at once and refuse some of our spaces, so they are not called.
        # optimize_memory_usage asks for what this buffer always does: to store each observation once.
        self.buffer_size = max(buffer_size, n_envs)
        self.observation_space, self.action_space = observation_space, action_space
        self.device = get_device(device)
        self.n_envs = n_envs
        self.handle_timeout_termination = handle_timeout_termination
        self.layout = ObservationLayout(observation_space)
        self.reset()

    def reset(self) -> None:
        """Forget everything."""
        codec = ActionCodec(self.action_space)
        no_observations = [np.zeros((0, *space.shape), space.dtype) for space in self.layout.spaces]
        self._steps = StepTable(no_observations, np.zeros((0, codec.dimensions), codec.dtype))
        self._episodes = EpisodeTable(no_observations)
        self._episode_count = 0
        #: How many steps were ever added.
        self.total = 0
        #: The largest absolute reward that was ever added.
        self.largest_reward = 0.0
        self.cut()

    def cut(self) -> None:
        """Treat every open episode as truncated. Call it whenever the environments are reset from outside."""
        self._open = np.full(self.n_envs, -1)  # each environment's row in the episode table
        self._any_closed = True

    def size(self) -> int:
        return min(self.total, self.buffer_size)

    @property
    def pos(self) -> int:  # type: ignore[override]
        return self.total % self.buffer_size

    @property
    def full(self) -> bool:  # type: ignore[override]
        return self.total >= self.buffer_size

    def add(
        self, obs: Any, next_obs: Any, action: np.ndarray, reward: np.ndarray, done: np.ndarray, infos: list[dict]
    ) -> None:
        """Store one step of every environment, with SB3's arguments. Actions are in the network's units."""
        parts, next_parts = self.layout.split(obs), self.layout.split(next_obs)
        self._note_rewards(reward)
        for part in next_parts:
            require_finite(part, "An observation")
        steps, episodes, start, stop = self._steps, self._episodes, self.total, self.total + self.n_envs
        numbers = np.arange(start, stop)
        rows: Any = slice(start, stop) if stop <= len(steps) else self._make_room(numbers)
        if self._any_closed:
            self._open_episodes(parts, numbers)
        current = self._open
        returns = episodes.returns[current] + reward
        ended = done.nonzero()[0]

        def write() -> None:
            for column, part in zip(steps.observations, parts, strict=True):
                column[rows] = part
            for column, part in zip(episodes.observations, next_parts, strict=True):
                column[current] = part
            steps.actions[rows], steps.rewards[rows], steps.episodes[rows] = action, reward, current
            episodes.last[current], episodes.returns[current] = numbers, returns
            self.total = stop
            if len(ended):
                timeouts = [self.handle_timeout_termination and infos[env].get("TimeLimit.truncated") for env in ended]
                episodes.terminated[current[ended]] = [not timeout for timeout in timeouts]
                self._open, self._any_closed = np.where(done, -1, current), True

        _whole(write)

    def add_trajectories(self, trajectories: Trajectories) -> None:
        """Store whole episodes. The buffer grows if it could not hold them all, and open episodes are cut."""
        count, lengths = len(trajectories.rewards), trajectories.lengths
        self.cut()
        if count == 0:
            return
        if count > self.buffer_size:
            self.reset()  # everything stored would be overwritten anyway
            self.buffer_size = count
        self._note_rewards(trajectories.rewards)
        steps, episodes = self._steps, self._episodes
        rows = self._make_room(np.arange(self.total, self.total + count))
        new = self._new_episodes(len(lengths))
        step_rows, final_rows = observation_rows(lengths)
        ends = np.cumsum(lengths)
        parts, total = self.layout.split(trajectories.observations), self.total

        def write() -> None:
            for part, step_column, final_column in zip(parts, steps.observations, episodes.observations, strict=True):
                step_column[rows], final_column[new] = part[step_rows], part[final_rows]
            steps.actions[rows], steps.rewards[rows] = trajectories.actions, trajectories.rewards
            steps.episodes[rows] = np.repeat(new, lengths)
            episodes.first[new], episodes.last[new], episodes.stride[new] = total + ends - lengths, total + ends - 1, 1
            episodes.returns[new] = np.add.reduceat(trajectories.rewards, ends - lengths, dtype=np.float64)
            episodes.terminated[new] = trajectories.terminated
            self.total = total + count

        _whole(write)

    def trajectories(self) -> Trajectories:
        """A copy of everything stored, episode by episode, in the order in which they last had a step."""
        stored = self._stored_episodes(np.arange(self._episode_count))
        stored = stored[self._episodes.last[stored].argsort()]
        numbers, lengths = self._steps_of(stored)
        rows = numbers % self.buffer_size
        step_rows, final_rows = observation_rows(lengths)
        parts = []
        for step_column, final_column in zip(self._steps.observations, self._episodes.observations, strict=True):
            part = np.empty((len(rows) + len(stored), *step_column.shape[1:]), step_column.dtype)
            part[step_rows], part[final_rows] = step_column[rows], final_column[stored]
            parts.append(part)
        actions, rewards = self._steps.actions[rows], self._steps.rewards[rows]
        return Trajectories(self.layout.join(parts), actions, rewards, lengths, self._episodes.terminated[stored])

    def sample(  # type: ignore[override]
        self,
        batch_size: int,
        env: VecNormalize | None = None,
        *,
        path_length: int = 8,
        priority_strength: float = 0.0,
        priority_correction: float = 1.0,
        fresh_share: float = 0.0,
        fresh_age: float = 512.0,
    ) -> Batch:
        """Draw windows of ``path_length`` steps, at least ``batch_size`` steps in all. See ``PCL`` for the rest."""
        size, windows = self._require_steps(), -(-batch_size // path_length)
        oldest = self.total - size
        fresh = int(windows * fresh_share + np.random.random())  # rounded at random, so that any share is met
        last_steps, weights = self.total - 1 - sampling.recent_ages(size, windows, fresh_age), np.ones(windows)
        if fresh < windows:
            candidates = oldest + sampling.uniform_indices(size, _CANDIDATES_PER_WINDOW * windows)
            returns = self._episodes.returns[self._episode_of(candidates)]
            priorities = sampling.bounded_priorities(returns, priority_strength)
            chosen, weights[fresh:] = sampling.draw(priorities, windows - fresh, priority_correction)
            last_steps[fresh:] = candidates[chosen]
        strides = self._episodes.stride[self._episode_of(last_steps)]
        places = (last_steps - oldest)[:, None] + strides[:, None] * np.arange(1 - path_length, 1)
        return self._gather(oldest + places.ravel() % size, weights.repeat(path_length), env, path_length)

    def sample_episodes(
        self, count: int, env: VecNormalize | None, priority_strength: float, priority_correction: float
    ) -> Batch:
        """Draw whole episodes by the paper's rule: exactly up to 4,096 episodes, among a sample of them beyond."""
        self._require_steps()
        if self._episode_count <= _CANDIDATE_EPISODES:
            candidates = np.arange(self._episode_count)
        else:
            sampled = sampling.uniform_indices(self._episode_count, _CANDIDATE_EPISODES)
            candidates = np.append(sampled, self._episode_of(self.total - 1))  # the newest is surely still stored
        candidates = self._stored_episodes(candidates)
        priorities = sampling.published_priorities(self._episodes.returns[candidates], priority_strength)
        chosen, weights = sampling.draw(priorities, count, priority_correction)
        numbers, lengths = self._steps_of(candidates[chosen])
        return self._gather(numbers, weights.repeat(lengths), env)

    def between(self, start: int, stop: int, env: VecNormalize | None = None) -> Batch:
        """Every stored step numbered from ``start`` to before ``stop``, episode by episode."""
        numbers = self._by_episode(start, stop)
        return self._gather(numbers, np.ones(len(numbers)), env)

    def rewards_between(self, start: int, stop: int, env: VecNormalize | None = None) -> tuple[th.Tensor, th.Tensor]:
        """The ``rewards`` and ``linked`` of :meth:`between`, without the cost of its observations."""
        numbers = self._by_episode(start, stop)
        rewards, owners = self._steps.rewards[numbers % self.buffer_size], self._episode_of(numbers)
        linked = np.append(owners[1:] == owners[:-1], False)
        return th.from_numpy(self._normalize_reward(rewards, env)).double(), th.from_numpy(linked).double()

    def _by_episode(self, start: int, stop: int) -> np.ndarray:
        numbers = np.arange(max(start, self.total - self._require_steps()), min(stop, self.total))
        return numbers[self._episode_of(numbers).argsort(kind="stable")]

    def _note_rewards(self, rewards: np.ndarray) -> None:
        # Most calls bring one reward or a few, for which Python is quicker than NumPy.
        if not all(abs(reward) <= self.largest_reward for reward in rewards.tolist()):
            require_finite(rewards.astype(np.float32), "A reward")
            self.largest_reward = float(np.abs(rewards).max())

    def _gather(self, numbers: np.ndarray, weights: np.ndarray, env: VecNormalize | None, run: int = 0) -> Batch:
        """The steps with these numbers as a batch. No link crosses from one ``run`` of them to the next."""
        steps, episodes, count = self._steps, self._episodes, len(numbers)
        rows = numbers % self.buffer_size
        owners = steps.episodes[rows]
        is_last = episodes.last[owners] == numbers
        next_numbers = numbers + episodes.stride[owners]
        linked = ~is_last
        linked[:-1] &= next_numbers[:-1] == numbers[1:]
        run = run or count
        linked[run - 1 :: run] = False
        # A step without a link brings its own next observation: a later step's, or its episode's final one.
        inner, final = (~(linked | is_last)).nonzero()[0], is_last.nonzero()[0]
        successors = np.arange(1, count + 1)
        successors[np.concatenate((inner, final))] = np.arange(count, count + len(inner) + len(final))
        step_rows, final_rows = np.concatenate((rows, next_numbers[inner] % self.buffer_size)), owners[final]
        parts = [
            np.concatenate((step_column.take(step_rows, axis=0), final_column.take(final_rows, axis=0)))
            for step_column, final_column in zip(steps.observations, episodes.observations, strict=True)
        ]
        rewards = steps.rewards[rows]
        if env is not None:
            parts = self.layout.split(env.normalize_obs(self.layout.join(parts)))
            rewards = env.normalize_reward(rewards)
        alive = ~(is_last & episodes.terminated[owners])
        columns = (steps.actions.take(rows, axis=0), rewards, successors, *np.array((alive, linked, weights), "f4"))
        return Batch([self._tensor(part) for part in parts], *map(self._tensor, columns))

    def _tensor(self, array: np.ndarray) -> th.Tensor:
        return th.from_numpy(array).to(self.device)

    def _require_steps(self) -> int:
        if self.total == 0:
            raise ValueError("The replay buffer is empty: collect steps with learn(), or load a saved buffer.")
        return self.size()

    def _episode_of(self, numbers: Any) -> np.ndarray:
        return self._steps.episodes[numbers % self.buffer_size]

    def _stored_episodes(self, rows: np.ndarray) -> np.ndarray:
        """Those of these episodes that still have a step in the ring."""
        return rows[self._episodes.last[rows] >= self.total - self.size()]

    def _steps_of(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The numbers of these episodes' stored steps, end to end, and how many each has."""
        last, stride = self._episodes.last[rows], self._episodes.stride[rows]
        lengths = (last - np.maximum(self._episodes.first[rows], self.total - self.size())) // stride + 1
        to_go = np.repeat(np.cumsum(lengths), lengths) - np.arange(1, lengths.sum() + 1)
        return np.repeat(last, lengths) - np.repeat(stride, lengths) * to_go, lengths

    def _make_room(self, numbers: np.ndarray) -> np.ndarray:
        """The rows for these new steps, after growing the table if it is not yet at its full size."""
        needed = min(self.total + len(numbers), self.buffer_size)
        if needed > len(self._steps):
            # The last growth starts from at most half the size, so old and new together never exceed a full table.
            self._steps.resize(2 * needed if 4 * needed <= self.buffer_size else self.buffer_size)
        return numbers % self.buffer_size

    def _new_episodes(self, count: int) -> np.ndarray:
        """Rows for new episodes. A full table first drops the episodes that have left the ring."""
        if self._episode_count + count > len(self._episodes):
            kept = self._stored_episodes(np.arange(self._episode_count))
            renumbered = np.full(self._episode_count + 1, -1)  # the spare entry maps -1 to itself
            renumbered[kept] = np.arange(len(kept))
            size, old = self.size(), dict(vars(self._episodes))
            owners, still_open = renumbered[self._steps.episodes[:size]], renumbered[self._open]

            def compact() -> None:
                vars(self._episodes).update(old)
                self._episodes.resize(2 * len(kept) + count + 16, kept)
                self._steps.episodes[:size], self._open, self._episode_count = owners, still_open, len(kept)

            _whole(compact)
        rows = np.arange(self._episode_count, self._episode_count + count)
        self._episodes.last[rows] = -1  # no step yet
        self._episode_count += count
        return rows

    def _open_episodes(self, parts: list[np.ndarray], numbers: np.ndarray) -> None:
        for part in parts:
            require_finite(part, "An episode's first observation")
        starting = (self._open < 0).nonzero()[0]
        rows = self._new_episodes(len(starting))
        self._episodes.first[rows], self._episodes.stride[rows] = numbers[starting], self.n_envs
        self._open[starting], self._any_closed = rows, False


def _whole(write: Callable[[], None]) -> None:
    """Run a repeatable write to its end even if Ctrl-C lands in it: half of one would link unrelated steps."""
    try:
        write()
    except KeyboardInterrupt:
        write()
        raise
