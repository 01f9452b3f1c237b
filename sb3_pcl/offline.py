"""Learning from logs and demonstrations."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

import numpy as np
import torch as th
from stable_baselines3.common.type_aliases import MaybeCallback

from sb3_pcl import arguments
from sb3_pcl.adapting import SpacesOnly, as_kept_trajectories
from sb3_pcl.episodes import Episodes, Labels
from sb3_pcl.episodes.fingerprints import fingerprints
from sb3_pcl.hardware import threads_for
from sb3_pcl.trainer import Trainer
from sb3_pcl.trajectories import Batch

# Fitting an energy over a Box takes the higher rate. With choices, it makes results depend on the seed.
_BOX_RATE, _CHOICE_RATE = 5e-3, 2e-3
_CLONING_SHARE = 0.45


def _suited_updates(steps: int) -> int:
    """2,200 updates for 10,000 steps, and three times as many for ten times the data."""
    return int(np.clip(22 * steps**0.5, 1000, 50_000))


class LearnsFromLogs(Trainer):
    """The part of ``PCL`` that takes :class:`Episodes`."""

    min_support: float
    #: The column names, categories and action labels of the logs that the model was made from.
    labels: Labels = Labels()
    #: Fingerprints of every episode that was added, so that evaluate_offline can leave them out.
    logged_episodes = np.zeros(0, np.uint64)

    def add_episodes(self, episodes: Episodes) -> Self:
        """Keep logs or demonstrations in replay, safe from eviction, with a share of every batch."""
        arguments.check_subclass("episodes", type(episodes), Episodes)
        self.replay_buffer.add_trajectories(as_kept_trajectories(episodes, self.policy, self.labels))
        self.used_masks = self.used_masks or episodes.action_masks is not None
        self.logged_episodes = np.concatenate([self.logged_episodes, fingerprints(episodes)])
        calibration = self.policy.calibration
        if not calibration.caution:
            self.policy.support = None  # a restriction that has lifted stays lifted
        calibration.heed_logs()
        return self

    def learn_offline(
        self,
        total_updates: int | None = None,
        callback: MaybeCallback = None,
        log_interval: int | None = 100,
        tb_log_name: str = "PCL",
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
    ) -> Self:
        """Learn from what replay holds, with no environment. To callbacks and the logger, an update is a step.

        :param total_updates: How many updates to make. By default, a number that suits the amount of data.
        :param log_interval: Updates between two dumps of the log.
        """
        buffer, policy = self.replay_buffer, self.policy
        buffer.require_steps()
        if self.replay_episodes == 0:
            raise ValueError("replay_episodes=0 learns only from fresh episodes, so it cannot learn offline.")
        suited = _suited_updates(buffer.size())
        updates = suited if total_updates is None else arguments.whole_number("total_updates", total_updates, 0)
        with (
            threads_for(policy.live),
            self._with_some_env(),
            self._run(buffer, updates * self.n_envs, callback, reset_num_timesteps, tb_log_name, progress_bar) as run,
        ):
            env, total_timesteps, callback = run
            dones = np.zeros(env.num_envs, bool)  # callbacks that count episodes look for this
            callback.on_training_start(locals(), globals())
            self._observer.catch_up(policy, buffer, self.gamma, self._vec_normalize_env, now=True)
            self._clone_logger(int(suited * _CLONING_SHARE))
            policy.calibration.start_offline()
            first_rate = _BOX_RATE if policy.codec.choices is None else _CHOICE_RATE
            for update in range(1, updates + 1):
                left = self._current_progress_remaining = 1 - (update - 1) / updates
                self._train(1, self.batch_size, first_rate * left, online=False)
                self.num_timesteps += env.num_envs
                if log_interval and update % log_interval == 0 and update < updates:
                    self.dump_logs()
                if not callback.on_step():
                    break
            policy.calibration.shorten_average()
            if self._ent_coef_schedule is None:
                self._cool_down()
            self._finish(callback, log_interval)
        return self

    @contextmanager
    def _with_some_env(self) -> Iterator[None]:
        """SB3's callbacks and progress bar insist on a training environment, though they only read its size."""
        env, n_envs, noise = self.env, self.n_envs, self.action_noise
        if self._vec_normalize_env is None:  # EvalCallback copies statistics from a real one
            self.env, self.n_envs = self._wrap_env(SpacesOnly(self.observation_space, self.action_space)), 1
        try:
            yield
        finally:
            self.env, self.n_envs, self.action_noise, self._last_obs = env, n_envs, noise, None

    def _draw_steps(self) -> tuple[Any, Batch]:
        """A network's inputs for steps that are drawn uniformly, and those steps."""
        policy = self.policy
        batch = self.replay_buffer.sample(
            self.batch_size, self._vec_normalize_env, favour_kept=False, **policy.window_options(path_length=1)
        )
        return policy.rows(policy.batch_inputs(batch), slice(len(batch.actions))), batch

    @th.no_grad()
    def _cool_down(self) -> None:
        """A warm policy is a safer target to learn, but a sampled action should be a good one."""
        policy, (inputs, batch) = self.policy, self._draw_steps()

        def randomness() -> float | None:
            entropy = policy.distribution.mean_entropy(policy.logits(inputs, batch.step_masks).log_softmax(2))
            return policy.distribution.randomness(entropy, batch.step_masks)

        policy.calibration.cool(randomness)

    def _clone_logger(self, updates: int) -> None:
        buffer, policy = self.replay_buffer, self.policy

        support = None
        if self.min_support:
            support = policy.make_support()
            actions = np.concatenate([buffer.kept.actions(), buffer.recent.actions()])
            support.fit(th.as_tensor(actions, device=self.device), self._draw_steps, updates, self.min_support)
        policy.support = support
