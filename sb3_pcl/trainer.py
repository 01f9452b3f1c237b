"""PCL's update, which online and offline training share, and the buffer that feeds it."""

from typing import Any

import torch as th
from gymnasium import spaces
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.type_aliases import Schedule
from stable_baselines3.common.utils import update_learning_rate

from sb3_pcl import arguments
from sb3_pcl.buffer import TrajectoryBuffer
from sb3_pcl.collector import Collector
from sb3_pcl.observer import Observer
from sb3_pcl.optimizing import descend
from sb3_pcl.policies import PCLPolicy
from sb3_pcl.residual import Objective, Paths
from sb3_pcl.saving import SavedSafely
from sb3_pcl.storage import PathOrFile
from sb3_pcl.trajectories import Batch, Trajectories, load_trajectories, save_trajectories

# A model that has lost its buffer learns at full speed again once this many steps are back in it.
_REFILLED = 10_000
# How much of the batch's mean error is kept from the network, and the most of it that V's bias takes up at once.
_COMMON_SHARE, _BIAS_RATE = 0.9, 0.1
# Multiples of the learning rate.
_BIAS_PACE, _SMOOTHING_PACE = 300, 4
# Any less weight on unlikely actions leaves their Q unfitted, and paths that run through them go wrong.
_LEAST_WEIGHT = 0.1
# With masks, this holds V at the value of the legal actions.
_SHORTFALL_WEIGHT = 0.25
# The pull toward logged choices gives way as the logs grow beyond this size. No logs cover a Box, so there it stays.
_SCARCE_STEPS, _LEAST_SCARCITY = 10_000, 0.1


def automatic_rate(progress_remaining: float) -> float:
    """Stands in ``lr_schedule`` for ``learning_rate="auto"``, which is worked out before each update."""
    return 0.0


def _compounded(rate: float, times: int) -> float:
    return 1 - (1 - rate) ** times


class Trainer(SavedSafely, Collector, OffPolicyAlgorithm):
    """The part of ``PCL`` that turns replay into updates. ``PCL`` sets and documents these attributes."""

    policy: PCLPolicy
    replay_buffer: TrajectoryBuffer
    learning_rate: Any
    ent_coef: Any
    path_length: int
    trace_decay: float | None
    trust: float
    full_gradient: bool
    priority_strength: float
    priority_correction: float
    fresh_share: Any
    fresh_age: float
    replay_episodes: int | None
    averaging: float
    conservatism: float
    max_grad_norm: float | None
    _ent_coef_schedule: Schedule | None

    def _start_training_state(self) -> None:
        self._observer, self._training_log = Observer(), dict[str, float]()
        self._steps_trained_on = self.replay_buffer.recent.total

    def _setup_lr_schedule(self) -> None:
        """Both schedules, from ``learning_rate`` and ``ent_coef``."""
        rate, ent_coef = self.learning_rate, self.ent_coef
        self.lr_schedule = automatic_rate if rate == "auto" else arguments.schedule("learning_rate", rate, "[0, inf)")
        self._ent_coef_schedule = None if ent_coef == "auto" else arguments.schedule("ent_coef", ent_coef, "(0, inf)")
        self._scheduled = rate, ent_coef

    def train(self, gradient_steps: int, batch_size: int) -> None:
        # At full speed, a model loaded without its buffer would forget all but its few new steps.
        calibration = self.policy.calibration
        refilled = min(1, self.replay_buffer.total / min(calibration.age or 1, _REFILLED))
        self._train(gradient_steps, batch_size, calibration.learning_rate * refilled, online=True)

    def _train(self, gradient_steps: int, batch_size: int, auto_rate: float, online: bool) -> None:
        if self._scheduled != (self.learning_rate, self.ent_coef):  # a callback or the user has set one
            self._setup_lr_schedule()
        policy, rate = self.policy, auto_rate
        if self.lr_schedule is not automatic_rate:
            rate = arguments.number_in("learning_rate", self.lr_schedule(self._current_progress_remaining), "[0, inf)")
        self._observer.catch_up(policy, self.replay_buffer, self.gamma, self._vec_normalize_env)
        update_learning_rate(policy.optimizer, rate)
        if self._ent_coef_schedule is not None:
            policy.calibration.fix_temperature(self._ent_coef_schedule(self._current_progress_remaining), self.trust)
        policy.set_live_mode(training=True)
        for done in range(0, gradient_steps, self._round_size):
            updates = min(self._round_size, gradient_steps - done)
            for batch in self._batches(updates * batch_size, online):
                self._learn_from(batch, updates, online)
        policy.set_live_mode(training=False)
        self._steps_trained_on = self.replay_buffer.recent.total
        self.logger.record("train/n_updates", self._n_updates, exclude="tensorboard")
        self.logger.record("train/learning_rate", rate)
        for name, value in self._training_log.items():
            self.logger.record(f"train/{name}", value)

    @property
    def _round_size(self) -> int:
        """How many updates may share a batch. Those of the published forms have no fixed target to share."""
        published = self.full_gradient or self.replay_episodes is not None
        return 1 if published else self.policy.calibration.recipe.updates_per_round

    def _batches(self, batch_size: int, online: bool) -> list[Batch]:
        buffer, env, recent = self.replay_buffer, self._vec_normalize_env, self.replay_buffer.recent
        strength, correction = self.priority_strength, self.priority_correction
        window = self.policy.window_options(self.path_length)
        if self.replay_episodes is None:
            fresh_share = self.policy.calibration.recipe.fresh_share if self.fresh_share == "auto" else self.fresh_share
            windows = buffer.sample(
                batch_size,
                env,
                priority_strength=strength,
                priority_correction=correction,
                fresh_share=fresh_share if online else 0.0,
                fresh_age=self.fresh_age,
                favour_kept=online,
                **window,
            )
            return [windows]
        batches = []
        if online and recent.total > self._steps_trained_on:
            batches.append(buffer.newest(self._steps_trained_on, window.get("burn_in", 0), env))
        if self.replay_episodes:
            batches.append(buffer.sample_episodes(self.replay_episodes, env, strength, correction))
        return batches

    def _learn_from(self, batch: Batch, updates: int, online: bool) -> None:
        """A round of updates, each on its own share of the batch's steps."""
        policy, calibration, auto = self.policy, self.policy.calibration, self._ent_coef_schedule is None
        objective = Objective(self.gamma, self.path_length, self.trace_decay, self.trust, self.full_gradient, auto)
        if auto and online:
            objective = objective._replace(
                curiosity=calibration.curiosity, centring=calibration.centring, impatience=calibration.impatience
            )
        paths = Paths(policy, batch, objective)
        weights = fit_weights = batch.weights * (updates / len(batch.weights))
        if online and auto and policy.codec.choices is None and not self.full_gradient:
            # A smooth energy cannot be right everywhere. These weights depend on no outcome, so they add no bias.
            fit_weights = weights * (paths.log_ratios * calibration.focus).exp_().add_(_LEAST_WEIGHT)
        pull, logged, loss = self._pull(online), batch.logged if online else len(weights), 0.0
        for first in range(updates):
            residuals, log_pi, shortfalls = paths.residuals(first, updates)
            terms = []
            if shortfalls is not None:
                terms.append(_SHORTFALL_WEIGHT * weights[first::updates].dot(shortfalls * shortfalls))
            if pull:
                pulls = weights[first:logged:updates]
                terms.append(-pull * pulls.dot(log_pi[: len(pulls)]))  # CQL's penalty, here exact
            loss += self._update(residuals, fit_weights[first::updates], terms)

        self._n_updates += updates
        calibration.updates += updates
        if auto:
            rate = policy.optimizer.param_groups[0]["lr"]
            policy.smooth_energies(min(_SMOOTHING_PACE * rate * updates, 1.0))
        lagged_rate = self.tau if calibration.lags_by_round else _compounded(self.tau, updates)
        policy.follow_live(lagged_rate, _compounded(calibration.average_rate(self.averaging), updates))
        if auto and online:
            calibration.steer_temperature(policy.distribution.randomness(paths.entropy, batch.step_masks), updates)
        elif auto:
            calibration.match_temperature(paths.value)
        self._training_log.update(
            loss=loss / updates,
            entropy=paths.entropy,
            temperature=(1 - self.trust) * calibration.temperature * calibration.scale,
            value=paths.value * calibration.scale,
            reward_scale=calibration.scale,
        )

    def _update(self, residuals: th.Tensor, weights: th.Tensor, terms: list[th.Tensor]) -> float:
        """One step down the residuals' weighted sum of squares, plus the other terms. Return that loss."""
        optimizer, common_error = self.policy.optimizer, 0.0
        if not self.full_gradient:
            # An error that all states share goes to V's bias. Left to the hidden layers, it drowns their features.
            common_error = weights.dot(residuals.detach()).item() / weights.sum().item()
            residuals = residuals - _COMMON_SHARE * common_error
        loss = descend(optimizer, sum(terms, weights.dot(residuals * residuals)), self.max_grad_norm)
        # This goes by the learning rate, so that a rate of 0 freezes everything.
        self.policy.shift_values(min(_BIAS_PACE * optimizer.param_groups[0]["lr"], _BIAS_RATE) * common_error)
        return loss

    def _pull(self, online: bool) -> float:
        """The weight of log pi of the logged actions."""
        support, calibration = self.policy.support, self.policy.calibration
        pull = self.conservatism * calibration.doubt * calibration.temperature
        if support is None:
            return pull
        # Fine-tuning has the restriction alone: a pull toward a poor logger would fight the entropy goal. A pull
        # toward one that acted at random would only teach its luck.
        if self.policy.codec.choices is not None:
            pull *= min(max(_SCARCE_STEPS / self.replay_buffer.size(), _LEAST_SCARCITY), 1.0)
        return 0.0 if online else pull * support.purpose.item()

    def save_replay_buffer(self, path: PathOrFile) -> None:
        """Save the stored episodes as plain arrays, atomically. The file does not depend on the number of envs."""
        save_trajectories(path, self.replay_buffer.trajectories(), self.observation_space, self.action_space)

    def load_replay_buffer(self, path: PathOrFile, truncate_last_traj: bool = True) -> None:
        """Replace the buffer with a saved one, whole, even if it is larger than ``buffer_size``.

        Episodes from ``add_episodes`` stay, unless the file brings its own.

        :param truncate_last_traj: Has no effect: an unfinished episode is always cut, and bootstraps.
        """
        trajectories, held = self._fitted(*load_trajectories(path)), self.replay_buffer.kept
        self._replace_buffer(trajectories)
        if not trajectories.kept:
            self.replay_buffer.kept = held
            if held.has_masks or self.replay_buffer.recent.has_masks:
                self.replay_buffer.allow_masks()

    def _fitted(self, saved: Trajectories, observation_space: spaces.Space, action_space: spaces.Space) -> Trajectories:
        """A saved buffer's episodes, for this model."""
        own = self.observation_space, self.action_space
        for kind, theirs, ours in zip(("observation", "action"), (observation_space, action_space), own, strict=True):
            if theirs != ours:
                raise ValueError(f"The buffer's {kind} space is {theirs}, but this model's is {ours}.")
        return saved

    def _replace_buffer(self, trajectories: Trajectories) -> None:
        own = self.observation_space, self.action_space
        buffer = type(self.replay_buffer)(
            self.buffer_size, *own, device=self.device, n_envs=self.n_envs, **self.replay_buffer_kwargs
        )
        buffer.add_trajectories(trajectories)
        self.replay_buffer = buffer
        self._start_training_state()

    def _excluded_save_params(self) -> list[str]:
        derived = ["_ent_coef_schedule", "_scheduled", "_observer", "_steps_trained_on", "_training_log"]
        return [*super()._excluded_save_params(), *derived]

    def _get_torch_save_params(self) -> tuple[list[str], list[str]]:
        return ["policy", "policy.optimizer"], []
