"""Keeps a policy's observation statistics and reward scale up with a buffer."""

from stable_baselines3.common.vec_env import VecNormalize

from sb3_pcl.base_policy import LevelsPolicy
from sb3_pcl.buffer import TrajectoryBuffer
from sb3_pcl.calibration import Calibration
from sb3_pcl.consistency import returns_to_go

_CHUNK = 2048
# Returns are measured over at least this many steps of each environment, so that few are cut short.
_RETURN_STEPS = 1024


class Observer:
    """Shows each stored step to the statistics once, in batches that are rare enough to cost nothing."""

    def __init__(self, buffer: TrajectoryBuffer) -> None:
        self.buffer = buffer
        self._seen = 0
        self._largest_reward = 0.0

    def catch_up(
        self, policy: LevelsPolicy, calibration: Calibration, gamma: float, env: VecNormalize | None, now: bool = False
    ) -> None:
        buffer = self.buffer
        unseen = buffer.total - self._seen
        if unseen < 0:  # the buffer was reset
            self._seen, unseen = 0, buffer.total
        # A reward far beyond any before must reach the scale before it reaches the loss.
        surprised = buffer.largest_reward > 2 * self._largest_reward
        if not (now or surprised or unseen >= min(0.1 * calibration.steps_observed, _CHUNK)):
            return
        for start in range(max(self._seen, buffer.total - buffer.size()), buffer.total, _CHUNK):
            stop = min(start + _CHUNK, buffer.total)
            if policy.encoder.has_statistics:
                policy.encoder.observe([part[: stop - start] for part in buffer.between(start, stop, env).observations])
            rewards, linked = buffer.rewards_between(min(start, stop - _RETURN_STEPS * buffer.n_envs), stop, env)
            # Surprises are rare, so their stretch counts in full: a jackpot is not averaged away by one short batch.
            steps = len(rewards) if surprised else stop - start
            calibration.observe_returns(returns_to_go(rewards, linked * gamma), steps)
        self._seen, self._largest_reward = buffer.total, buffer.largest_reward
