"""From raw observations to a feature extractor's input."""

from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space
from torch import nn

from sb3_pcl.observations import ObservationLayout, category_bounds

_CLIP = 10.0


class Standardize(nn.Module):
    """Centres and scales each feature by the statistics of all that :meth:`observe` has seen."""

    count: th.Tensor
    mean: th.Tensor
    deviation: th.Tensor
    divisor: th.Tensor

    def __init__(self, space: spaces.Box) -> None:
        super().__init__()
        # A large offset must come off before a wide type is narrowed, or the signal goes with it.
        dtype = th.float32 if np.can_cast(space.dtype, np.float32) else th.float64
        self.register_buffer("count", th.zeros(()))
        for name, start in (("mean", 0.0), ("deviation", 0.0), ("divisor", 1.0)):
            self.register_buffer(name, th.full(space.shape or (1,), start, dtype=dtype))

    def forward(self, values: th.Tensor) -> th.Tensor:
        if values.dim() == 1:
            values = values.unsqueeze(1)
        saved: Any = self._buffers
        return (values - saved["mean"]).div_(saved["divisor"]).clamp_(-_CLIP, _CLIP).float()

    def observe(self, values: th.Tensor, weight: float = 1.0) -> None:
        if weight < 1:  # unless the clip hides them: then the statistics are of no use as they stand
            weight = max(weight, self.forward(values).flatten(1).abs().amax(1).eq(_CLIP).float().mean().item())
        variance, mean = th.var_mean(values.double().reshape(-1, *self.mean.shape), 0, correction=0)
        self.count += weight * len(values)
        share, shift = weight * len(values) / self.count.item(), mean - self.mean
        self.deviation.copy_(
            ((1 - share) * (self.deviation.double() ** 2 + share * shift**2) + share * variance).sqrt()
        )
        self.mean += share * shift
        # No epsilon: it would be in somebody's units. A feature that has never moved is only centred.
        self.divisor.copy_(th.where(self.deviation > 0, self.deviation, 1.0))

    def surprise(self, encoded: th.Tensor) -> th.Tensor:
        """Minus twice the log-density, a feature, of a normal distribution with these statistics."""
        return (encoded * encoded).flatten(1).mean(1)


class OneHot(nn.Module):
    """Discrete and MultiDiscrete observations, of any shape and start."""

    owners: th.Tensor
    labels: th.Tensor
    visits: th.Tensor
    heat: th.Tensor

    def __init__(self, starts: np.ndarray, stops: np.ndarray) -> None:
        super().__init__()
        counts = np.ravel(stops - starts)
        labels = list(map(np.arange, np.ravel(starts), np.ravel(stops)))
        self.dimensions = len(counts)
        self.register_buffer("owners", th.tensor(np.arange(len(counts)).repeat(counts)), persistent=False)
        self.register_buffer("labels", th.tensor(np.concatenate(labels)), persistent=False)
        self.register_buffer("visits", th.ones(counts.sum()), persistent=False)
        self.register_buffer("heat", self.visits / self.dimensions, persistent=False)

    def observe(self, values: th.Tensor) -> None:
        self.visits += self.forward(values).sum(0)
        most = self.visits.new_zeros(self.dimensions).scatter_reduce_(0, self.owners, self.visits, "amax")
        self.heat = (most[self.owners] / self.visits).sqrt() / self.dimensions

    def surprise(self, encoded: th.Tensor) -> th.Tensor:
        """Minus the log of how often each category has been seen, a dimension."""
        return encoded @ (self.visits.log() * (-1 / self.dimensions))

    def forward(self, values: th.Tensor) -> th.Tensor:
        values = values.reshape(-1, self.dimensions).long()
        return ((values if self.dimensions == 1 else values[:, self.owners]) == self.labels).float()


class Rescale(nn.Module):
    """Images, bits, and anything else that only needs to become float."""

    def __init__(self, divisor: float) -> None:
        super().__init__()
        self.divisor = divisor

    def forward(self, values: th.Tensor) -> th.Tensor:
        return (values.unsqueeze(1) if values.dim() == 1 else values).float() / self.divisor


class ObservationEncoder(nn.Module):
    """SB3's preprocessing, extended to every space we take, with standardisation of Box parts that are not images."""

    def __init__(self, layout: ObservationLayout, standardize: bool, normalize_images: bool, images_too: bool) -> None:
        super().__init__()
        self.layout = layout
        self.parts = nn.ModuleList()
        for space in layout.spaces:
            if bounds := category_bounds(space):
                self.parts.append(OneHot(*bounds))
            elif not images_too and is_image_space(space, normalized_image=not normalize_images):
                self.parts.append(Rescale(255.0 if normalize_images else 1.0))
            elif standardize and isinstance(space, spaces.Box) and space.dtype != bool:
                self.parts.append(Standardize(space))
            else:
                self.parts.append(Rescale(1.0))
        self.has_statistics = any(isinstance(part, Standardize | OneHot) for part in self.parts)
        is_counted = layout.keys is None and isinstance(self.parts[0], OneHot)
        self._counted: Any = list(self.parts) if is_counted else None  # in a list, so that it is not registered twice
        self._encoders = [part.forward for part in self.parts]

    @property
    def space(self) -> spaces.Space:
        """The space to build a feature extractor for: the same, in the forms that SB3's helpers can measure."""
        flat = [
            spaces.MultiDiscrete(part.nvec.ravel()) if isinstance(part, spaces.MultiDiscrete) else part
            for part in self.layout.spaces
        ]
        return flat[0] if self.layout.keys is None else spaces.Dict(list(self.layout.join(flat).items()))

    def forward(self, parts: list[th.Tensor]) -> Any:
        if self.layout.keys is None:
            return self._encoders[0](parts[0])
        return self.layout.join([encode(part) for encode, part in zip(self._encoders, parts, strict=True)])

    def observe(self, parts: list[th.Tensor], weight: float = 1.0) -> None:
        """Take in observations. In the statistics that the network's inputs depend on, each counts as ``weight``."""
        for encode, part in zip(self.parts, parts, strict=True):
            if isinstance(encode, Standardize):
                encode.observe(part, weight)
            elif isinstance(encode, OneHot):
                encode.observe(part)

    def heat(self, inputs: Any) -> np.ndarray | None:
        """How much warmer to explore in each state than in the commonest one, where states can be counted.

        Errors in Q fall with the root of the visits. At one temperature, a rare state would settle on its first luck.
        """
        return None if self._counted is None else self._counted[0].heat.inner(inputs).cpu().numpy()

    def surprise(self, inputs: Any) -> Any:
        """How unusual each encoded observation is, give or take a constant. Images and bits play no part."""
        pairs = zip(self.parts, self.layout.split(inputs), strict=True)
        return sum(part.surprise(encoded) for part, encoded in pairs if isinstance(part, Standardize | OneHot))
