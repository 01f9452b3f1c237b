"""Images too small for SB3's NatureCNN: game boards, MinAtar, MiniGrid."""

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import nn

_LEAST_SIDE_FOR_NATURE_CNN = 36
_LONGEST_SIDE = 16


def is_grid(space: spaces.Space) -> bool:
    """Whether this is a stack of small planes, of any type."""
    shape = space.shape or ()
    is_array = isinstance(space, spaces.Box | spaces.MultiBinary)
    return is_array and len(shape) == 3 and min(_channels_first(space)[1:]) < _LEAST_SIDE_FOR_NATURE_CNN


def without_small_images(space: spaces.Dict) -> spaces.Dict:
    """The space with its grids as flat rows of numbers, so that CombinedExtractor takes none for an image."""
    return spaces.Dict(
        [(key, spaces.Box(0, 1, (spaces.flatdim(part),)) if is_grid(part) else part) for key, part in space.items()]
    )


def _has_channels_last(space: spaces.Space) -> bool:
    """SB3 has moved a uint8 image's channels to the front. Elsewhere they are the odd axis out, or the shorter end."""
    first, middle, last = space.shape or ()
    return not is_image_space(space) and (first == middle or (middle != last and last < first))


def _channels_first(space: spaces.Space) -> tuple[int, ...]:
    return tuple(np.roll(space.shape or (), _has_channels_last(space)).tolist())


class GridCNN(BaseFeaturesExtractor):
    """A 3x3 convolution, after strided ones if the image is more than 16 cells across."""

    def __init__(self, observation_space: spaces.Space, channels: int = 16) -> None:
        inputs, *sides = _channels_first(observation_space)
        layers: list[nn.Module] = []
        for stride in [2] * int(np.ceil(np.log2(max(*sides, _LONGEST_SIDE) / _LONGEST_SIDE))) + [1]:
            # Unpadded, a stride would miss the last row of an even number. On a tiny board, the rim is most of it.
            padding = int(stride > 1 or min(sides) < 8)
            layers += [nn.Conv2d(inputs, channels, 3, stride, padding), nn.ReLU()]
            inputs, sides = channels, [(side + 2 * padding - 3) // stride + 1 for side in sides]
        super().__init__(observation_space, channels * sides[0] * sides[1])
        self.cnn, self._channels_last = nn.Sequential(*layers), _has_channels_last(observation_space)

    def forward(self, observations: th.Tensor) -> th.Tensor:
        planes = self.cnn(observations.permute(0, 3, 1, 2) if self._channels_last else observations)
        return planes.permute(0, 2, 3, 1).flatten(1)  # the order in which a CPU convolves fastest
