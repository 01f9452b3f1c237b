"""An LSTM behind a feature extractor, run a step at a time for acting and over whole sequences for learning."""

from typing import Any, NamedTuple

import numpy as np
import torch as th
from torch import nn
from torch.nn import functional as F

from sb3_pcl.distributions import Levels
from sb3_pcl.trajectories import Batch

#: What ``predict`` passes on: the LSTM's hidden state and its cell, each ``(layers, batch, size)``, then the cues.
State = tuple[np.ndarray, ...]

# Untrained cells keep their contents for anything from one step to this many (Tallec and Ollivier, 2018).
_LONGEST_HOLD = 64


def cues_of(distribution: Levels, actions: th.Tensor) -> th.Tensor:
    """What the LSTM is told of the step before: its action, and a 1 for there having been one.

    Replayed actions were not the present policy's choice, so it could not work them out from the observations.
    """
    return F.pad(distribution.features(actions), (0, 1), value=1.0)


class Memory:
    """What a recurrent policy carries from one step to the next. Zeros are an episode's start.

    :param hidden: ``(layers, batch, size)``, like ``cell``.
    :param cues: ``(1, batch, width)``.
    """

    def __init__(self, distribution: Levels, hidden: th.Tensor, cell: th.Tensor, cues: th.Tensor) -> None:
        self._distribution, self.cues = distribution, cues[0]
        self.layers: list[Any] = list(zip(hidden, cell, strict=True))

    def step(self, observations: Any) -> "Step":
        return Step(observations, self.cues, self.layers)

    def follow(self, actions: th.Tensor) -> None:
        self.cues = cues_of(self._distribution, actions.to(self.cues.device))

    def forget(self, ended: np.ndarray) -> None:
        """Start afresh where ``ended`` is true."""
        if ended.any():
            rows = th.tensor(ended, device=self.cues.device)[:, None]
            self.cues = th.where(rows, 0.0, self.cues)
            self.layers = [tuple(th.where(rows, 0.0, each) for each in layer) for layer in self.layers]

    def tensors(self) -> tuple[th.Tensor, ...]:
        return (*map(th.stack, zip(*self.layers, strict=True)), self.cues[None])


class Step(NamedTuple):
    """The input for acting: one step of each of some episodes. The LSTM advances ``layers`` in place."""

    observations: Any
    cues: th.Tensor
    layers: list[Any]


class Sequences(NamedTuple):
    """The input for learning: each run of linked steps is a sequence, and starts from an empty memory."""

    observations: Any
    cues: th.Tensor  # (rows, width)
    places: th.Tensor  # (rows,) each row's place in a grid of sequences, flattened
    grid: tuple[int, int]  # (time, sequences)
    wanted: int  # how many of the first rows to answer for

    @classmethod
    def of(cls, batch: Batch, observations: Any, distribution: Levels) -> "Sequences":
        count, ends = len(batch.rewards), (batch.linked == 0).nonzero()[:, 0]
        starts = F.pad(ends[:-1] + 1, (1, 0))
        runs = th.repeat_interleave(ends + 1 - starts)
        rows, width = count + len(ends), len(ends)
        own = (th.arange(count, device=ends.device) - starts[runs]) * width + runs
        places, taken = F.pad(own, (0, width)), cues_of(distribution, batch.actions)
        places[batch.successors[ends]] = own[ends] + width
        # A run that starts within an episode is told so, though not what the action before it was.
        cues = taken.new_zeros(rows, taken.shape[1])
        cues[:count, -1] = batch.under_way
        cues[batch.successors] = taken
        return cls(observations, cues, places, (int((ends - starts).max()) + 2, width), rows)


class Remembering(nn.Module):
    """A feature extractor whose features are followed by what an LSTM has made of them so far.

    :param first_layer: Where this LSTM's layers begin among those of a :class:`Memory`.
    """

    def __init__(self, extractor: Any, cue_width: int, size: int, layers: int, first_layer: int) -> None:
        super().__init__()
        inputs = int(extractor.features_dim) + cue_width
        self.extractor, self.first_layer, self.features_dim = extractor, first_layer, extractor.features_dim + size
        self.lstm = nn.LSTM(inputs, size, layers)
        # By the number of inputs. Torch goes by the LSTM's size, and a few features would hardly register.
        nn.init.kaiming_uniform_(self.lstm.all_weights[0][0], nonlinearity="linear")
        for _, _, bias, _ in self.lstm.all_weights:
            input_gate, forget_gate, _, _ = bias.data.chunk(4)
            forget_gate.uniform_(0, np.log(_LONGEST_HOLD))
            input_gate.copy_(-forget_gate)

    def forward(self, inputs: Step | Sequences) -> th.Tensor:
        features = self.extractor(inputs.observations)
        signal = th.cat((features, inputs.cues), 1)
        if isinstance(inputs, Step):
            for layer, weights in enumerate(self.lstm.all_weights, self.first_layer):
                signal, _ = inputs.layers[layer] = th.lstm_cell(signal, inputs.layers[layer], *weights)
            return th.cat((features, signal), 1)
        # Padding follows each sequence, so it changes nothing.
        grid = signal.new_zeros(inputs.grid[0] * inputs.grid[1], signal.shape[1]).index_copy(0, inputs.places, signal)
        remembered = self.lstm(grid.unflatten(0, inputs.grid))[0].flatten(0, 1)
        return th.cat((features[: inputs.wanted], remembered.index_select(0, inputs.places[: inputs.wanted])), 1)
