"""A lean collector, and the care that paths need wherever an episode can be cut."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.base_class import BaseAlgorithm, maybe_make_env
from stable_baselines3.common.callbacks import BaseCallback, ConvertCallback
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.noise import VectorizedActionNoise
from stable_baselines3.common.type_aliases import GymEnv, MaybeCallback, RolloutReturn
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv

from sb3_pcl import arguments
from sb3_pcl.actions import ActionCodec
from sb3_pcl.base_policy import LevelsPolicy
from sb3_pcl.buffer import TrajectoryBuffer
from sb3_pcl.callbacks import close_progress_bars, warn_if_evaluating_on
from sb3_pcl.hardware import is_small
from sb3_pcl.masks import current_masks, offers_masks
from sb3_pcl.memory import Memory
from sb3_pcl.observations import ObservationLayout, require_finite
from sb3_pcl.predicting import Predicts
from sb3_pcl.single_env import SingleEnv


class Collector(Predicts):
    """The part of an algorithm that steps environments into a :class:`TrajectoryBuffer`."""

    _last_obs: Any
    _last_original_obs: Any
    #: The info dict of the first environment's latest reset. Another object there means somebody else reset it.
    _reset_mark: Any = None
    _auto_device: bool
    _masking = False
    #: What a recurrent policy holds of the episodes under way.
    _memory: Memory | None = None
    #: Whether the last run's observations went through VecNormalize, whose statistics a model's file lacks.
    used_vec_normalize = False

    @staticmethod
    def _checked_env(env: GymEnv | str | None, verbose: int) -> Any:
        """Refuse unsupported spaces with our own message, before SB3 asserts on them."""
        if env is not None:
            env = maybe_make_env(env, verbose)
            ActionCodec(env.action_space)
            ObservationLayout(env.observation_space)
        return env

    @staticmethod
    def _wrap_env(env: GymEnv, verbose: int = 0, monitor_wrapper: bool = True) -> VecEnv:
        wrapped = BaseAlgorithm._wrap_env(env, verbose, monitor_wrapper)
        if not isinstance(env, VecEnv) and type(wrapped) is DummyVecEnv and wrapped.keys == [None]:
            return SingleEnv([lambda: wrapped.envs[0]])
        return wrapped

    def _check_setup(self, policy_parent: type[LevelsPolicy]) -> None:
        arguments.check_subclass("policy", self.policy_class, policy_parent)
        if not hasattr(self, "observation_space"):
            raise ValueError(f"{type(self).__name__} needs an environment, to know its spaces.")
        if self.env is not None:
            self._check_wrapper_order(self.env)
        if not self._custom_logger:  # SB3 has none until learn()
            self._logger = Logger(None, [])

    def _place(self, network: th.nn.Module) -> th.device:
        """Keep a small network on the CPU, unless the user chose a device."""
        if self._auto_device and is_small(network):
            self.device = th.device("cpu")
        self.policy.to(self.device)
        return self.device

    def _collect(
        self,
        env: VecEnv,
        callback: BaseCallback,
        replay_buffer: TrajectoryBuffer,
        steps: int,
        episodes: int | None,
        random_share: float,
        log_interval: int | None,
    ) -> RolloutReturn:
        """Take ``steps`` vector steps, or fewer if ``episodes`` end or a callback stops the run.

        Callbacks read this method's locals, so they keep SB3's names.
        """
        policy, action_noise, innermost, n_envs = self.policy, self.action_noise, env.unwrapped, env.num_envs
        layout, codec, no_gradients = policy.layout, policy.codec, th.inference_mode()
        is_watched = type(callback) is not ConvertCallback or callback.callback is not None  # SB3's form of None
        num_collected_steps, num_collected_episodes, continue_training = 0, 0, True
        while continue_training and num_collected_steps < steps and num_collected_episodes < (episodes or np.inf):
            if self._last_obs is None or _reset_mark(innermost) is not self._reset_mark:
                self._restart(env, replay_buffer)
            action_masks, memory = current_masks(env, codec) if self._masking else None, self._memory
            with no_gradients:
                buffer_actions = policy.act(layout.split(self._last_obs), False, random_share, action_masks, memory)
            if action_noise is not None and codec.choices is None:
                buffer_actions = np.clip(buffer_actions + action_noise().reshape(-1, codec.dimensions), -1, 1)
            actions = codec.decode(buffer_actions)
            new_obs, rewards, dones, infos = env.step(actions)
            self._reset_mark = _reset_mark(innermost)
            raw = None if self._vec_normalize_env is None else self._unnormalized_step(new_obs)
            self.num_timesteps += n_envs
            num_collected_steps += 1

            if is_watched:
                callback.update_locals(locals())
                # The step is stored even if the callback stops the run: the environment has taken it.
                continue_training = bool(callback.on_step())
            ended = dones.nonzero()[0]
            self._store(replay_buffer, buffer_actions, new_obs, rewards, dones, infos, ended, raw, action_masks)
            if memory is not None:
                memory.follow(th.from_numpy(buffer_actions))
                memory.forget(dones)

            if len(ended):
                self._update_info_buffer(infos, dones)
                num_collected_episodes += len(ended)
                self._end_episodes(ended, log_interval)
        self._current_progress_remaining = max(0.0, 1.0 - self.num_timesteps / (self._total_timesteps or 1))
        return RolloutReturn(num_collected_steps * n_envs, num_collected_episodes, continue_training)

    def _store(
        self,
        buffer: TrajectoryBuffer,
        actions: np.ndarray,
        new_obs: Any,
        rewards: np.ndarray,
        dones: np.ndarray,
        infos: list[dict[str, Any]],
        ended: np.ndarray,
        raw: tuple[Any, np.ndarray | None] | None,
        action_masks: np.ndarray | None,
    ) -> None:
        obs, next_obs = self._last_obs, new_obs
        if raw is not None:
            obs, next_obs, rewards = self._last_original_obs, raw[0], rewards if raw[1] is None else raw[1]
        final_obs = self._with_final_observations(buffer.layout, next_obs, infos, ended) if len(ended) else next_obs
        buffer.add(obs, final_obs, actions, rewards, dones, infos, *(() if action_masks is None else (action_masks,)))
        self._last_obs, self._last_original_obs, self._last_episode_starts = new_obs, next_obs, dones

    def _with_final_observations(
        self, layout: ObservationLayout, next_obs: Any, infos: list[dict[str, Any]], ended: np.ndarray
    ) -> Any:
        """After an episode's end the environment shows the next one's start; put the real successor in its place."""
        parts = [part.copy() for part in layout.split(next_obs)]
        for part in parts:
            require_finite(part, "An episode's first observation")
        for index in ended:
            final = infos[index].get("terminal_observation")
            if final is None:
                if infos[index].get("TimeLimit.truncated"):
                    warnings.warn(
                        "An episode was truncated without info['terminal_observation'], so its value is bootstrapped "
                        "from the next episode's first observation. Make the VecEnv supply it.",
                        stacklevel=2,
                    )
                continue
            if self._vec_normalize_env is not None:
                final = self._vec_normalize_env.unnormalize_obs(final)
            for part, value in zip(parts, layout.split(final), strict=True):
                part[index] = value
        return layout.join(parts)

    def _end_episodes(self, ended: np.ndarray, log_interval: int | None) -> None:
        if self.action_noise is not None:
            self.action_noise.reset(**({"indices": ended.tolist()} if self.n_envs > 1 else {}))
        for _ in ended:
            self._episode_num += 1
            if log_interval and self._episode_num % log_interval == 0:
                self.dump_logs()

    def _unnormalized_step(self, obs: Any) -> tuple[Any, np.ndarray | None]:
        """What VecNormalize changed, as it was before; the rest as the outermost wrapper gives it."""
        normalizer = self._vec_normalize_env
        assert normalizer is not None
        if normalizer.norm_obs:
            original: Any = normalizer.get_original_obs()
            keys = normalizer.norm_obs_keys or ()
            obs = obs | {key: original[key] for key in keys} if isinstance(obs, dict) else original
        return obs, normalizer.get_original_reward() if normalizer.norm_reward and len(normalizer.old_reward) else None

    def _restart(self, env: VecEnv, buffer: TrajectoryBuffer) -> None:
        self._last_obs = env.reset()
        self._last_episode_starts = np.ones(env.num_envs, dtype=bool)
        self._after_reset(env, buffer)

    def _after_reset(self, env: VecEnv, buffer: TrajectoryBuffer) -> None:
        buffer.cut()
        self._memory = self.policy.recall(env.num_envs)
        self._reset_mark = _reset_mark(env.unwrapped)
        if self._vec_normalize_env is not None:
            self._last_original_obs = self._unnormalized_step(self._last_obs)[0]
        for part in buffer.layout.split(self._last_obs):
            require_finite(part, "An episode's first observation")

    @contextmanager
    def _run(
        self,
        buffer: TrajectoryBuffer,
        total_timesteps: int,
        callback: MaybeCallback,
        reset_num_timesteps: bool,
        tb_log_name: str,
        progress_bar: bool,
        use_masking: bool = False,
    ) -> Iterator[tuple[VecEnv, int, BaseCallback]]:
        """Surrounds the loop of ``learn``. Gives the environment, the step to stop at, and the callback."""
        env = self.env
        if env is None:
            raise ValueError(
                "This model has no environment: pass env= to load(), or call set_env(). Logs need learn_offline()."
            )
        if total_timesteps != np.inf:
            total_timesteps = arguments.whole_number("total_timesteps", total_timesteps, 0)
        self._check_wrapper_order(env)
        if isinstance(noise := self.action_noise, VectorizedActionNoise) and noise.n_envs != env.num_envs:
            self.action_noise = noise.base_noise  # SB3 vectorises it again
        self.used_vec_normalize = self._vec_normalize_env is not None and self._vec_normalize_env.norm_obs
        resets = reset_num_timesteps or self._last_obs is None  # the condition under which SB3 resets
        try:
            total_timesteps, callback = self._setup_learn(
                total_timesteps, callback, reset_num_timesteps, tb_log_name, progress_bar
            )
            warn_if_evaluating_on(env, callback)
            if resets:
                self._after_reset(env, buffer)
            elif self._reset_mark is None:  # loaded with force_reset=False, or the VecEnv keeps no reset infos
                self._reset_mark = _reset_mark(env.unwrapped)
                self._memory = self._memory or self.policy.recall(env.num_envs)
            self._masking = use_masking and self.policy.codec.choices is not None and offers_masks(env)
            self.used_masks = self.used_masks or self._masking or buffer.recent.has_masks
            self.policy.set_training_mode(False)
            # Ctrl-C can land while torch switches gradients off. Leaving these blocks switches them back.
            with th.inference_mode(False), th.enable_grad():
                yield env, total_timesteps, callback
        except BaseException:
            # The environment may be a step ahead of the buffer, so the next run must start a new episode.
            self._last_obs = None
            close_progress_bars(callback)
            raise

    def _finish(self, callback: BaseCallback, log_interval: int | None) -> None:
        """End a run. SB3 alone would drop what was logged since the last episode."""
        if log_interval:
            self._dump_and_keep_logs()
        callback.on_training_end()

    def _dump_and_keep_logs(self) -> None:
        """Dump the log, but leave ``logger.name_to_value`` filled: programs read it after ``learn``."""
        logger = self.logger
        recorded = [(key, value, logger.name_to_excluded[key]) for key, value in logger.name_to_value.items()]
        self.dump_logs()
        for entry in recorded:
            logger.record(*entry)

    def _check_wrapper_order(self, env: VecEnv) -> None:
        normalizer = self._vec_normalize_env
        if normalizer is None or not normalizer.norm_obs:
            return
        outer: Any = env.observation_space
        inner: Any = normalizer.observation_space
        pairs = [(outer[key], inner[key]) for key in normalizer.norm_obs_keys] if normalizer.norm_obs_keys else None
        if any(after.shape != before.shape for after, before in pairs or [(outer, inner)]):
            raise ValueError(
                f"A wrapper outside VecNormalize turns its observations {inner} into {outer}, so they cannot be "
                "normalised again in replay. Wrap with VecNormalize last."
            )

    def set_env(self, env: GymEnv, force_reset: bool = True) -> None:
        # The last observation of one environment says nothing about another.
        super().set_env(env, force_reset or env is not self.env)

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_reset_mark", "_auto_device", "_masking", "_memory", "lr_schedule"]


def _reset_mark(env: VecEnv) -> Any:
    infos = getattr(env, "reset_infos", None)
    return infos[0] if infos else None
