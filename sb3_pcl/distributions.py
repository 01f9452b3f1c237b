"""One action distribution for every space: a product of categoricals over *levels*.

A discrete dimension's levels are its choices. A Box dimension's are equal cells of [-1, 1], with a smooth energy
across them and a uniform density inside each, so the log-density is exact, and finite on the bounds.

Shapes: energies and log-probabilities are ``(batch, dimensions, levels)``; actions are ``(batch, dimensions)``.
"""

import math
from typing import Any, TypeVar, cast

import numpy as np
import torch as th
from torch import nn

# Added to the logit of a level that does not exist. Finite, so that 0 * log 0 is 0.
IMPOSSIBLE = -1e9
# Added to that of a level that the logs do not support. It is milder, so that random exploration still tries it.
UNSUPPORTED = IMPOSSIBLE / 10


Array = TypeVar("Array", np.ndarray, th.Tensor)


class Levels(nn.Module):
    """What both kinds of space share. The distribution holds no state: energies come in, results go out."""

    #: How many numbers the network must supply.
    inputs: int
    #: The entropy of the uniform policy.
    max_entropy: float
    #: The log of the volume of one combination of levels: 0 for discrete actions.
    log_volume: float = 0.0

    def energies(self, outputs: th.Tensor, gain: float = 1.0) -> th.Tensor:
        """Arrange the network's ``(batch, inputs)`` outputs, times ``gain``, by dimension and level."""
        raise NotImplementedError

    def level_of(self, actions: th.Tensor) -> th.Tensor:
        raise NotImplementedError

    def masked(self, logits: th.Tensor, legal: th.Tensor | None) -> th.Tensor:
        """Logits with illegal choices made impossible. ``legal`` is ``(batch, inputs)``, as in sb3-contrib."""
        return logits

    def features(self, actions: th.Tensor) -> th.Tensor:
        """Actions as a network's input."""
        raise NotImplementedError

    def mode(self, logits: Array) -> Array:
        """The likeliest action. Exporting traces this with tensors; for one row, arrays are three times as quick."""
        raise NotImplementedError

    def sample(self, logits: np.ndarray, random_share: float = 0.0, heat: np.ndarray | None = None) -> np.ndarray:
        """Draw actions by the Gumbel-max trick. NumPy does this for one row ten times faster than torch.

        :param random_share: How often a row's action is uniform over the possible ones instead.
        :param heat: A multiple of the temperature for each row.
        """
        for row in range(len(logits)):
            if np.random.random() < random_share:
                logits[row][logits[row] > IMPOSSIBLE / 2] = 0
        noise = np.random.gumbel(size=logits.shape)
        return (logits + (noise if heat is None else noise * heat[:, None, None])).argmax(-1)

    def log_prob(self, log_probs: th.Tensor, actions: th.Tensor) -> th.Tensor:
        """log pi of each action, ``(len(actions),)``: a log-density for a Box. Further rows are ignored."""
        return self.log_prob_of_levels(log_probs, self.level_of(actions).unsqueeze(2))

    def log_prob_of_levels(self, log_probs: th.Tensor, levels: th.Tensor) -> th.Tensor:
        """The same, for levels ``(batch, dimensions, 1)``."""
        terms = log_probs.gather(2, levels)
        total = terms.view(-1) if terms.shape[1] == 1 else terms.sum((1, 2))
        return total - self.log_volume if self.log_volume else total

    def entropy(self, log_probs: th.Tensor) -> th.Tensor:
        """The entropy of each row, ``(batch,)``: differential for a Box."""
        return self.log_volume - (log_probs.exp() * log_probs).sum((1, 2))

    def mean_entropy(self, log_probs: th.Tensor) -> float:
        return self.entropy(log_probs).mean().item()

    def log_ratios(self, log_probs: th.Tensor, log_pi: th.Tensor) -> th.Tensor:
        """The log of each action's probability over the likeliest one's, and never above 0."""
        return (log_pi - log_probs.amax(2).sum(1)).clamp_max_(0)

    def uniform_entropy(self, legal: th.Tensor | None) -> float:
        """The mean entropy of choosing uniformly among legal actions."""
        if legal is None:
            return self.max_entropy
        return (self.energies(legal.float()) > 0).sum(2).log().sum(1).mean().item()

    def randomness(self, entropy: float, legal: th.Tensor | None) -> float | None:
        """A mean entropy on a scale that fits every space: 1 for the uniform policy, 0 for a decided one.

        None where there was nothing to choose.
        """
        uniform = self.uniform_entropy(legal)
        return entropy / uniform if uniform else None


class Choices(Levels):
    """Discrete, MultiDiscrete and MultiBinary actions."""

    layout: th.Tensor
    padding: th.Tensor

    def __init__(self, choices: np.ndarray) -> None:
        super().__init__()
        self.inputs = int(choices.sum())
        self.max_entropy = float(np.log(choices).sum())
        self.shape = (-1, len(choices), int(choices.max()))
        exists = np.arange(choices.max()) < choices[:, None]
        self.ragged = not exists.all()
        self.register_buffer("layout", th.tensor(exists.cumsum().reshape(exists.shape) - 1), persistent=False)
        self.register_buffer("padding", th.tensor(~exists * IMPOSSIBLE, dtype=th.float32), persistent=False)

    def energies(self, outputs: th.Tensor, gain: float = 1.0) -> th.Tensor:
        outputs = outputs * gain
        return outputs[:, self.layout] + self.padding if self.ragged else outputs.view(self.shape)

    def masked(self, logits: th.Tensor, legal: th.Tensor | None) -> th.Tensor:
        if legal is None:
            return logits
        return th.where(self.energies(legal.float()) > 0 if self.ragged else legal.view(self.shape), logits, IMPOSSIBLE)

    def features(self, actions: th.Tensor) -> th.Tensor:
        return th.zeros(actions.shape[0], self.inputs, device=actions.device).scatter(1, actions + self.layout[:, 0], 1)

    def level_of(self, actions: th.Tensor) -> th.Tensor:
        return actions

    def mode(self, logits: Array) -> Array:
        return logits.argmax(2)


class Cells(Levels):
    """Box actions."""

    COUNT = 32
    WIDTH = 2 / COUNT
    basis: th.Tensor

    def __init__(self, dimensions: int) -> None:
        super().__init__()
        # Chebyshev polynomials. A quadratic, a truncated Gaussian, comes quickly; skew and further peaks more slowly.
        degrees = th.arange(1, 9)[:, None]
        basis = th.cos(degrees * self.centres().acos()) * th.where(degrees <= 2, 2.0, 0.4 / degrees)
        self.register_buffer("basis", basis - basis.mean(1, keepdim=True), persistent=False)
        # For mode(), by best cell: its centre, which rim it is on, and the three cells around it.
        cells = th.arange(self.COUNT)
        middles = cells.clamp(1, self.COUNT - 2)
        tables = {
            "centre": self.centres(),
            "side": (cells - middles).float(),
            "neighbours": middles[:, None] + th.arange(-1, 2),
            "parabola": th.tensor([[-1.0, -2.0, 1.0], [0.0, 4.0, 1.0], [1.0, -2.0, 1.0]]),  # to slope, bend and total
            "zero": th.zeros(1, self.COUNT),
        }
        for name, table in tables.items():
            self.register_buffer(name, table, persistent=False)
        self._arrays = {name: table.numpy().copy() for name, table in tables.items()}
        self.inputs = dimensions * len(basis)
        self.shape = (-1, dimensions, len(basis))
        self.max_entropy = dimensions * math.log(2)
        self.log_volume = dimensions * math.log(self.WIDTH)

    @classmethod
    def centres(cls) -> th.Tensor:
        return (th.arange(cls.COUNT) + 0.5) * cls.WIDTH - 1

    def energies(self, outputs: th.Tensor, gain: float = 1.0) -> th.Tensor:
        tables, (_, dimensions, terms) = cast(dict[str, th.Tensor], self._buffers), self.shape
        energies = th.addmm(tables["zero"], outputs.reshape(-1, terms), tables["basis"], alpha=gain)
        return energies.view(-1, dimensions, self.COUNT)

    def features(self, actions: th.Tensor) -> th.Tensor:
        return actions.float()

    def randomness(self, entropy: float, legal: th.Tensor | None) -> float:
        """A density counts as decided once it covers a ninth of each dimension."""
        return 1 - (self.max_entropy - entropy) / (self.shape[1] * math.log(9))

    def log_ratios(self, log_probs: th.Tensor, log_pi: th.Tensor) -> th.Tensor:
        """The mean over dimensions: a sample from a density is never at its top, so their sum would end every path."""
        return super().log_ratios(log_probs, log_pi + self.log_volume).div_(self.shape[1])

    def beyond_quadratic(self, rows: th.Tensor) -> th.Tensor:
        """A view of those rows of the head's weights, or its bias, that give the terms of degree 3 and up."""
        return rows[: self.inputs].unflatten(0, self.shape[1:])[:, 2:]

    def level_of(self, actions: th.Tensor) -> th.Tensor:
        return ((actions + 1) / self.WIDTH).long().clamp_(0, self.COUNT - 1)

    def sample(self, logits: np.ndarray, random_share: float = 0.0, heat: np.ndarray | None = None) -> np.ndarray:
        cells = super().sample(logits, random_share, heat)
        return (cells + np.random.random(cells.shape)) * self.WIDTH - 1

    def mode(self, logits: Array) -> Array:
        """The top of the parabola through the best cell and its neighbours, kept inside that cell: no rounding."""
        library, tables = cast(Any, (np, self._arrays) if isinstance(logits, np.ndarray) else (th, self._buffers))
        rows = logits.reshape(-1, self.COUNT)
        best, each_row = rows.argmax(1), library.arange(rows.shape[0], device=rows.device)
        near = rows[each_row[:, None], tables["neighbours"][best]] @ tables["parabola"]
        slope, bend, total, side = near[:, 0], near[:, 1], near[:, 2], tables["side"][best]
        # Where the parabola opens upward, the best cell is an outer one and the top runs off to its bound.
        shift = slope / bend.clip(min=1e-12) - side
        # Beside a cell that is ruled out there is no parabola: take the centre, or an outer cell's bound.
        shift = library.where(total > UNSUPPORTED / 2, shift, side)
        return (tables["centre"][best] + shift.clip(-0.5, 0.5) * self.WIDTH).reshape(self.shape[:2])
