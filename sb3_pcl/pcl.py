"""Path Consistency Learning."""

import sys
from typing import Any, ClassVar, TypeVar

import torch as th
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.noise import ActionNoise
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import (
    GymEnv,
    MaybeCallback,
    RolloutReturn,
    Schedule,
    TrainFreq,
    TrainFrequencyUnit,
)
from stable_baselines3.common.vec_env import VecEnv

from sb3_pcl import arguments
from sb3_pcl.buffer import TrajectoryBuffer
from sb3_pcl.hardware import threads_for
from sb3_pcl.origin import MadeFromLogs
from sb3_pcl.policies import CnnPolicy, MlpPolicy, MultiInputPolicy, PCLPolicy
from sb3_pcl.recurrent import CnnLstmPolicy, MlpLstmPolicy, MultiInputLstmPolicy

SelfPCL = TypeVar("SelfPCL", bound="PCL")

# The first transitions count double, so that very short runs learn something.
_EAGER_TRANSITIONS = 1000

_LEAST = {"buffer_size": 1, "learning_starts": 0, "batch_size": 1, "gradient_steps": -1, "path_length": 1}
_OPTIONAL_LEAST = {"replay_episodes": 0}
_INTERVALS = {
    "tau": "(0, 1]",
    "gamma": "[0, 1]",
    "trust": "[0, 1)",
    "priority_strength": "[0, 50]",
    "priority_correction": "[0, 1]",
    "fresh_age": "(0, inf)",
    "averaging": "[0, 1]",
    "min_support": "[0, 1]",
    "conservatism": "[0, inf)",
}
_OPTIONAL_INTERVALS = {"trace_decay": "[0, 1]", "max_grad_norm": "(0, inf)"}


class PCL(MadeFromLogs):
    """Path Consistency Learning (Nachum et al., 2017), with defaults that need no tuning.

    :param policy: "MlpPolicy", "CnnPolicy", "MultiInputPolicy", one of those with memory ("MlpLstmPolicy" and so
        on), or a subclass of ``PCLPolicy``.
    :param env: The environment, or its Gymnasium id.
    :param learning_rate: A number, a function of the remaining progress, or "auto", which falls as the model ages.
    :param buffer_size: How many transitions replay keeps. Memory is taken as it fills.
    :param learning_starts: How many transitions replay must hold before updates begin.
    :param batch_size: Transitions in an update. Those of a round of updates are rounded up to whole windows.
    :param tau: The Polyak rate at which the lagged network follows the live one, each update. For a Box of three
        dimensions or more, each round of updates once an episode has terminated.
    :param gamma: The discount factor.
    :param train_freq: Train every so many vector steps, or ``(n, "episode")``. "auto" trains at a fixed rate of
        transitions, however many environments supply them.
    :param gradient_steps: Updates each time, or a multiple of what "auto" makes. -1 makes one for each transition
        collected; 0 only collects.
    :param ent_coef: The temperature. "auto" steers it toward a falling entropy goal. A number or a schedule, in
        reward units, gives the soft-optimal pi and V for that entropy weight.
    :param path_length: The longest path, and the length of a replayed window.
    :param trace_decay: How fast a path fades with each step, on top of how unlikely its action now is. None never
        fades a path.
    :param trust: The share of the temperature spent on staying near the lagged policy.
    :param full_gradient: Send the gradient through every step of a path, as published. That is biased under chance.
    :param priority_strength: The best episodes are drawn ``exp(priority_strength)`` times as often as the worst.
        With ``replay_episodes`` it is the paper's alpha, in ``exp(alpha * return)``.
    :param priority_correction: The exponent of the importance weights: 1 undoes the priorities' bias, 0 keeps it.
    :param fresh_share: The share of windows drawn by recency instead of by return. "auto" suits the actions.
    :param fresh_age: The mean age of those windows, in transitions.
    :param replay_episodes: If set, learn from whole episodes as published, not from windows: one update on the newest
        steps, then one on this many replayed episodes.
    :param random_share: The share of actions taken uniformly at random while learning. "auto" suits the task.
    :param averaging: ``predict`` uses the weights averaged over about this share of all updates. 0 uses the newest.
    :param min_support: After ``learn_offline``, the policy keeps to actions that the logger took at least this
        often, relative to its likeliest one in the same state. 0 lifts the restriction.
    :param conservatism: The weight of a pull toward the actions in logs and demonstrations.
    :param max_grad_norm: If set, the gradient is clipped to this norm.
    :param action_noise: SB3 action noise, added to Box actions in [-1, 1].
    :param replay_buffer_class: A subclass of ``TrajectoryBuffer``.
    :param replay_buffer_kwargs: Its arguments, such as ``handle_timeout_termination``.
    :param optimize_memory_usage: Has no effect: each observation is always stored once.
    :param stats_window_size: How many episodes the logged means cover.
    :param tensorboard_log: The folder for TensorBoard's files.
    :param policy_kwargs: The policy's arguments; see ``LevelsPolicy``.
    :param verbose: 0 is silent; 1 prints the log.
    :param seed: Seeds the run.
    :param device: "auto" takes a GPU only for a network large enough to gain from it.
    """

    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = {
        "MlpPolicy": MlpPolicy,
        "CnnPolicy": CnnPolicy,
        "MultiInputPolicy": MultiInputPolicy,
        "MlpLstmPolicy": MlpLstmPolicy,
        "CnnLstmPolicy": CnnLstmPolicy,
        "MultiInputLstmPolicy": MultiInputLstmPolicy,
    }
    format_name = "PCL"
    train_freq: Any

    def __init__(
        self,
        policy: str | type[PCLPolicy],
        env: GymEnv | str | None,
        learning_rate: float | Schedule | str = "auto",
        buffer_size: int = 1_000_000,
        learning_starts: int = 100,
        batch_size: int = 256,
        tau: float = 0.3,
        gamma: float = 0.99,
        train_freq: int | tuple[int, str] | str = "auto",
        gradient_steps: int = 1,
        ent_coef: float | Schedule | str = "auto",
        path_length: int = 8,
        trace_decay: float | None = 0.95,
        trust: float = 0.85,
        full_gradient: bool = False,
        priority_strength: float = 0.5,
        priority_correction: float = 1.0,
        fresh_share: float | str = "auto",
        fresh_age: float = 512.0,
        replay_episodes: int | None = None,
        random_share: float | str = "auto",
        averaging: float = 0.25,
        min_support: float = 0.1,
        conservatism: float = 0.025,
        max_grad_norm: float | None = None,
        action_noise: ActionNoise | None = None,
        replay_buffer_class: type[TrajectoryBuffer] | None = None,
        replay_buffer_kwargs: dict[str, Any] | None = None,
        optimize_memory_usage: bool = False,
        stats_window_size: int = 100,
        tensorboard_log: str | None = None,
        policy_kwargs: dict[str, Any] | None = None,
        verbose: int = 0,
        seed: int | None = None,
        device: th.device | str = "auto",
        _init_setup_model: bool = True,
    ) -> None:
        super().__init__(
            policy,
            self._checked_env(env, verbose),
            learning_rate,  # type: ignore[arg-type]
            buffer_size,
            learning_starts,
            batch_size,
            tau,
            gamma,
            train_freq,  # type: ignore[arg-type]
            gradient_steps,
            action_noise=action_noise,
            replay_buffer_class=replay_buffer_class or TrajectoryBuffer,
            replay_buffer_kwargs=dict(replay_buffer_kwargs or {}),
            policy_kwargs=dict(policy_kwargs or {}),
            stats_window_size=stats_window_size,
            tensorboard_log=tensorboard_log,
            verbose=verbose,
            device=device,
            support_multi_env=True,
            seed=seed,
            sde_support=False,
        )
        self.ent_coef, self.path_length, self.trace_decay = ent_coef, path_length, trace_decay
        self.trust, self.full_gradient, self.max_grad_norm = trust, full_gradient, max_grad_norm
        self.priority_strength, self.priority_correction = priority_strength, priority_correction
        self.fresh_share, self.fresh_age, self.replay_episodes = fresh_share, fresh_age, replay_episodes
        self.random_share, self.averaging = random_share, averaging
        self.min_support, self.conservatism = min_support, conservatism
        self._auto_device = device == "auto"
        if _init_setup_model:
            self._setup_model()

    def _setup_model(self) -> None:
        arguments.check_whole_numbers(self, _LEAST, _OPTIONAL_LEAST)
        arguments.check_numbers(self, _INTERVALS, _OPTIONAL_INTERVALS)
        for name in ("fresh_share", "random_share"):
            if getattr(self, name) != "auto":
                setattr(self, name, arguments.number_in(name, getattr(self, name), "[0, 1]"))
        arguments.check_subclass("replay_buffer_class", self.replay_buffer_class, TrajectoryBuffer)
        if not isinstance(self.full_gradient, bool):
            raise ValueError(f"full_gradient must be True or False, not {self.full_gradient!r}.")
        self.optimize_memory_usage = False  # load() may have set it, and SB3 would then mark cut steps as terminal
        self._check_setup(PCLPolicy)
        super()._setup_model()
        self.replay_buffer.device = self._place(self.policy.live)
        self._start_training_state()

    def _convert_train_freq(self) -> None:
        if self.train_freq != "auto":
            self.train_freq = arguments.train_frequency(self.train_freq)

    def learn(
        self: SelfPCL,
        total_timesteps: int = 50_000,
        callback: MaybeCallback = None,
        log_interval: int | None = 4,
        tb_log_name: str = "PCL",
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
        use_masking: bool = True,
    ) -> SelfPCL:
        """Learn from the environment. The default schedules carry on from any earlier call, whatever its budget.

        :param use_masking: Whether to obey the environment's ``action_masks()``, if it has that method.
        """
        options = reset_num_timesteps, tb_log_name, progress_bar, use_masking
        run = self._run(self.replay_buffer, total_timesteps, callback, *options)
        with threads_for(self.policy.live), run as (env, total_timesteps, callback):
            callback.on_training_start(locals(), globals())
            while self.num_timesteps < total_timesteps:
                train_freq = self._auto_train_freq(total_timesteps) if self.train_freq == "auto" else self.train_freq
                rollout = self.collect_rollouts(
                    env, callback, train_freq, self.replay_buffer, log_interval=log_interval
                )
                if not rollout.continue_training:
                    break
                if updates := self._updates_due(rollout.episode_timesteps):
                    self.train(gradient_steps=updates, batch_size=self.batch_size)
        self._finish(callback, log_interval)
        return self

    @property
    def _round_interval(self) -> int:
        return self.policy.calibration.recipe.transitions_per_update * self._round_size

    def _auto_train_freq(self, total_timesteps: int) -> TrainFreq:
        until_round = self._round_interval - self.replay_buffer.recent.total % self._round_interval
        until_start = self.learning_starts + 1 - self.replay_buffer.total
        transitions = min(
            until_round, until_start if until_start > 0 else until_round, total_timesteps - self.num_timesteps
        )
        return TrainFreq(-(-transitions // self.n_envs), TrainFrequencyUnit.STEP)

    def _updates_due(self, collected: int) -> int:
        if self.replay_buffer.total <= self.learning_starts:
            return 0
        if self.gradient_steps < 0:
            return collected
        if self.train_freq != "auto":
            return self.gradient_steps
        # Steps collected before learning starts earn their updates too.
        interval = self._round_interval
        earned, made = (
            n // interval + min(n, _EAGER_TRANSITIONS) // interval
            for n in (self.replay_buffer.recent.total, self._steps_trained_on)
        )
        return (earned - made) * self._round_size * self.gradient_steps

    def collect_rollouts(  # type: ignore[override]
        self,
        env: VecEnv,
        callback: BaseCallback,
        train_freq: TrainFreq,
        replay_buffer: TrajectoryBuffer,
        action_noise: ActionNoise | None = None,
        learning_starts: int = 0,
        log_interval: int | None = None,
    ) -> RolloutReturn:
        """Collect with the policy. An untrained one is uniform, so there is no separate warm-up to repeat."""
        steps, episodes = train_freq.frequency, None
        if train_freq.unit is TrainFrequencyUnit.EPISODE:  # still within the budget: an episode may never end
            left = min(self._total_timesteps - self.num_timesteps, sys.maxsize)  # the budget may be infinite
            steps, episodes = -(-left // env.num_envs), train_freq.frequency
        callback.on_rollout_start()
        random_share = self.policy.calibration.random_share if self.random_share == "auto" else self.random_share
        rollout = self._collect(env, callback, replay_buffer, steps, episodes, float(random_share), log_interval)
        self.policy.calibration.grow_older(rollout.episode_timesteps)
        if rollout.continue_training:
            callback.on_rollout_end()
        return rollout
