"""PCL's residual: how far a policy is from path consistency on a batch of steps."""

from contextlib import nullcontext
from typing import Any, NamedTuple

import torch as th
from torch.nn import functional as F

from sb3_pcl.consistency import path_sums
from sb3_pcl.networks import PiVNetwork
from sb3_pcl.policies import Estimates, PCLPolicy
from sb3_pcl.trajectories import Batch

# The largest share of a step's reward that a negative bonus may take.
_MOST_COST = 0.5


class Objective(NamedTuple):
    """What the loss depends on besides the policy and the batch. See ``PCL`` for the fields it shares."""

    gamma: float
    path_length: int
    trace_decay: float | None
    trust: float
    full_gradient: bool
    #: Whether the mean entropy bonus is taken off each reward, so that it does not pay the agent to dawdle.
    centre_entropy: bool
    #: The reward for reaching an observation that is a unit more surprising than the batch's mean.
    curiosity: float = 0.0
    #: How much of that mean is taken off.
    centring: float = 1.0
    #: The cost of a state's entropy beyond the batch's mean, in multiples of its bonus.
    impatience: float = 0.0


class Residuals(NamedTuple):
    residuals: th.Tensor  # in units of the reward scale
    log_pi: th.Tensor  # the live network's, of the actions taken
    shortfalls: th.Tensor | None  # with masks, how far the live V is below the value of the legal actions


class _Evaluation(NamedTuple):
    estimates: Estimates
    log_pi: th.Tensor  # of the actions taken, like q
    q: th.Tensor


class Paths:
    """The inconsistency of the path that starts at each step: a discounted sum of one-step errors along links.

    ``e_t = r_t + k T log pi_lagged(a_t|s_t) - (1 - k) T H + gamma V(s_{t+1}) - V(s_t) - T log pi(a_t|s_t)``

    H is the batch's mean entropy, plus ``impatience`` times the excess of that in ``s_t``.

    With ``full_gradient`` every V and pi is the live network's. Otherwise only the first step's ``V + T log pi`` is,
    and the rest is the lagged network's, so that luck further along the path cannot bias the gradient. That rest is a
    fixed target, which is worked out here once, and can serve several updates.
    """

    def __init__(self, policy: PCLPolicy, batch: Batch, objective: Objective) -> None:
        self._policy, self._batch, self._inputs = policy, batch, policy.batch_inputs(batch)
        self._levels = policy.distribution.level_of(batch.actions).unsqueeze(2)
        self._live: _Evaluation | None = None
        # The default target takes no gradient, and torch is quicker when it knows that.
        with nullcontext() if objective.full_gradient else th.inference_mode():
            self._targets = self._follow(objective)

    def _follow(self, objective: Objective) -> th.Tensor:
        policy, batch, inputs, levels, legal = self._policy, self._batch, self._inputs, self._levels, self._batch.legal
        count, distribution, trust = len(batch.rewards), policy.distribution, objective.trust
        temperature, scale = policy.calibration.temperature, policy.calibration.scale
        # Q keeps the unrestricted softmax, so that every logged action is fitted; the target keeps to supported ones.
        penalties = policy.penalties(inputs, legal)
        (log_probs, values, offsets), lagged_log_pi, q = self._evaluate(policy.lagged, inputs, legal, levels)
        if penalties is not None:
            log_probs, values = policy.restricted(log_probs, values, penalties)
            lagged_log_pi = distribution.log_prob_of_levels(log_probs.clamp(max=0), levels)
            log_probs = log_probs + penalties
        log_probs = log_probs[:count]
        if objective.full_gradient:
            live, _, q = self._live = self._evaluate(policy.live, inputs, legal, levels)
            _, values = policy.restricted(live.log_probs, live.values, penalties)
        entropies = distribution.entropy(log_probs)
        #: Means over the batch. The value is in units of the reward scale.
        self.entropy, self.value = entropies.mean().item(), values[:count].mean().item()
        #: For each step, 0 if it took the lagged policy's likeliest action, and below 0 otherwise.
        self.log_ratios = distribution.log_ratios(log_probs, lagged_log_pi)

        errors = batch.rewards.div(scale).sub_(q).add_(lagged_log_pi, alpha=trust * temperature)
        if offsets is not None:
            # The trust term must not credit an action for its rivals' absence, so it moves with the offset.
            errors.add_(offsets[:count], alpha=trust)
            values = values.sub(_for_steps(offsets, count), alpha=trust)
        next_values = values.index_select(0, batch.successors)
        if objective.curiosity and policy.encoder.has_statistics:
            next_values = next_values + self._bonuses(objective)
        errors.addcmul_(batch.alive, next_values, value=objective.gamma)
        if objective.centre_entropy:
            # Entropy goes with the mask, so its cost would fall on the actions that have many rivals.
            impatience = objective.impatience if legal is None else 0.0
            errors.sub_((1 - trust) * temperature * (1 - impatience) * self.entropy)
            errors.sub_(entropies, alpha=(1 - trust) * temperature * impatience)

        links = batch.linked * (objective.gamma * (1 if objective.trace_decay is None else objective.trace_decay))
        if objective.trace_decay is not None:
            # A path fades where the next action is one that the policy would no longer take.
            links[:-1].mul_(self.log_ratios[1:].exp().sqrt_())
        return path_sums(errors, links, objective.path_length) + q

    def _bonuses(self, objective: Objective) -> th.Tensor:
        """What each step earns for how unusual its next observation is."""
        surprise = self._policy.surprise(self._inputs)
        surprise = surprise.sub(surprise.mean(), alpha=objective.centring)
        bonuses = surprise.index_select(0, self._batch.successors).mul_(objective.curiosity)
        if objective.curiosity > 0:
            return bonuses
        # If a step cost more than it paid, ending the episode would be the best way out of a rare state.
        return bonuses.maximum(self._batch.rewards.clamp(min=0).mul_(-_MOST_COST / self._policy.calibration.scale))

    def residuals(self, first: int = 0, stride: int = 1) -> Residuals:
        """How far the live network now is from the targets of every ``stride``-th step."""
        policy, legal, count = self._policy, self._batch.legal, len(self._targets)
        steps = slice(first, count, stride)
        (_, values, offsets), log_pi, q = self._live or self._evaluate(
            policy.live, policy.rows(self._inputs, steps), None if legal is None else legal[steps], self._levels[steps]
        )
        # The offsets again, with a gradient for V's head alone: through the actions, it would squeeze their gaps.
        shortfalls = None if offsets is None else (values.detach() - (values - offsets))[:count]
        return Residuals(self._targets[steps] - q, log_pi, shortfalls)

    def _evaluate(self, network: PiVNetwork, rows: Any, legal: th.Tensor | None, levels: th.Tensor) -> _Evaluation:
        policy, count = self._policy, len(levels)
        log_probs, values, offsets = policy.estimates(network, rows, legal)
        log_pi = policy.distribution.log_prob_of_levels(log_probs, levels)
        if offsets is not None:
            values = values + _for_steps(offsets, count)
        q = (values[:count] if len(values) > count else values).add(log_pi, alpha=policy.calibration.temperature)
        return _Evaluation(Estimates(log_probs, values, offsets), log_pi, q)


def _for_steps(offsets: th.Tensor, count: int) -> th.Tensor:
    """Where a path ends, the mask may be unknown, and V alone stands for the state."""
    return F.pad(offsets[:count], (0, len(offsets) - count))
