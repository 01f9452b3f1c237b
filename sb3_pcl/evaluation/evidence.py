"""Runs every estimator that suits the logs, and measures how far each can be trusted."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from sb3_pcl.evaluation import importance
from sb3_pcl.evaluation.fitted_q import KernelFit, KernelQ, Table, TableQ
from sb3_pcl.evaluation.importance import Estimate, Weights
from sb3_pcl.evaluation.propensities import importance_ratios
from sb3_pcl.evaluation.regression import MOST_STEPS, WIDEST, Geometry, at_most
from sb3_pcl.evaluation.simulation import FAR_BY_CHANCE, Act, Rollouts, Simulator
from sb3_pcl.evaluation.steps import Steps
from sb3_pcl.evaluation.uncertainty import (
    balanced_halves,
    margin_of_effects,
    margin_of_refits,
    unseen_outcome,
    winners_curse,
)

FITTED_Q, SIMULATION = "fitted Q evaluation", "simulation"
PER_DECISION, DOUBLY_ROBUST = "importance sampling", "doubly robust"
LEAST_EFFECTIVE_EPISODES = 20

_TABLE_REFITS = 24
_KERNEL_REACHES = np.geomspace(1.0, 2.5, 8)
_SIMULATED_STEPS = 12_000
# Refits share some of their bias. These shares of the change from the logger, and of a return, allow for it.
_BIAS_OF_CHANGE, _BIAS_OF_RETURN = 0.15, 0.01


class Measurement(NamedTuple):
    """A value, with 95% margins for itself and for its difference from the logger's."""

    value: float
    margin: float
    difference_margin: float
    usable: bool = True


@dataclass(frozen=True)
class Evidence:
    """All that the verdict rests on.

    :param direct: The name of the best estimator that needs no importance weights, if there is one to trust.
    :param coverage: The share of the policy's own steps that are like logged ones.
    :param support: The share of the policy's actions in logged states that the logger takes too.
    :param effective: How many episodes the importance weights are worth.
    :param luck: How much the estimates may flatter a policy that was fitted to these logs.
    :param memorable: Whether states do not recur, so that a policy can recognise a single logged step.
    :param hidden_state: Whether the policy has memory, and the observations may leave out something worth remembering.
    """

    logged: Measurement
    measurements: dict[str, Measurement]
    direct: str | None = None
    coverage: float = 0.0
    support: float = 0.0
    effective: float = 0.0
    luck: float = 0.0
    memorable: bool = False
    hidden_state: bool = False


def gather(
    steps: Steps, act: Act, logger: np.ndarray | None, policy: np.ndarray | None, rng: np.random.Generator
) -> Evidence:
    """``logger`` and ``policy`` are their probabilities of the logged actions, if known."""
    study = _Study(steps, rng)
    logged = study.measure_weighted(study.logged, study.unweighted, spread=0.0)
    if len(steps.lengths) < 2:
        return Evidence(logged, {})
    space = Table.of(steps) or Geometry(steps, rng)
    ratios = importance_ratios(steps, space, logger, policy, rng)
    sharp, blurred = (importance.importance_weights(each, steps) for each in (ratios.sharp, ratios.blurred))
    weights_hold = sharp.effective >= LEAST_EFFECTIVE_EPISODES and 2 / 3 < sharp.mass < 3 / 2
    times = steps.span if weights_hold else 0
    evidence = Evidence(logged, {}, coverage=ratios.support, support=ratios.support, effective=sharp.effective)
    refits = _TABLE_REFITS if isinstance(space, Table) else len(_KERNEL_REACHES)
    halves = balanced_halves(len(steps.lengths), refits, rng)
    fits: Sequence[TableQ | KernelQ]
    if isinstance(space, Table):
        evidence, fits = study.on_table(evidence, space, halves, times)
    else:
        evidence, fits = study.on_kernels(evidence, space, halves, times, act)
    if evidence.hidden_state and logger is None:  # the logger may have remembered too, which its clone cannot
        weights_hold = False

    def weighted(estimator: Callable[[Weights], Estimate]) -> Measurement:
        estimate = estimator(sharp)
        blur = abs(estimator(blurred).value - estimate.value)
        return study.measure_weighted(estimate, sharp, study.spread, blur)._replace(usable=weights_hold)

    found = {PER_DECISION: weighted(lambda weights: importance.per_decision(steps.rewards, weights, steps))}
    if weights_hold and evidence.measurements[FITTED_Q].usable:
        start_values, errors = _cross_fitted(steps, fits, halves)
        found[DOUBLY_ROBUST] = weighted(lambda weights: importance.doubly_robust(start_values, errors, weights, steps))
    return replace(evidence, measurements=evidence.measurements | found)


def _cross_fitted(steps: Steps, fits: Sequence[TableQ | KernelQ], halves: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """V of the first states and the one-step errors, each averaged over the fits that did not see its episode."""
    start_values, errors = np.zeros(len(steps.starts)), np.zeros(len(steps.rows))
    for q, half in zip(fits, halves, strict=True):
        starts, unseen = steps.starts[~half], steps.counted[~half[steps.episode[steps.counted]]]
        start_values[~half] += q(starts, steps.chosen(starts))
        errors[unseen] -= q(steps.rows[unseen], unseen, steps.times[unseen])
        if len(going := unseen[steps.continues[unseen]]):
            reached = steps.rows[going] + 1
            errors[going] += steps.gamma * q(reached, steps.chosen(reached), steps.times[going] + 1)
    return start_values * 2 / len(fits), steps.rewards + errors * 2 / len(fits)


class _Study:
    """Sets estimates beside the logger's value."""

    def __init__(self, steps: Steps, rng: np.random.Generator) -> None:
        self.steps, self.rng = steps, rng
        self.unweighted = importance.importance_weights(np.ones(len(steps.rows)), steps)
        self.logged = importance.per_decision(steps.rewards, self.unweighted, steps)
        self.spread = float(np.ptp(self.logged.effects)) * len(steps.lengths)

    def measure_weighted(self, estimate: Estimate, weights: Weights, spread: float, bias: float = 0.0) -> Measurement:
        both = estimate.effects, estimate.effects - self.logged.effects
        margin, difference_margin = (margin_of_effects(effects, weights.effective, spread) + bias for effects in both)
        return Measurement(estimate.value, margin, difference_margin)

    def measure_refits(self, values: np.ndarray, halves: np.ndarray, noise: float = 0, bias: float = 0) -> Measurement:
        logged = np.array([2 * self.logged.effects[half].sum() for half in halves])
        margin, difference_margin = (
            math.hypot(margin_of_refits(each, noise), bias) for each in (values, values - logged)
        )
        return Measurement(float(values.mean()), margin, difference_margin)

    def _start_value(self, q: TableQ | KernelQ, episodes: np.ndarray) -> float:
        starts = self.steps.starts[episodes]
        return float(q(starts, self.steps.chosen(starts)).mean())

    def on_table(
        self, evidence: Evidence, table: Table, halves: np.ndarray, times: int
    ) -> tuple[Evidence, list[TableQ]]:
        steps = self.steps
        fits = [TableQ(table, np.flatnonzero(half[steps.episode]), times) for half in halves]
        values = np.array([self._start_value(q, half) for q, half in zip(fits, halves, strict=True)])
        whole = TableQ(table, np.arange(len(steps.rows)), 0)
        value = self._start_value(whole, np.arange(len(steps.starts)))
        visits, coverage, effective = whole.visits()
        # Thin cells bias a half twice as much as the whole, and a few episodes may miss a rare outcome.
        bias = math.hypot(values.mean() - value, unseen_outcome(self.spread, effective))
        measurements = {FITTED_Q: self.measure_refits(values, halves, bias=bias)._replace(value=value)}
        luck = self._luck(fits, table.examples, visits)
        found = replace(evidence, measurements=measurements, direct=FITTED_Q, coverage=coverage, support=1, luck=luck)
        return found, fits

    def on_kernels(
        self, evidence: Evidence, geometry: Geometry, halves: np.ndarray, times: int, act: Act
    ) -> tuple[Evidence, list[KernelQ]]:
        steps, rng = self.steps, self.rng
        simulates = len(steps.discounts) > 1 and steps.states.shape[1] <= WIDEST
        fits, values, runs = [], np.zeros(len(halves)), []
        reaches = _KERNEL_REACHES / (1 if simulates else 2)  # dynamics tend to be smoother than rewards
        for number, (half, reach) in enumerate(zip(halves, reaches, strict=True)):
            fit = KernelFit(geometry, np.flatnonzero(half[steps.episode]), reach, rng)
            fits.append(KernelQ(fit, times))
            # First states from the other half: a policy that has memorised their luck gains nothing by it.
            values[number] = self._start_value(fits[-1], at_most(10_000, np.flatnonzero(~half), rng))
            if simulates:
                unseen = np.flatnonzero(~half[steps.episode])
                simulator = Simulator(fit, unseen, rng)
                if steps.recurrent and not number:  # the first fit is the sharpest
                    simulates = simulator.sees_whole_state(at_most(MOST_STEPS, unseen, rng))
                if simulates:
                    runs.append(self._simulate(simulator, act, ~half))
        fitted_q, (low, high) = self.measure_refits(values, halves), steps.bounds
        slack = 0.05 * (high - low) + 1e-6 * abs(high)
        settled = low - slack <= values.min() and values.max() <= high + slack and np.ptp(values) <= 6 * slack
        settled = bool(settled) and not steps.recurrent
        measurements = {FITTED_Q: fitted_q._replace(usable=settled)}
        hidden_state = steps.recurrent and not simulates
        evidence = replace(evidence, measurements=measurements, memorable=True, hidden_state=hidden_state)
        if settled and times:
            sample = at_most(500, steps.counted, rng)
            visits = steps.discounts[steps.times[sample]] * len(steps.counted) / len(sample) / len(steps.starts)
            evidence = replace(evidence, luck=self._luck(fits, steps.rows[sample], visits))
        if simulates:
            own, cloned = zip(*runs, strict=True)
            coverage = min(1, 1 + FAR_BY_CHANCE - sum(run.uncovered for run in own) / sum(run.steps for run in own))
            measurements = measurements | {SIMULATION: self._measure_simulation(own, cloned, halves)}
            luck = max(evidence.luck, float(np.mean([run.unexplained for run in own])))
            evidence = replace(
                evidence, measurements=measurements, direct=SIMULATION, coverage=float(coverage), luck=luck
            )
        return evidence, fits

    def _simulate(self, simulator: Simulator, act: Act, episodes: np.ndarray) -> tuple[Rollouts, Rollouts]:
        """The policy, and a clone of the logger from the same first states."""
        discounts = self.steps.discounts[self.steps.discounts > 1e-3]
        starts = self.rng.choice(self.steps.starts[episodes], int(np.clip(_SIMULATED_STEPS / len(discounts), 32, 1024)))
        return simulator.run(act, starts, discounts), simulator.run(simulator.act_as_logged, starts[::2], discounts)

    def _measure_simulation(
        self, own: Sequence[Rollouts], cloned: Sequence[Rollouts], halves: np.ndarray
    ) -> Measurement:
        returns, clone_returns = (np.array([run.returns for run in runs]) for runs in (own, cloned))
        # The logger's true value is known, so what the simulator gets wrong about it counts against the policy's too.
        mistake = max(0, (clone_returns.mean() - self.logged.value) ** 2 - clone_returns.var() / clone_returns.size)
        change = returns.mean() - self.logged.value
        bias = math.hypot(2 * mistake**0.5, _BIAS_OF_CHANGE * change, _BIAS_OF_RETURN * np.abs(returns).mean())
        return self.measure_refits(returns.mean(1), ~halves, returns.var(1, ddof=1).mean() / returns.shape[1], bias)

    def _luck(self, fits: Sequence[TableQ | KernelQ], rows: np.ndarray, visits: np.ndarray) -> float:
        steps = self.steps
        sample = at_most(2000, np.arange(len(steps.rows)), self.rng)
        kinds = np.unique(steps.actions[sample], axis=0, return_index=True)[1]
        options = sample[at_most(8 if steps.continuous else 32, kinds, self.rng)]
        values = [q(np.repeat(rows, len(options)), np.tile(options, len(rows))).reshape(len(rows), -1) for q in fits]
        return winners_curse(np.array(values), np.array([q(rows, steps.chosen(rows)) for q in fits]), visits)
