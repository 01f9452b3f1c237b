"""PCL's policies: pi and V."""

import copy
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch as th
from gymnasium import spaces
from stable_baselines3.common.torch_layers import CombinedExtractor, FlattenExtractor, NatureCNN
from torch import nn

from sb3_pcl.base_policy import LevelsPolicy, NetArch
from sb3_pcl.calibration import Calibration
from sb3_pcl.distributions import Cells
from sb3_pcl.grids import GridCNN
from sb3_pcl.hardware import CONVOLUTION, contains
from sb3_pcl.networks import PiVNetwork
from sb3_pcl.observations import category_bounds
from sb3_pcl.recipe import recipe_for
from sb3_pcl.support import Support
from sb3_pcl.trajectories import Batch

# How far a unit of each head moves V and the advantage, in units of the reward scale.
_VALUE_GAIN, _ADVANTAGE_GAIN = 0.6, 0.15
# Observation features plus policy outputs.
_SMALL_SPACES = 24
# From this many observed numbers on, a task gets a wider network, and longer at a high learning rate.
_MANY_INPUTS = 8


class Estimates(NamedTuple):
    log_probs: th.Tensor  # (N, dimensions, levels)
    values: th.Tensor  # (N,) in units of the reward scale, like the offsets
    #: With masks, how much more than V the legal actions are worth. V cannot know a mask that the observation does not
    #: show, so this goes into Q, and V is the mean over such masks.
    offsets: th.Tensor | None


class PCLPolicy(LevelsPolicy):
    """pi and V, with ``Q = V + T log pi``. The policy head is an advantage, so changing T barely moves Q.

    It holds three copies of one network: ``live`` is trained and explores, ``lagged`` supplies the targets, and
    ``average`` answers ``predict``, ``predict_values`` and ``evaluate_actions``.
    """

    action_ends: th.Tensor

    def _default_net_arch(self) -> NetArch:
        if self.features_extractor_class is NatureCNN:
            return []
        if self.features_extractor_class is GridCNN:
            return [128]
        size = spaces.flatdim(self.layout.space) + self.distribution.inputs
        return [64, 64] if size <= _SMALL_SPACES and not self._has_many_inputs else [128, 128]

    @property
    def _has_many_inputs(self) -> bool:
        return sum(math.prod(space.shape) for space in self.layout.spaces) >= _MANY_INPUTS

    def _build(self) -> nn.Module:
        # Saved with the weights, which mean other actions in another space.
        self.register_buffer("action_ends", th.tensor(self.codec.ends()))
        self.live = self._make_network()
        #: The restriction to logged actions, once the policy has learned offline.
        self.support: Support | None = None
        self.lagged = copy.deepcopy(self.live).requires_grad_(False)
        self.average = copy.deepcopy(self.live).requires_grad_(False)
        # Buffers too: BatchNorm's statistics must follow the weights.
        self._tensor_owners: list[Any] = [
            [
                (store, name)
                for module in network.modules()
                for store in (module._parameters, module._buffers)
                for name, tensor in store.items()
                if tensor is not None and tensor.is_floating_point()
            ]
            for network in (self.live, self.lagged, self.average)
        ]
        stock_extractor = self.features_extractor_class in (FlattenExtractor, CombinedExtractor, NatureCNN, GridCNN)
        # cuDNN takes an LSTM's gradient only in training mode.
        self._has_modes = self.dropout > 0 or not stock_extractor or contains(self.live, nn.LSTM)
        states = sum(spaces.flatdim(space) for space in self.layout.spaces if category_bounds(space))
        recipe = recipe_for(
            self.codec.dimensions,
            continuous=self.codec.choices is None,
            many_inputs=self._has_many_inputs,
            states=states,
            convolves=contains(self.live, CONVOLUTION),
            remembers=contains(self.live, nn.LSTM),
        )
        self.calibration = Calibration(recipe)
        return self.live

    def _make_network(self, is_clone: bool = False) -> PiVNetwork:
        extractors = self.make_features_extractor, self.share_features_extractor
        return PiVNetwork(*extractors, self.net_arch, self.make_tower, self.distribution.inputs)

    def window_options(self, path_length: int) -> dict[str, Any]:
        """The shape of the windows to draw from replay, for paths of this length."""
        return {"path_length": path_length}

    def batch_inputs(self, batch: Batch) -> Any:
        """A network's inputs for every row of a batch."""
        return self.encoder.forward(batch.observations)

    def rows(self, inputs: Any, steps: slice) -> Any:
        """Some steps of a network's inputs; contiguous, because a user's feature extractor may ``view`` them."""
        return self.layout.join([part[steps].contiguous() for part in self.layout.split(inputs)])

    def surprise(self, inputs: Any) -> th.Tensor:
        return self.encoder.surprise(inputs)

    def make_support(self) -> Support:
        return Support(self._make_network(is_clone=True).to(self.device), self.distribution).to(self.device)

    def load_state_dict(self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False) -> Any:
        """As usual, and the policy gains or loses its restriction as the saved one had it."""
        if "support.logged" in state_dict:
            self.support = self.make_support()
            self.support.combinations = th.zeros_like(state_dict["support.combinations"], device=self.device)
        elif strict:
            self.support = None
        return super().load_state_dict(state_dict, strict, assign)

    def penalties(self, inputs: Any, legal: th.Tensor | None) -> th.Tensor | None:
        """What to add to logits to keep to the actions that the logs support; None if there is no restriction."""
        if self.support is None or not self.calibration.caution:
            return None
        return self.support.penalties(inputs, legal, self.calibration.caution)

    def set_live_mode(self, training: bool) -> None:
        """Switch the live network's dropout and BatchNorm. That is slow, so it is skipped where there can be none."""
        if self._has_modes:
            self.live.train(training)

    def follow_live(self, lagged_rate: float, average_rate: float) -> None:
        """Move the lagged and the average network toward the live one."""
        live, lagged, average = ([store[name] for store, name in owners] for owners in self._tensor_owners)
        with th.inference_mode():
            th._foreach_lerp_(lagged, live, lagged_rate)
            th._foreach_lerp_(average, live, average_rate)

    @property
    def features_extractor(self) -> Any:
        return self.live.extractor

    @features_extractor.setter
    def features_extractor(self, unset: Any) -> None:
        """SB3's constructor assigns None here."""

    def train(self, mode: bool = True) -> "PCLPolicy":
        super().train(mode)
        for frozen in filter(None, (self.lagged, self.average, self.support)):
            frozen.eval()
        return self

    def logits(self, inputs: Any, legal: th.Tensor | None = None, exploring: bool = False) -> th.Tensor:
        logits = self._logits((self.live if exploring else self.average).policy_outputs(inputs), legal)
        penalties = self.penalties(inputs, legal)
        return logits if penalties is None else logits + penalties

    def jointly(self, logits: th.Tensor) -> th.Tensor:
        if self.support is None or not self.calibration.caution:
            return logits
        return self.support.keep_to_combinations(logits)

    def _logits(self, outputs: th.Tensor, legal: th.Tensor | None) -> th.Tensor:
        logits = self.distribution.energies(outputs, _ADVANTAGE_GAIN / self.calibration.temperature)
        return self.distribution.masked(logits, legal)

    def estimates(self, network: PiVNetwork, inputs: Any, legal: th.Tensor | None = None) -> Estimates:
        """What one of the three networks makes of these inputs."""
        outputs, values = network.forward(inputs)
        logits = self._logits(outputs, legal)
        offsets = None if legal is None else logits.logsumexp(2).sum(1) * self.calibration.temperature
        return Estimates(logits.log_softmax(2), values * _VALUE_GAIN, offsets)

    def shift_values(self, change: float) -> None:
        """Add to the live network's V in every state, in units of the reward scale."""
        (self.live.value_tower or self.live.tower).head.bias.data[-1].add_(change / _VALUE_GAIN)

    def smooth_energies(self, share: float) -> None:
        """Shrink a Box's energy toward a quadratic, or terms that the data do not ask for would displace its top."""
        if isinstance(self.distribution, Cells):
            for rows in self.live.tower.head.parameters():
                self.distribution.beyond_quadratic(rows.data).mul_(1 - share)

    def restricted(
        self, log_probs: th.Tensor, values: th.Tensor, penalties: th.Tensor | None
    ) -> tuple[th.Tensor, th.Tensor]:
        """Log-probabilities and V of the policy that keeps to supported levels, with the same Q.

        The log-probabilities of unsupported levels are on the same footing, so they may exceed 0.
        """
        if penalties is None:
            return log_probs, values
        log_mass = (log_probs + penalties).logsumexp(2, keepdim=True)
        return log_probs - log_mass, values.add(log_mass.sum((1, 2)), alpha=self.calibration.temperature)

    def values(self, inputs: Any, legal: th.Tensor | None) -> th.Tensor:
        log_probs, values, _ = self.estimates(self.average, inputs, legal)
        _, values = self.restricted(log_probs, values, self.penalties(inputs, legal))
        return values.unsqueeze(1) * self.calibration.scale


MlpPolicy = PCLPolicy


class CnnPolicy(PCLPolicy):
    """For images."""

    default_extractor = NatureCNN


class MultiInputPolicy(PCLPolicy):
    """For Dict and Tuple observations."""

    default_extractor = CombinedExtractor
