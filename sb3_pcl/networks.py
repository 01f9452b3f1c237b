"""The network: a trunk or two, with a policy head and a value head."""

from collections.abc import Callable, Sequence
from itertools import zip_longest
from typing import Any

import torch as th
from stable_baselines3.common.torch_layers import FlattenExtractor
from torch import nn
from torch.nn import functional as F

# The head starts small, so that the first policy is close to uniform and the first value close to 0.
_HEAD_START = 0.01


class QuickModule(nn.Module):
    """A module whose submodules are plain attributes too.

    Acting on one observation is mostly Python overhead, and nn.Module finds a submodule only after a failed lookup.
    For the same reason the networks here call ``forward`` directly, without the hook machinery.
    """

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name in vars(self).get("_modules", ()):
            vars(self)[name] = value


class Tower(QuickModule):
    """Blocks of Linear, LayerNorm, dropout and activation, then a linear head."""

    def __init__(
        self,
        inputs: int,
        widths: Sequence[int],
        outputs: int,
        activation_fn: type[nn.Module],
        layer_norm: bool,
        dropout: float,
    ) -> None:
        super().__init__()
        sizes = [inputs, *widths]
        self.linears = nn.ModuleList(map(nn.Linear, sizes, widths))
        self.norms = nn.ModuleList(map(nn.LayerNorm, widths if layer_norm else ()))
        self.activations = nn.ModuleList(activation_fn() for _ in widths)
        self.dropout = dropout
        self.head = nn.Linear(sizes[-1], outputs)
        with th.no_grad():
            self.head.weight *= _HEAD_START
            self.head.bias.zero_()
        self._blocks: list[Any] = [
            (
                (linear.weight, linear.bias),
                norm and (norm.normalized_shape, norm.weight, norm.bias),
                th.relu_ if activation_fn is nn.ReLU else activation,
            )
            for linear, norm, activation in zip_longest(self.linears, self.norms, self.activations)
        ]
        self._head = (self.head.weight, self.head.bias)

    def draw_masks(self, features: th.Tensor) -> list[th.Tensor]:
        """A dropout mask for each block, for a batch of this size."""
        return [
            F.dropout(features.new_ones(len(features), len(bias)), self.dropout) for (_, bias), _, _ in self._blocks
        ]

    def forward(self, features: th.Tensor, masks: list[th.Tensor] | None = None) -> th.Tensor:
        if masks is None and self.dropout and self.training:
            masks = self.draw_masks(features)
        for depth, (linear, norm, activation) in enumerate(self._blocks):
            features = F.linear(features, *linear)
            if norm:
                features = th.layer_norm(features, *norm)
            features = activation(features * masks[depth] if masks else features)
        return F.linear(features, *self._head)


class PiVNetwork(QuickModule):
    """Maps encoded observations to policy outputs ``(batch, outputs)`` and values ``(batch,)``.

    :param net_arch: Widths of one shared trunk, or ``dict(pi=..., vf=...)`` for two.
    :param make_tower: Builds a :class:`Tower` from its inputs, widths and outputs.
    """

    def __init__(
        self,
        make_extractor: Callable[[], Any],
        share_extractor: bool,
        net_arch: Sequence[int] | dict[str, Sequence[int]],
        make_tower: Callable[[int, Sequence[int], int], Tower],
        outputs: int,
    ) -> None:
        super().__init__()
        if not isinstance(net_arch, dict) and not share_extractor:
            net_arch = {"pi": net_arch, "vf": net_arch}
        self.outputs = outputs
        self.extractor = make_extractor()
        self.value_extractor = None if share_extractor else make_extractor()
        features = int(self.extractor.features_dim)
        self.value_tower = None
        if isinstance(net_arch, dict):
            self.tower = make_tower(features, net_arch.get("pi", []), outputs)
            self.value_tower = make_tower(features, net_arch.get("vf", []), 1)
        else:
            self.tower = make_tower(features, net_arch, outputs + 1)

    def forward(self, inputs: Any) -> tuple[th.Tensor, th.Tensor]:
        features = self._extract(inputs)
        if self.value_tower is None:
            outputs, values = self.tower.forward(features).split_with_sizes((self.outputs, 1), 1)
        else:
            outputs = self.tower.forward(features)
            values = self.value_tower.forward(
                features if self.value_extractor is None else self.value_extractor(inputs)
            )
        return outputs, values.view(-1)

    def _extract(self, inputs: Any) -> th.Tensor:
        return inputs.flatten(1) if type(self.extractor) is FlattenExtractor else self.extractor(inputs)

    def policy_outputs(self, inputs: Any) -> th.Tensor:
        """The policy's half alone, for acting."""
        return self.tower.forward(self._extract(inputs))[:, : self.outputs]
