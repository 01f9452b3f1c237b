"""Which actions the logs support: those that a clone of the logger finds likely enough."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch as th
from torch.nn import functional as F

from sb3_pcl.distributions import IMPOSSIBLE, UNSUPPORTED, Cells, Levels
from sb3_pcl.networks import PiVNetwork, QuickModule
from sb3_pcl.optimizing import descend
from sb3_pcl.trajectories import Batch

# A decided logger needs large logits, which small weights would take long to reach.
_GAIN = 4.0
_LEARNING_RATE = 1e-2
# The divergence from uniform, in nats a dimension, of a logger that clearly has preferences.
_PURPOSEFUL = 0.08
_MOST_COMBINATIONS = 1024


class Support(QuickModule):
    """A clone of the logger, and the restriction that follows from it, a dimension at a time."""

    logged: th.Tensor
    threshold: th.Tensor
    purpose: th.Tensor
    combinations: th.Tensor

    def __init__(self, clone: PiVNetwork, distribution: Levels) -> None:
        super().__init__()
        self.clone, self.distribution = clone.eval().requires_grad_(False), distribution
        outputs = th.zeros(1, distribution.inputs, device=next(distribution.buffers()).device)
        #: 1 for each level that the logs contain.
        self.register_buffer("logged", th.zeros(distribution.energies(outputs).shape[1:]))
        #: The log of the least probability that is supported, relative to the likeliest level's.
        self.register_buffer("threshold", th.zeros(()))
        #: 0 for a logger that acts at random, rising to 1 for one with clear preferences.
        self.register_buffer("purpose", th.zeros(()))
        #: The logged actions of several discrete dimensions, one-hot, if some combination of levels is not among them.
        self.register_buffer("combinations", th.zeros(0, *self.logged.shape))

    def clone_logits(self, inputs: Any, legal: th.Tensor | None) -> th.Tensor:
        logits = self.distribution.energies(self.clone.policy_outputs(inputs), _GAIN)
        return self.distribution.masked(logits + (1 - self.logged) * UNSUPPORTED, legal)

    def penalties(self, inputs: Any, legal: th.Tensor | None, caution: float) -> th.Tensor:
        """0 for each supported level, else ``UNSUPPORTED``. More are supported as ``caution`` falls from 1 toward 0."""
        logits = self.clone_logits(inputs, legal)
        return (logits < logits.amax(2, keepdim=True) + self.threshold / caution) * UNSUPPORTED

    def keep_to_combinations(self, logits: th.Tensor) -> th.Tensor:
        """Leave only the best logged combination: dimensions that chose for themselves could make a new one."""
        if not self.combinations.shape[0]:
            return logits
        best = (logits.flatten(1) @ self.combinations.flatten(1).T).argmax(1)
        return (1 - self.combinations[best]) * UNSUPPORTED + (logits < IMPOSSIBLE / 2) * IMPOSSIBLE

    def _note_combinations(self, levels: th.Tensor) -> None:
        if len(self.logged) > 1 and not isinstance(self.distribution, Cells):
            seen, counts = np.unique(levels.cpu().numpy(), axis=0, return_counts=True)
            if len(seen) < self.logged.sum(1).double().prod():
                # Ties go by lot: in sorted order, the first dimension's low levels would take every place.
                order = np.lexsort((np.random.default_rng(0).random(len(seen)), -counts))
                commonest = th.as_tensor(seen[order[:_MOST_COMBINATIONS]])
                self.combinations = F.one_hot(commonest, self.logged.shape[1]).to(self.logged)

    def fit(self, actions: th.Tensor, draw: Callable[[], tuple[Any, Batch]], updates: int, min_support: float) -> None:
        """Clone by maximum likelihood.

        :param actions: Every logged action.
        :param draw: Gives a network's inputs, and the batch whose steps they are for.
        """
        self.logged.zero_().scatter_(1, self.distribution.level_of(actions).T, 1.0)
        self._note_combinations(actions)
        self.threshold.fill_(math.log(min_support))
        optimizer = th.optim.Adam(self.clone.train().requires_grad_(True).parameters(), fused=True)
        try:
            for update in range(updates):
                inputs, batch = draw()
                optimizer.param_groups[0]["lr"] = _LEARNING_RATE * (1 - update / updates)
                log_probs = self.clone_logits(inputs, batch.step_masks).log_softmax(2)
                descend(optimizer, -(self.distribution.log_prob(log_probs, batch.actions) * batch.weights).mean())
        finally:
            self.clone.eval().requires_grad_(False)
        inputs, batch = draw()
        entropy = self.distribution.mean_entropy(self.clone_logits(inputs, batch.step_masks).log_softmax(2))
        divergence = (self.distribution.uniform_entropy(batch.step_masks) - entropy) / len(self.logged)
        self.purpose.fill_(divergence / _PURPOSEFUL).clamp_(0, 1)
