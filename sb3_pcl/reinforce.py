"""REINFORCE: the plain policy gradient, as a baseline."""

from typing import Any, ClassVar, TypeVar

import numpy as np
import torch as th
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.torch_layers import CombinedExtractor, NatureCNN
from stable_baselines3.common.type_aliases import GymEnv, MaybeCallback, Schedule
from stable_baselines3.common.vec_env import VecEnv
from torch import nn

from sb3_pcl import arguments
from sb3_pcl.base_policy import LevelsPolicy, NetArch
from sb3_pcl.buffer import TrajectoryBuffer
from sb3_pcl.collector import Collector
from sb3_pcl.consistency import returns_to_go
from sb3_pcl.hardware import threads_for
from sb3_pcl.optimizing import descend
from sb3_pcl.saving import SavedSafely

SelfREINFORCE = TypeVar("SelfREINFORCE", bound="REINFORCE")

# An episode still going this many steps after the batch was full is taken to be endless.
_LONGEST_EPISODE = 200_000


class ReinforcePolicy(LevelsPolicy):
    """pi alone. It acts with dropout while learning, and remembers the masks so that the gradient can use them."""

    def _default_net_arch(self) -> NetArch:
        return [] if self.features_extractor_class is NatureCNN else [64]

    def _build(self) -> nn.Module:
        if isinstance(self.net_arch, dict) and "vf" in self.net_arch:
            raise ValueError("REINFORCE has no value network: give net_arch as a list of widths.")
        widths = self.net_arch["pi"] if isinstance(self.net_arch, dict) else self.net_arch
        self.features_extractor = self.make_features_extractor()
        self.tower = self.make_tower(int(self.features_extractor.features_dim), widths, self.distribution.inputs)
        #: For each exploring call, each layer's dropout mask.
        self.dropouts: list[list[th.Tensor]] = []
        return nn.ModuleList([self.features_extractor, self.tower])

    def logits(
        self, inputs: Any, legal: th.Tensor | None = None, exploring: bool = False, dropouts: Any = None
    ) -> th.Tensor:
        features = self.features_extractor(inputs)
        if exploring and self.dropout:
            dropouts = self.tower.draw_masks(features)
            self.dropouts.append(dropouts)
        return self.distribution.masked(self.distribution.energies(self.tower.forward(features, dropouts)), legal)


class ReinforceCnnPolicy(ReinforcePolicy):
    default_extractor = NatureCNN


class ReinforceMultiInputPolicy(ReinforcePolicy):
    default_extractor = CombinedExtractor


class REINFORCE(SavedSafely, Collector):
    """REINFORCE (Williams, 1992): whole episodes under one policy, then one step on ``-log pi`` times the return.

    :param policy: "MlpPolicy", "CnnPolicy", "MultiInputPolicy" or a subclass of ``ReinforcePolicy``.
    :param env: The environment, or its Gymnasium id.
    :param learning_rate: A number, or a function of the remaining progress.
    :param n_steps: The fewest transitions in an update.
    :param n_episodes: The fewest episodes in an update.
    :param gamma: The discount factor.
    :param normalize_returns: Whether an update's returns are standardised.
    :param max_grad_norm: If set, the gradient is clipped to this norm.

    The other arguments are those of ``PCL``.
    """

    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = {
        "MlpPolicy": ReinforcePolicy,
        "CnnPolicy": ReinforceCnnPolicy,
        "MultiInputPolicy": ReinforceMultiInputPolicy,
    }
    format_name = "REINFORCE"
    policy: ReinforcePolicy
    learning_rate: Any

    def __init__(
        self,
        policy: str | type[ReinforcePolicy],
        env: GymEnv | str | None,
        learning_rate: float | Schedule = 3e-3,
        n_steps: int = 64,
        n_episodes: int = 2,
        gamma: float = 0.99,
        normalize_returns: bool = True,
        max_grad_norm: float | None = None,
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
            learning_rate,
            dict(policy_kwargs or {}),
            stats_window_size,
            tensorboard_log,
            verbose,
            device,
            support_multi_env=True,
            seed=seed,
        )
        self.n_steps, self.n_episodes, self.gamma = n_steps, n_episodes, gamma
        self.normalize_returns, self.max_grad_norm = normalize_returns, max_grad_norm
        self._auto_device = device == "auto"
        if _init_setup_model:
            self._setup_model()

    def _setup_model(self) -> None:
        arguments.check_whole_numbers(self, {"n_steps": 1, "n_episodes": 1}, {})
        arguments.check_numbers(self, {"gamma": "[0, 1]"}, {"max_grad_norm": "(0, inf)"})
        self._check_setup(ReinforcePolicy)
        self.lr_schedule = arguments.schedule("learning_rate", self.learning_rate, "[0, inf)")
        self.set_random_seed(self.seed)
        spaces = self.observation_space, self.action_space
        self.policy = self.policy_class(*spaces, self.lr_schedule, **self.policy_kwargs)  # type: ignore[assignment]
        capacity = (self.n_steps + (self.n_episodes + 1) * _LONGEST_EPISODE) * self.n_envs
        self.rollout_buffer = TrajectoryBuffer(capacity, *spaces, self._place(self.policy), self.n_envs)

    def learn(
        self: SelfREINFORCE,
        total_timesteps: int = 100_000,
        callback: MaybeCallback = None,
        log_interval: int | None = 1,
        tb_log_name: str = "REINFORCE",
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
        use_masking: bool = True,
    ) -> SelfREINFORCE:
        """Learn, going past ``total_timesteps`` to finish the last update's episodes.

        :param log_interval: Updates between two dumps of the log.
        :param use_masking: Whether to obey the environment's ``action_masks()``, if it has that method.
        """
        options = reset_num_timesteps, tb_log_name, progress_bar, use_masking
        run = self._run(self.rollout_buffer, total_timesteps, callback, *options)
        with threads_for(self.policy), run as (env, total_timesteps, callback):
            callback.on_training_start(locals(), globals())
            while self.num_timesteps < total_timesteps and (episodes := self._collect_episodes(env, callback)):
                self.train(episodes)
                if log_interval and self._n_updates % log_interval == 0:
                    self._dump_and_keep_logs()
        self._finish(callback, log_interval if log_interval and self._n_updates % log_interval else None)
        return self

    def _collect_episodes(self, env: VecEnv, callback: BaseCallback) -> int:
        """Fill the buffer, and return how many of its episodes count; 0 if a callback stopped the run.

        Every episode begun before the batch is full counts, and is played out. Taking the first to finish instead
        would favour short ones. An environment that is done meanwhile has to keep stepping, and that is discarded.
        """
        buffer = self.rollout_buffer
        buffer.reset()
        self.policy.dropouts.clear()
        if self._last_episode_starts is None or not self._last_episode_starts.all():
            self._last_obs = None  # those episodes began under an earlier policy
        begun, playing = env.num_envs, np.ones(env.num_envs, bool)
        fewest_steps = max(self.n_steps, 1 + self.normalize_returns)  # one return cannot be standardised
        callback.on_rollout_start()
        while playing.any():
            rollout = self._collect(env, callback, buffer, _LONGEST_EPISODE, 1, 0.0, None)
            if not rollout.continue_training:
                return 0
            if not rollout.n_episodes or buffer.full:
                raise ValueError(f"REINFORCE needs episodes that end within {_LONGEST_EPISODE} steps: add a TimeLimit.")
            if buffer.total >= fewest_steps and begun >= self.n_episodes:
                playing &= ~self._last_episode_starts  # type: ignore[operator]
            else:
                begun += rollout.n_episodes
        callback.on_rollout_end()
        return begun

    def train(self, episodes: int) -> None:
        """One gradient step on the buffer's first ``episodes`` episodes."""
        policy, buffer = self.policy, self.rollout_buffer
        acted = buffer.recent.between(0, buffer.total)
        batch = buffer.take(buffer.recent, acted, self._vec_normalize_env)
        count = int((batch.linked == 0).nonzero()[episodes - 1]) + 1
        # With no critic there is nothing to bootstrap from: a time limit ends the return, as it ends the score.
        returns = returns_to_go(batch.rewards[:count].double(), batch.linked[:count].double() * self.gamma)
        if self.normalize_returns:
            deviation = returns.std()
            returns = (returns - returns.mean()) / deviation if deviation > 1e-12 * returns.abs().max() else returns * 0

        observations = [part[:count] for part in batch.observations]
        dropouts = [th.cat(layer)[acted[:count]] for layer in zip(*policy.dropouts, strict=True)]
        legal = None if batch.legal is None else batch.legal[:count]
        log_probs = policy.logits(policy.encoder.forward(observations), legal, dropouts=dropouts).log_softmax(2)
        log_pi = policy.distribution.log_prob(log_probs, batch.actions[:count])
        self._update_learning_rate(policy.optimizer)
        loss = descend(policy.optimizer, -log_pi.dot(returns.float()) / episodes, self.max_grad_norm)
        policy.encoder.observe(observations)  # only now: the gradient must see what the policy saw

        self._n_updates += 1
        self.logger.record("train/n_updates", self._n_updates, exclude="tensorboard")
        self.logger.record("train/loss", loss)
        self.logger.record("train/entropy", policy.distribution.mean_entropy(log_probs))

    def dump_logs(self) -> None:
        OnPolicyAlgorithm.dump_logs(self, self._n_updates)  # type: ignore[arg-type]

    def _get_torch_save_params(self) -> tuple[list[str], list[str]]:
        return ["policy", "policy.optimizer"], []
