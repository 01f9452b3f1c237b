"""The trajectory-level prioritized replay buffer."""

from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.utils import get_device
from stable_baselines3.common.vec_env import VecNormalize

from sb3_pcl import sampling
from sb3_pcl.actions import ActionCodec
from sb3_pcl.observations import ObservationLayout
from sb3_pcl.ring import Ring
from sb3_pcl.trajectories import Batch, Trajectories

# Draws by priority choose among a uniform sample, so their cost does not depend on the buffer's size.
_CANDIDATES_PER_WINDOW = 8
_CANDIDATE_EPISODES = 4096
# Kept episodes fill their proportion of a batch, within these limits: a few are not drowned, and many do not drown.
_KEPT_SHARE = (0.25, 0.5)


class TrajectoryBuffer(ReplayBuffer):
    """Stores episodes, and hands out windows or whole episodes, drawn by return.

    ``recent`` holds the newest ``buffer_size`` transitions, counted over all environments. ``kept`` holds logs and
    demonstrations, which are never evicted.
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
        self.buffer_size, self.n_envs, self.device = buffer_size, n_envs, get_device(device)
        self.observation_space, self.action_space = observation_space, action_space
        self.handle_timeout_termination = handle_timeout_termination
        self.layout, self.codec = ObservationLayout(observation_space), ActionCodec(action_space)
        self.reset()

    def reset(self) -> None:
        """Forget everything."""
        self.recent = Ring(self.buffer_size, self.layout, self.codec, self.n_envs)
        self.kept = Ring(1, self.layout, self.codec)

    def cut(self) -> None:
        """Treat every open episode as truncated. Call it whenever the environments are reset from outside."""
        self.recent.cut()

    def size(self) -> int:
        """How many transitions are stored."""
        return len(self.recent) + len(self.kept)

    @property
    def total(self) -> int:
        """How many transitions were ever added."""
        return self.recent.total + self.kept.total

    @property
    def pos(self) -> int:  # type: ignore[override]
        return self.recent.total % self.recent.capacity

    @property
    def full(self) -> bool:  # type: ignore[override]
        return self.recent.total >= self.recent.capacity

    def add(
        self,
        obs: Any,
        next_obs: Any,
        action: np.ndarray,
        reward: np.ndarray,
        done: np.ndarray,
        infos: list[dict],
        action_masks: np.ndarray | None = None,
    ) -> None:
        """Store one step of every environment, with SB3's arguments. Actions are in the network's units."""
        if action_masks is not None:
            self.allow_masks()
        timeouts = self.handle_timeout_termination
        endings = {env: not (timeouts and infos[env].get("TimeLimit.truncated")) for env in done.nonzero()[0].tolist()}
        self.recent.add(obs, next_obs, action, reward, endings, action_masks)

    def allow_masks(self) -> None:
        """Both rings hold masks, or neither does: a batch draws on both."""
        self.recent.allow_masks()
        self.kept.allow_masks()

    def add_trajectories(self, trajectories: Trajectories) -> None:
        """Store whole episodes, however many: the first ``trajectories.kept`` for good, the rest as recent ones."""
        episodes, parts = trajectories.kept, self.layout.split(trajectories.observations)
        steps = int(trajectories.lengths[:episodes].sum())
        if trajectories.illegal is not None:
            self.allow_masks()
        for ring, side in ((self.kept, lambda array, at: array[:at]), (self.recent, lambda array, at: array[at:])):
            observations = self.layout.join([side(part, steps + episodes) for part in parts])
            per_step = (side(array, steps) for array in (trajectories.actions, trajectories.rewards))
            per_episode = (side(array, episodes) for array in (trajectories.lengths, trajectories.terminated))
            illegal = None if trajectories.illegal is None else side(trajectories.illegal, steps)
            ring.add_trajectories(Trajectories._make((observations, *per_step, *per_episode, 0, illegal)))

    def trajectories(self) -> Trajectories:
        """A copy of everything stored: the kept episodes, then the recent ones."""
        kept, recent = self.kept.trajectories(), self.recent.trajectories()
        if not len(kept.lengths):
            return recent
        parts = zip(self.layout.split(kept.observations), self.layout.split(recent.observations), strict=True)
        observations = self.layout.join(list(map(np.concatenate, parts)))
        columns = map(np.concatenate, zip(kept[1:-2], recent[1:-2], strict=True))
        masks = [each.illegal for each in (kept, recent) if each.illegal is not None]
        illegal = np.concatenate(masks) if masks else None
        return Trajectories._make((observations, *columns, len(kept.lengths), illegal))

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
        favour_kept: bool = True,
        burn_in: int = 0,
    ) -> Batch:
        """Draw windows of ``path_length`` steps, at least ``batch_size`` steps in all. See ``PCL`` for the rest.

        :param burn_in: Further steps before each window, to fill a memory. Those that lack as long a past of their
            own, and do not go back to their episode's start either, weigh nothing.
        """
        batches, length = {}, burn_in + path_length
        for ring, windows in self._shares(-(-batch_size // path_length), favour_kept):
            fresh = sampling.share_of(windows, fresh_share) if ring is self.recent else 0
            last_steps, weights = ring.total - 1 - sampling.recent_ages(len(ring), windows, fresh_age), np.ones(windows)
            if fresh < windows:
                candidates = ring.oldest + sampling.uniform_indices(len(ring), _CANDIDATES_PER_WINDOW * windows)
                priorities = sampling.bounded_priorities(ring.returns_at(candidates), priority_strength)
                chosen, weights[fresh:] = sampling.draw(priorities, windows - fresh, priority_correction)
                last_steps[fresh:] = candidates[chosen]
            numbers, weights = ring.windows_ending_at(last_steps, length), weights.repeat(length)
            if burn_in:
                weights *= ring.remembered(numbers, length, burn_in)
            batches[ring] = ring.gather(numbers, weights, length)
        return self._deliver(batches, env)

    def sample_episodes(
        self, count: int, env: VecNormalize | None, priority_strength: float, priority_correction: float
    ) -> Batch:
        """Draw whole episodes by the paper's rule: exactly up to 4,096 episodes, among a sample of them beyond."""
        batches = {}
        for ring, episodes in self._shares(count, favour_kept=True):
            candidates = ring.last_steps(_CANDIDATE_EPISODES)
            priorities = sampling.published_priorities(ring.returns_at(candidates), priority_strength)
            chosen, weights = sampling.draw(priorities, episodes, priority_correction)
            numbers, lengths = ring.episodes_at(candidates[chosen])
            batches[ring] = ring.gather(numbers, weights.repeat(lengths))
        return self._deliver(batches, env)

    def take(self, ring: Ring, numbers: np.ndarray, env: VecNormalize | None = None) -> Batch:
        """These very steps of one of the two rings."""
        return self._deliver({ring: ring.gather(numbers, np.ones(len(numbers)))}, env)

    def newest(self, since: int, burn_in: int, env: VecNormalize | None) -> Batch:
        """The recent steps from number ``since`` on, after up to ``burn_in`` of each environment that weigh nothing."""
        ring = self.recent
        numbers = ring.between(since - burn_in * ring.n_envs, ring.total)
        return self._deliver({ring: ring.gather(numbers, numbers >= since)}, env)

    def require_steps(self) -> None:
        if not self.total:
            raise ValueError("The replay buffer is empty: use learn(), add_episodes() or load_replay_buffer() first.")

    def _shares(self, count: int, favour_kept: bool) -> list[tuple[Ring, int]]:
        """How many of ``count`` draws each ring supplies."""
        self.require_steps()
        share = len(self.kept) / self.size()
        if 0 < share < 1 and favour_kept:
            share = min(max(share, _KEPT_SHARE[0]), _KEPT_SHARE[1])
        kept = sampling.share_of(count, share)
        return [(ring, draws) for ring, draws in ((self.kept, kept), (self.recent, count - kept)) if draws]

    def _deliver(self, batches: dict[Ring, Batch], env: VecNormalize | None) -> Batch:
        """One batch of tensors, normalised as the policy sees things."""
        logged = len(batches[self.kept].rewards) if self.kept in batches else 0
        parts, actions, rewards, *rest, legal, _ = _joined(*batches.values())
        if env is not None:
            parts, rewards = (
                self.layout.split(env.normalize_obs(self.layout.join(parts))),
                env.normalize_reward(rewards),
            )
        tensors = [th.from_numpy(array).to(self.device) for array in (*parts, actions, rewards, *rest)]
        legal = None if legal is None else th.from_numpy(legal).to(self.device)
        return Batch._make((tensors[: len(parts)], *tensors[len(parts) :], legal, logged))


def _joined(first: Batch, second: Batch | None = None) -> Batch:
    if second is None:
        return first
    n, m, ends = len(first.rewards), len(second.rewards), len(first.observations[0]) - len(first.rewards)

    def by_row(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return np.concatenate((a[:n], b[:m], a[n:], b[m:]))

    parts = list(map(by_row, first.observations, second.observations))
    legal = None if first.legal is None else by_row(first.legal, second.legal)
    first = first._replace(successors=first.successors + m * (first.successors >= n))
    second = second._replace(successors=second.successors + n + ends * (second.successors >= m))
    return Batch._make((parts, *map(np.concatenate, zip(first[1:-2], second[1:-2], strict=True)), legal, 0))
