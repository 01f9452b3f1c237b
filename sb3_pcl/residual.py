"""PCL's residual: how far a policy is from path consistency on a batch of steps."""

from contextlib import nullcontext
from typing import Any, NamedTuple

import torch as th
from torch.nn import functional as F

from sb3_pcl.consistency import path_sums
from sb3_pcl.policies import Estimates, PCLPolicy
from sb3_pcl.trajectories import Batch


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


class Residuals(NamedTuple):
    residuals: th.Tensor  # (N,) in units of the reward scale
    log_pi: th.Tensor  # (N,) the live network's, of the actions taken
    log_ratios: th.Tensor  # (N,) 0 for the lagged policy's likeliest action, and below 0 for others
    values: th.Tensor  # (N,) in units of the reward scale
    entropy: float  # the mean over the batch
    shortfalls: th.Tensor | None  # (N,) with masks, how far the live V is below the value of the legal actions


def path_residuals(policy: PCLPolicy, batch: Batch, objective: Objective) -> Residuals:
    """The inconsistency of the path that starts at each step: a discounted sum of one-step errors along links.

    ``e_t = r_t + k T log pi_lagged(a_t|s_t) - (1 - k) T H + gamma V(s_{t+1}) - V(s_t) - T log pi(a_t|s_t)``

    With ``full_gradient`` every V and pi is the live network's. Otherwise only the first step's ``V + T log pi`` is,
    and the rest is the lagged network's, so that luck further along the path cannot bias the gradient.
    """
    count, distribution, trust = len(batch.rewards), policy.distribution, objective.trust
    temperature, scale = policy.calibration.temperature, policy.calibration.scale
    inputs, legal = policy.batch_inputs(batch), batch.legal

    def evaluate(network: Any, rows: Any, masks: Any) -> tuple[Estimates, th.Tensor, th.Tensor]:
        """A network's estimates, and its log pi and Q of the actions taken."""
        log_probs, values, offsets = estimates = policy.estimates(network, rows, masks)
        log_pi = distribution.log_prob(log_probs, batch.actions)
        if offsets is not None:
            values = values + _for_steps(offsets, count)
            estimates = estimates._replace(values=values)
        return estimates, log_pi, (values[:count] if len(values) > count else values).add(log_pi, alpha=temperature)

    # The default target takes no gradient, and torch is quicker when it knows that.
    with nullcontext() if objective.full_gradient else th.inference_mode():
        # Q keeps the unrestricted softmax, so that every logged action is fitted; the target keeps to supported ones.
        penalties = policy.penalties(inputs, legal)
        (log_probs, values, offsets), lagged_log_pi, q = evaluate(policy.lagged, inputs, legal)
        if penalties is not None:
            log_probs, values = policy.restricted(log_probs, values, penalties)
            lagged_log_pi = distribution.log_prob(log_probs.clamp(max=0), batch.actions)
            log_probs = log_probs + penalties
        log_probs = log_probs[:count]
        entropy = distribution.mean_entropy(log_probs)
        if objective.full_gradient:
            live, log_pi, q = evaluate(policy.live, inputs, legal)
            _, values = policy.restricted(live.log_probs, live.values, penalties)

        errors = batch.rewards.div(scale).sub_(q).add_(lagged_log_pi, alpha=trust * temperature)
        future = values
        if offsets is not None:
            # The trust term must not credit an action for its rivals' absence, so it moves with the offset.
            errors.add_(offsets[:count], alpha=trust)
            future = future.sub(_for_steps(offsets, count), alpha=trust)
        if objective.curiosity and policy.encoder.has_statistics:
            surprise = policy.surprise(inputs)
            future = future.add(surprise - surprise.mean(), alpha=objective.curiosity)
        errors.addcmul_(batch.alive, future.index_select(0, batch.successors), value=objective.gamma)
        if objective.centre_entropy:
            errors.sub_((1 - trust) * temperature * entropy)

        log_ratios = distribution.log_ratios(log_probs, lagged_log_pi)
        links = batch.linked * (objective.gamma * (1 if objective.trace_decay is None else objective.trace_decay))
        if objective.trace_decay is not None:
            # A path fades where the next action is one that the policy would no longer take.
            links[:-1].mul_(log_ratios[1:].exp().sqrt_())
        residuals = path_sums(errors, links, objective.path_length)
    if not objective.full_gradient:
        live, log_pi, live_q = evaluate(policy.live, policy.first_rows(inputs, count), batch.step_masks)
        residuals = (residuals + q) - live_q
    # The offsets again, with a gradient for V's head alone: through the actions, it would squeeze their gaps.
    shortfalls = None if live.offsets is None else (live.values.detach() - (live.values - live.offsets))[:count]
    return Residuals(residuals, log_pi, log_ratios, values[:count], entropy, shortfalls)


def _for_steps(offsets: th.Tensor, count: int) -> th.Tensor:
    """Where a path ends, the mask may be unknown, and V alone stands for the state."""
    return F.pad(offsets[:count], (0, len(offsets) - count))
