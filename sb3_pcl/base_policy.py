"""What every policy here shares: its spaces, and the way from an observation to an action."""

import inspect
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, CombinedExtractor, FlattenExtractor, NatureCNN
from stable_baselines3.common.type_aliases import PyTorchObs, Schedule
from torch import nn

from sb3_pcl.actions import ActionCodec
from sb3_pcl.arguments import number_in
from sb3_pcl.distributions import Cells, Choices, Levels
from sb3_pcl.encoder import ObservationEncoder
from sb3_pcl.grids import GridCNN, is_grid, without_small_images
from sb3_pcl.masks import checked_masks
from sb3_pcl.memory import Memory, State
from sb3_pcl.networks import QuickModule, Tower
from sb3_pcl.observations import ObservationLayout
from sb3_pcl.storage import PathOrFile, atomic_write

NetArch = Sequence[int] | dict[str, Sequence[int]]

# Targets move, so Adam gets a shorter memory than usual.
_ADAM_DEFAULTS: dict[str, Any] = {"fused": True, "betas": (0.8, 0.99)}


class LevelsPolicy(QuickModule, BasePolicy):
    """A policy over any action space. A subclass builds the network and turns encoded observations into logits.

    :param net_arch: Hidden widths. ``dict(pi=[...], vf=[...])`` gives pi and V a trunk each.
    :param activation_fn: The activation after each hidden layer.
    :param layer_norm: Whether a LayerNorm precedes each activation.
    :param dropout: The share of hidden units dropped while training.
    :param features_extractor_class: SB3's feature extractor. The default suits the policy's name.
    :param features_extractor_kwargs: Its arguments.
    :param share_features_extractor: Whether pi and V use the same one.
    :param standardize_observations: Whether Box observations, and the grids of ``GridCNN``, are centred and scaled by
        running statistics. By default they are, unless a custom feature extractor may need their raw values.
    :param normalize_images: Whether images are divided by 255.
    :param optimizer_class: The optimizer. Adam and AdamW are fused.
    :param optimizer_kwargs: Its arguments.
    """

    default_extractor: type[BaseFeaturesExtractor] = FlattenExtractor

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        lr_schedule: Schedule,
        net_arch: NetArch | None = None,
        activation_fn: type[nn.Module] = nn.ReLU,
        layer_norm: bool = True,
        dropout: float = 0.0,
        features_extractor_class: type[BaseFeaturesExtractor] | None = None,
        features_extractor_kwargs: dict[str, Any] | None = None,
        share_features_extractor: bool = True,
        standardize_observations: bool | None = None,
        normalize_images: bool = True,
        optimizer_class: type[th.optim.Optimizer] = th.optim.Adam,
        optimizer_kwargs: dict[str, Any] | None = None,
    ) -> None:
        layout = ObservationLayout(observation_space)
        if features_extractor_class is None:
            features_extractor_class = self.default_extractor if layout.keys is None else CombinedExtractor
            if features_extractor_class is NatureCNN and is_grid(observation_space):
                features_extractor_class = GridCNN
        if features_extractor_class is CombinedExtractor and layout.keys is None:
            raise ValueError(
                f"MultiInputPolicy needs Dict or Tuple observations. Use MlpPolicy for {observation_space}."
            )
        super().__init__(
            observation_space,
            action_space,
            features_extractor_class,
            dict(features_extractor_kwargs or {}),
            normalize_images=normalize_images,
            optimizer_class=optimizer_class,
            optimizer_kwargs=dict(optimizer_kwargs or {}),
        )
        if standardize_observations is None:
            standardize_observations = features_extractor_class in (FlattenExtractor, CombinedExtractor, GridCNN)
        self.layout, self.codec = layout, ActionCodec(action_space)
        # A grid's bytes are often small codes, which would all but vanish when divided by 255.
        images_too = standardize_observations and features_extractor_class is GridCNN
        self.encoder = ObservationEncoder(layout, standardize_observations, normalize_images, images_too)
        choices = self.codec.choices
        self.distribution: Levels = Cells(self.codec.dimensions) if choices is None else Choices(choices)
        self.net_arch = self._default_net_arch() if net_arch is None else _checked_net_arch(net_arch)
        self.activation_fn, self.layer_norm, self.dropout = (
            activation_fn,
            layer_norm,
            number_in("dropout", dropout, "[0, 1)"),
        )
        self.share_features_extractor = share_features_extractor
        self.standardize_observations = standardize_observations

        trained = self._build()
        defaults = _ADAM_DEFAULTS if optimizer_class in (th.optim.Adam, th.optim.AdamW) else {}
        if defaults and self.optimizer_kwargs.keys() & {"foreach", "differentiable"}:  # these exclude fusing
            defaults = defaults | {"fused": None}
        arguments = {"lr": lr_schedule(1), **defaults, **self.optimizer_kwargs}
        self.optimizer = optimizer_class(trained.parameters(), **arguments)
        self._anchor = [next(trained.parameters())]  # in a list, so that it is not registered twice
        self.train(False)

    def _default_net_arch(self) -> NetArch:
        raise NotImplementedError

    def _build(self) -> nn.Module:
        """Create the networks, and return the one to optimise."""
        raise NotImplementedError

    def logits(self, inputs: Any, legal: th.Tensor | None = None, exploring: bool = False) -> th.Tensor:
        """Logits ``(batch, dimensions, levels)`` for encoded observations, for ``predict`` or for exploring."""
        raise NotImplementedError

    def values(self, inputs: Any, legal: th.Tensor | None) -> th.Tensor | None:
        """V in reward units, ``(batch, 1)``, if the policy has one."""
        return None

    def recall(self, rows: int, state: State | None = None, episode_start: Any = None) -> Memory | None:
        """The memory that a ``state`` from ``predict`` stands for, if the policy has one."""
        return None

    def make_features_extractor(self) -> BaseFeaturesExtractor:
        space: Any = self.encoder.space
        if self.features_extractor_class is CombinedExtractor:
            space = without_small_images(space)
        return self.features_extractor_class(space, **self.features_extractor_kwargs)

    def make_tower(self, inputs: int, widths: Sequence[int], outputs: int) -> Tower:
        return Tower(inputs, widths, outputs, self.activation_fn, self.layer_norm, self.dropout)

    @property
    def device(self) -> th.device:
        return self._anchor[0].device

    def encode(self, observation: PyTorchObs, memory: Memory | None = None) -> Any:
        """A network's input, from a batch of observations as tensors."""
        inputs = self.encoder.forward(self.layout.split(observation))
        return inputs if memory is None else memory.step(inputs)

    def act(
        self,
        parts: list[np.ndarray],
        deterministic: bool = False,
        random_share: float | None = None,
        legal: np.ndarray | None = None,
        memory: Memory | None = None,
    ) -> np.ndarray:
        """Actions in the network's units. The caller turns gradients off.

        :param random_share: If given, explore: act with the newest weights, and this often uniformly at random.
        :param memory: Takes in these observations. The caller tells it which actions were taken in the end.
        """
        tensors, masks = list(map(th.from_numpy, parts)), None if legal is None else th.from_numpy(legal)
        if not self._anchor[0].is_cpu:
            tensors, masks = (
                [each.to(self.device) for each in tensors],
                None if masks is None else masks.to(self.device),
            )
        encoded = self.encoder.forward(tensors)
        inputs = encoded if memory is None else memory.step(encoded)
        logits = self.jointly(self.logits(inputs, masks, random_share is not None)).cpu().numpy()
        if deterministic:
            return self.distribution.mode(logits)
        heat = self.encoder.heat(encoded) if random_share else None
        return self.distribution.sample(logits, random_share or 0.0, heat)

    def jointly(self, logits: th.Tensor) -> th.Tensor:
        """Apply any restriction that ties action dimensions together. It comes last, after masks."""
        return logits

    def predict(
        self,
        observation: Any,
        state: State | None = None,
        episode_start: np.ndarray | None = None,
        deterministic: bool = False,
        action_masks: Any = None,
    ) -> tuple[np.ndarray, State | None]:
        if self.training:
            self.set_training_mode(False)
        parts, batched = self.layout.as_batch(observation)
        legal = None if action_masks is None else checked_masks(action_masks, len(parts[0]), self.codec)
        with th.inference_mode():
            memory = self.recall(len(parts[0]), state, episode_start)
            actions = self.act(parts, deterministic, None, legal, memory)
            if memory is not None:
                memory.follow(th.from_numpy(actions))
                state = tuple(each.cpu().numpy() for each in memory.tensors())
        actions = self.codec.decode(actions)
        return (actions if batched else actions.squeeze(0)), state

    def _inputs(self, obs: PyTorchObs, action_masks: Any, state: State | None, episode_start: Any) -> tuple[Any, Any]:
        """A network's input, and the masks as a tensor."""
        rows, legal = len(self.layout.split(obs)[0]), None
        if action_masks is not None:
            legal = th.from_numpy(checked_masks(action_masks, rows, self.codec)).to(self.device)
        return self.encode(obs, self.recall(rows, state, episode_start)), legal

    def _log_probs(self, obs: PyTorchObs, action_masks: Any, state: State | None, episode_start: Any) -> th.Tensor:
        return self.jointly(self.logits(*self._inputs(obs, action_masks, state, episode_start))).log_softmax(2)

    @th.no_grad()
    def action_probabilities(
        self, observation: Any, action_masks: Any = None, state: State | None = None, episode_start: Any = None
    ) -> np.ndarray:
        """What a stochastic ``predict`` draws from, with a leading batch axis if the observation has one.

        The shape is ``(*action_space.shape, levels)``: each choice's probability, from the space's ``start`` on, or
        for a Box that of each of 32 equal slices of its range.
        """
        tensors, batched = self.obs_to_tensor(observation)
        probabilities = self._log_probs(tensors, action_masks, state, episode_start).exp().cpu().numpy()
        shaped = probabilities.reshape(len(probabilities), *(self.action_space.shape or ()), -1)
        return shaped if batched else shaped[0]

    def _predict(self, observation: PyTorchObs, deterministic: bool = False) -> th.Tensor:
        parts = [part.cpu().numpy() for part in self.layout.split(observation)]
        with th.no_grad():
            actions = self.act(parts, deterministic, memory=self.recall(len(parts[0])))
        return th.as_tensor(self.codec.decode(actions), device=self.device)

    def forward(self, observation: PyTorchObs, deterministic: bool = False) -> th.Tensor:
        """Actions in the user's units, for a batch of observations as tensors."""
        return self._predict(observation, deterministic)

    def obs_to_tensor(self, observation: Any) -> tuple[PyTorchObs, bool]:
        parts, batched = self.layout.as_batch(observation)
        return self.layout.join([th.as_tensor(part, device=self.device) for part in parts]), batched

    def predict_values(
        self, obs: PyTorchObs, state: State | None = None, episode_start: Any = None, action_masks: Any = None
    ) -> Any:
        """V in reward units, ``(batch, 1)``, if the policy has one."""
        return self.values(*self._inputs(obs, action_masks, state, episode_start))

    def evaluate_actions(
        self,
        obs: PyTorchObs,
        actions: th.Tensor,
        action_masks: Any = None,
        state: State | None = None,
        episode_start: Any = None,
    ) -> tuple[Any, th.Tensor, th.Tensor]:
        """V, log pi of the actions, and the entropy, as SB3's actor-critic policies return them.

        Actions are in the user's units, and so is a Box's density.
        """
        log_probs = self._log_probs(obs, action_masks, state, episode_start)
        encoded = th.as_tensor(self.codec.encode(actions.detach().cpu().numpy()), device=self.device)
        stretch = float(np.log(self.codec.unit).sum()) if self.codec.choices is None else 0.0
        log_pi, entropy = self.distribution.log_prob(log_probs, encoded), self.distribution.entropy(log_probs)
        return self.predict_values(obs, state, episode_start, action_masks), log_pi - stretch, entropy + stretch

    def save(self, path: PathOrFile) -> None:
        with atomic_write(path, "") as file:
            super().save(file)  # type: ignore[arg-type]

    def _get_constructor_parameters(self) -> dict[str, Any]:
        names = inspect.signature(LevelsPolicy).parameters.keys() - {"lr_schedule"}
        return {name: getattr(self, name) for name in names} | {"lr_schedule": self._dummy_schedule}


def _checked_net_arch(net_arch: NetArch) -> NetArch:
    if isinstance(net_arch, dict):
        if unknown := net_arch.keys() - {"pi", "vf"}:
            raise ValueError(f"net_arch takes the keys 'pi' and 'vf', not {sorted(unknown)}.")
        for widths in net_arch.values():
            _checked_net_arch(widths)
    elif not isinstance(net_arch, Sequence) or not all(isinstance(n, int | np.integer) and n > 0 for n in net_arch):
        raise ValueError(f"net_arch must be a list of positive widths or dict(pi=[...], vf=[...]), not {net_arch!r}.")
    return net_arch
