"""Keeps a policy's observation statistics and reward scale up with a buffer."""

import torch as th
from stable_baselines3.common.vec_env import VecNormalize

from sb3_pcl.buffer import TrajectoryBuffer
from sb3_pcl.consistency import returns_to_go
from sb3_pcl.policies import PCLPolicy
from sb3_pcl.ring import Ring

_CHUNK = 2048
# Returns are measured over at least this many steps of each environment, so that few are cut short.
_RETURN_STEPS = 1024


class Observer:
    """Shows each stored step to the statistics once, in batches that are rare enough to cost nothing."""

    def __init__(self) -> None:
        #: For each ring, how many steps have been shown, and the largest reward among them.
        self._seen: dict[Ring, tuple[int, float]] = {}

    def catch_up(
        self, policy: PCLPolicy, buffer: TrajectoryBuffer, gamma: float, env: VecNormalize | None, now: bool = False
    ) -> None:
        calibration, rings = policy.calibration, (buffer.kept, buffer.recent)
        self._seen = {ring: self._seen.get(ring, (0, 0.0)) for ring in rings}
        for ring, (seen, largest_reward) in self._seen.items():
            # A reward far beyond any before must reach the scale before it reaches the loss.
            surprised = ring.largest_reward > 2 * largest_reward
            if not (now or surprised) and ring.total - seen <= min(0.1 * calibration.steps_observed, _CHUNK):
                continue
            for start in range(max(seen, ring.oldest), ring.total, _CHUNK):
                stop = min(start + _CHUNK, ring.total)
                if policy.encoder.has_statistics:
                    batch = buffer.take(ring, ring.between(start, stop), env)
                    weight = calibration.fresh_weight if ring is buffer.recent else 1.0
                    policy.encoder.observe([part[: stop - start] for part in batch.observations], weight)
                rewards, linked = ring.rewards_of(ring.between(min(start, stop - _RETURN_STEPS * ring.n_envs), stop))
                rewards = rewards if env is None else env.normalize_reward(rewards)
                returns = returns_to_go(th.from_numpy(rewards).double(), th.from_numpy(linked).double() * gamma)
                # After a surprise the whole stretch counts, or a jackpot would be diluted by a batch of a few steps.
                calibration.observe_returns(returns, steps=len(returns) if surprised else stop - start)
                calibration.observe_rewards(rewards, linked, ring.terminations)
            self._seen[ring] = ring.total, ring.largest_reward
