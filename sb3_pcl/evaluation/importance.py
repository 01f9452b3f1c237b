"""Weighted per-decision importance sampling and the doubly robust estimator, as pure functions."""

from typing import NamedTuple

import numpy as np

from sb3_pcl.evaluation.steps import Timeline

_LARGEST_LOG_WEIGHT = 100.0


class Weights(NamedTuple):
    """Products of importance ratios along each episode.

    :param steps: ``(N,)``: the product up to and including each step.
    :param totals: ``(span,)``: their sum at each time. An episode that has terminated keeps its last weight.
    :param effective: How many equally weighted episodes they are worth, at the worst time that matters.
    :param mass: The mean weight at that time when it is furthest from 1, which it should be.
    """

    steps: np.ndarray
    totals: np.ndarray
    effective: float
    mass: float


class Estimate(NamedTuple):
    """A value, and each episode's first-order effect on it: the standard error is the norm of ``effects``."""

    value: float
    effects: np.ndarray


def importance_weights(ratios: np.ndarray, timeline: Timeline) -> Weights:
    """Weights from each step's ratio pi(a|s) / logger(a|s), ``(N,)``.

    An episode that is cut off early hands its weight to those that go on, as in the Kaplan-Meier estimator.
    """
    if ratios.shape != timeline.times.shape:
        raise ValueError(f"ratios must have shape {timeline.times.shape}, one for each step, not {ratios.shape}.")

    def running_sum(values: np.ndarray) -> np.ndarray:
        sums = values.cumsum()
        return sums - (sums - values)[timeline.first_steps][timeline.episode]

    running = np.bincount(timeline.times)
    cut_off = np.bincount(timeline.lengths[~timeline.terminated], minlength=len(running))[: len(running)]
    logs = running_sum(np.log(np.where(ratios > 0, ratios, 1.0)) + np.log1p(cut_off / running)[timeline.times])
    weights = np.exp(np.minimum(logs, _LARGEST_LOG_WEIGHT)) * (running_sum((ratios == 0).astype(np.int64)) == 0)

    def at_each_time(values: np.ndarray) -> np.ndarray:
        last = ~timeline.continues
        ended = np.bincount(timeline.times[last] + 1, values[last], len(running) + 1)[:-1].cumsum()
        return (np.bincount(timeline.times, values) + ended)[: timeline.span]

    totals, squares = at_each_time(weights), at_each_time(weights**2)
    reach = timeline.discounts[: timeline.span].cumsum()
    matter = slice(int(reach.searchsorted(0.95 * reach[-1])) + 1)
    means = totals[matter] / len(timeline.lengths)
    effective = _divided(totals**2, squares)[matter].min()
    return Weights(weights, totals, float(effective), float(means[np.abs(means - 1).argmax()]))


def per_decision(rewards: np.ndarray, weights: Weights, timeline: Timeline) -> Estimate:
    """``sum_t gamma^t sum_i w_it r_it / sum_i w_it``. With ratios of 1 it is the logger's mean return."""
    kept = timeline.counted
    times, episodes = timeline.times[kept], len(timeline.lengths)
    shares = _divided(weights.steps[kept], weights.totals[times])
    means = np.bincount(times, shares * rewards[kept])
    discounts = timeline.discounts[: timeline.span]
    effects = np.bincount(timeline.episode[kept], discounts[times] * shares * (rewards[kept] - means[times]), episodes)
    # After its termination an episode earns 0 at its last weight.
    missed = np.append(_divided(discounts * means, weights.totals)[::-1].cumsum()[::-1], 0.0)
    last_weights = weights.steps[timeline.first_steps + timeline.lengths - 1] * timeline.terminated
    return Estimate(float(discounts @ means), effects - last_weights * missed[np.minimum(timeline.lengths, len(means))])


def doubly_robust(start_values: np.ndarray, errors: np.ndarray, weights: Weights, timeline: Timeline) -> Estimate:
    """A fitted value, corrected by the importance-weighted sum of its own errors. Either part may be wrong.

    :param start_values: ``(E,)``: the fitted V of each first state.
    :param errors: ``(N,)``: ``r + gamma V(s') - Q(s, a)`` at each step.
    """
    correction, mean = per_decision(errors, weights, timeline), start_values.mean()
    return Estimate(float(mean + correction.value), correction.effects + (start_values - mean) / len(start_values))


def _divided(numerators: np.ndarray, denominators: np.ndarray) -> np.ndarray:
    return np.divide(numerators, denominators, out=np.zeros(len(numerators)), where=denominators > 0)
