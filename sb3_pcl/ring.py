"""Storage for episodes, in a ring of steps."""

from collections.abc import Callable
from typing import Any

import numpy as np

from sb3_pcl.actions import ActionCodec
from sb3_pcl.masks import packed, unpacked
from sb3_pcl.observations import ObservationLayout, require_finite
from sb3_pcl.table import EpisodeTable, StepTable
from sb3_pcl.trajectories import Batch, Trajectories, observation_rows


class Ring:
    """The newest ``capacity`` steps of any number of environments, and a table of their episodes.

    Steps are numbered as they arrive, and step n lives in row ``n % capacity``. With two environments::

        step      0   1   2   3   4   5   6   7   8   9
        episode   a   b   a   b   a.  b   c   b   c   b       "." ends an episode; b and c are still open
        window            a ----- a.      c ----- c           "-" is a link; a path stops where there is none

    A window takes every second step here, wrapping from the newest to the oldest, so every step lies in equally many
    windows. Only consecutive steps of one episode are linked. An open episode is, for now, a truncated one.
    """

    def __init__(self, capacity: int, layout: ObservationLayout, codec: ActionCodec, n_envs: int = 1) -> None:
        self.capacity, self.layout, self.codec, self.n_envs = max(capacity, n_envs), layout, codec, n_envs
        no_observations = [np.zeros((0, *space.shape), space.dtype) for space in layout.spaces]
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

    def __len__(self) -> int:
        return min(self.total, self.capacity)

    @property
    def oldest(self) -> int:
        """The number of the oldest step that is still stored."""
        return max(self.total - self.capacity, 0)

    @property
    def terminations(self) -> int:
        return int(np.count_nonzero(self._episodes.terminated[: self._episode_count]))

    @property
    def has_masks(self) -> bool:
        return self._steps.illegal.shape[1] > 0

    def allow_masks(self) -> None:
        """Make room for masks. Steps that come without one count as having every action legal."""
        if not self.has_masks:
            self._steps.illegal = np.zeros((len(self._steps), -(-self.codec.mask_width // 8)), np.uint8)

    def add(
        self,
        obs: Any,
        next_obs: Any,
        action: np.ndarray,
        reward: np.ndarray,
        endings: dict[int, bool],
        legal: np.ndarray | None,
    ) -> None:
        """Store one step of every environment.

        :param endings: For each environment whose episode ends here, whether it terminated.
        """
        parts, next_parts = self.layout.split(obs), self.layout.split(next_obs)
        self._note_rewards(reward)
        for part in next_parts:
            require_finite(part, "An observation")
        steps, episodes, start, stop = self._steps, self._episodes, self.total, self.total + self.n_envs
        numbers = np.arange(start, stop)
        rows: Any = slice(start, stop) if stop <= len(steps) else self._make_room(numbers)
        if self._any_closed:
            self._open_episodes(parts, numbers)
        owners = self._open
        current = owners if self.n_envs > 1 else slice(row := owners.item(), row + 1)  # a slice is four times as quick
        returns = episodes.returns[current] + reward
        still_open = owners.copy() if endings else owners

        def write() -> None:
            for column, part in zip(steps.observations, parts, strict=True):
                column[rows] = part
            for column, part in zip(episodes.observations, next_parts, strict=True):
                column[current] = part
            steps.actions[rows], steps.rewards[rows], steps.episodes[rows] = action, reward, owners
            if legal is not None or self.has_masks:
                steps.illegal[rows] = 0 if legal is None else packed(legal)
            episodes.last[current], episodes.returns[current] = numbers, returns
            self.total = stop
            for env, terminated in endings.items():
                episodes.terminated[owners[env]], still_open[env] = terminated, -1
                self._open, self._any_closed = still_open, True

        _whole(write)

    def add_trajectories(self, trajectories: Trajectories) -> None:
        """Store whole episodes. The ring grows to lose none of them, and open episodes are cut."""
        count, lengths = len(trajectories.rewards), trajectories.lengths
        if count == 0:
            return
        self.cut()
        if self.total + count > self.capacity:
            if self.oldest:
                raise ValueError("Whole episodes can only be added to a ring that has not wrapped around.")
            self.capacity = self.total + count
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
            steps.illegal[rows] = 0 if trajectories.illegal is None else trajectories.illegal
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
        rows = numbers % self.capacity
        step_rows, final_rows = observation_rows(lengths)
        parts = []
        for step_column, final_column in zip(self._steps.observations, self._episodes.observations, strict=True):
            part = np.empty((len(rows) + len(stored), *step_column.shape[1:]), step_column.dtype)
            part[step_rows], part[final_rows] = step_column[rows], final_column[stored]
            parts.append(part)
        actions, rewards = self._steps.actions[rows], self._steps.rewards[rows]
        terminated, illegal = self._episodes.terminated[stored], self._steps.illegal[rows] if self.has_masks else None
        return Trajectories(self.layout.join(parts), actions, rewards, lengths, terminated, illegal=illegal)

    def actions(self) -> np.ndarray:
        """Every stored action, in no particular order."""
        return self._steps.actions[: len(self)]

    def returns_at(self, numbers: np.ndarray) -> np.ndarray:
        """The return so far of each step's episode."""
        return self._episodes.returns[self._episode_of(numbers)]

    def windows_ending_at(self, numbers: np.ndarray, length: int) -> np.ndarray:
        """The steps of one window for each of these, end to end."""
        strides, oldest = self._episodes.stride[self._episode_of(numbers)], self.oldest
        places = (numbers - oldest)[:, None] + strides[:, None] * np.arange(1 - length, 1)
        return oldest + places.ravel() % len(self)

    def last_steps(self, most: int) -> np.ndarray:
        """Each episode's newest step; beyond ``most`` episodes, those of a uniform sample."""
        count = self._episode_count
        # The newest episode is added to a sample because it is surely still stored.
        rows = (
            np.arange(count)
            if count <= most
            else np.append(np.random.randint(count, size=most), self._episode_of(self.total - 1))
        )
        return self._episodes.last[self._stored_episodes(rows)]

    def episodes_at(self, numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The stored steps of each step's episode, end to end, and how many each has."""
        return self._steps_of(self._episode_of(numbers))

    def between(self, start: int, stop: int) -> np.ndarray:
        """The stored steps from ``start`` to before ``stop``, grouped by episode in the order in which those began."""
        numbers = np.arange(max(start, self.oldest), min(stop, self.total))
        return numbers[self._episode_of(numbers).argsort(kind="stable")]

    def rewards_of(self, numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The rewards of steps from :meth:`between`, and which are followed by another of the same episode."""
        owners = self._episode_of(numbers)
        return self._steps.rewards[numbers % self.capacity], np.append(owners[1:] == owners[:-1], False)

    def _note_rewards(self, rewards: np.ndarray) -> None:
        # Most calls bring one reward or a few, for which Python is quicker than NumPy.
        if len(rewards) > 64 or not all(abs(reward) <= self.largest_reward for reward in rewards.tolist()):
            require_finite(rewards.astype(np.float32), "A reward")
            self.largest_reward = max(self.largest_reward, float(np.abs(rewards).max()))

    def gather(self, numbers: np.ndarray, weights: np.ndarray, run: int = 0) -> Batch:
        """These steps as a batch of arrays. No link crosses from one ``run`` of them to the next."""
        steps, episodes, count = self._steps, self._episodes, len(numbers)
        rows = numbers % self.capacity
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
        step_rows, final_rows = np.concatenate((rows, next_numbers[inner] % self.capacity)), owners[final]
        parts = [
            np.concatenate((step_column.take(step_rows, axis=0), final_column.take(final_rows, axis=0)))
            for step_column, final_column in zip(steps.observations, episodes.observations, strict=True)
        ]
        alive, under_way = ~(is_last & episodes.terminated[owners]), numbers != episodes.first[owners]
        flags = np.array((alive, linked, weights, under_way), np.float32)
        legal = (
            unpacked(steps.illegal[np.concatenate((step_rows, rows[final]))], self.codec) if self.has_masks else None
        )
        return Batch._make((parts, steps.actions.take(rows, axis=0), steps.rewards[rows], successors, *flags, legal, 0))

    def remembered(self, numbers: np.ndarray, length: int, burn_in: int) -> np.ndarray:
        """Which steps of these windows follow ``burn_in`` steps of their episode, or all that are stored, in them."""
        owners = self._episode_of(numbers)
        earlier = (numbers - np.maximum(self._episodes.first[owners], self.oldest)) // self._episodes.stride[owners]
        return np.minimum(earlier, burn_in) <= np.arange(len(numbers)) % length

    def _episode_of(self, numbers: Any) -> np.ndarray:
        return self._steps.episodes[numbers % self.capacity]

    def _stored_episodes(self, rows: np.ndarray) -> np.ndarray:
        """Those of these episodes that still have a step in the ring."""
        return rows[self._episodes.last[rows] >= self.oldest]

    def _steps_of(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The numbers of these episodes' stored steps, end to end, and how many each has."""
        last, stride = self._episodes.last[rows], self._episodes.stride[rows]
        lengths = (last - np.maximum(self._episodes.first[rows], self.oldest)) // stride + 1
        to_go = np.repeat(np.cumsum(lengths), lengths) - np.arange(1, lengths.sum() + 1)
        return np.repeat(last, lengths) - np.repeat(stride, lengths) * to_go, lengths

    def _make_room(self, numbers: np.ndarray) -> np.ndarray:
        """The rows for these new steps, after growing the table if it is not yet at its full size."""
        needed = min(self.total + len(numbers), self.capacity)
        if needed > len(self._steps):
            # The last growth starts from at most half the size, so old and new together never exceed a full table.
            self._steps.resize(2 * needed if 4 * needed <= self.capacity else self.capacity)
        return numbers % self.capacity

    def _new_episodes(self, count: int) -> np.ndarray:
        """Rows for new episodes. A full table first drops the episodes that have left the ring."""
        if self._episode_count + count > len(self._episodes):
            kept = self._stored_episodes(np.arange(self._episode_count))
            renumbered = np.full(self._episode_count + 1, -1)  # the spare entry maps -1 to itself
            renumbered[kept] = np.arange(len(kept))
            size, old = len(self), dict(vars(self._episodes))
            owners, still_open = renumbered[self._steps.episodes[:size]], renumbered[self._open]

            def compact() -> None:
                vars(self._episodes).update(old)
                self._episodes.resize(len(kept) + len(kept) // 4 + count + 16, kept)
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
