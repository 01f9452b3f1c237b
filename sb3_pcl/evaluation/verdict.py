"""From the estimators' evidence to one estimate, one interval and a verdict."""

import math
from typing import Literal, NamedTuple

import numpy as np

from sb3_pcl.episodes.parts import counted
from sb3_pcl.evaluation.evidence import (
    DOUBLY_ROBUST,
    FITTED_Q,
    LEAST_EFFECTIVE_EPISODES,
    PER_DECISION,
    Evidence,
    Measurement,
)
from sb3_pcl.evaluation.report import Interval, Verdict

Exposure = Literal["held out", "unknown", "trained on"]
"""Whether the policy has learned from the episodes that it is judged on."""

_LEAST_EPISODES = 10
_LEAST_COVERAGE, _LEAST_SUPPORT = 0.8, 0.5


class Judgement(NamedTuple):
    verdict: Verdict
    reasons: tuple[str, ...]
    estimate: float
    interval: Interval
    difference_interval: Interval


def judge(evidence: Evidence, exposure: Exposure, episodes: int, one_step: bool, bounds: Interval) -> Judgement:
    """:param bounds: The least and greatest value that the logged rewards allow."""
    logged = evidence.logged
    usable = {name: each for name, each in evidence.measurements.items() if each.usable}
    lead = _lead(usable, evidence.direct)
    if obstacles := _obstacles(evidence, lead, episodes, one_step):
        guess = logged.value if lead is None else usable[lead].value
        if exposure != "held out":  # there is too little to measure luck by
            guess = min(guess, logged.value)
        difference = bounds[0] - logged.value - logged.margin, bounds[1] - logged.value + logged.margin
        return Judgement("cannot tell", obstacles, float(np.clip(guess, *bounds)), bounds, difference)

    assert lead is not None
    estimate, ranges = usable[lead].value, _ranges(usable[lead], logged.value)
    tolerance = 1e-6 * max(map(abs, bounds))
    doubts = []

    def widen(below: float | np.ndarray, above: float | np.ndarray, doubt: str) -> None:
        """Move the ends of both intervals outward. If that costs the verdict, ``doubt`` is why."""
        before = _verdict(ranges[1], tolerance)
        ranges[:, 0] -= np.maximum(below, 0)
        ranges[:, 1] += np.maximum(above, 0)
        if _verdict(ranges[1], tolerance) != before:
            doubts.append(doubt)

    for name, other in usable.items():
        if abs(gap := other.value - estimate) > other.margin + usable[lead].margin + tolerance:
            reach = np.array([other.value, other.value - logged.value])
            widen(
                (ranges[:, 0] - reach) * (gap < 0),
                (reach - ranges[:, 1]) * (gap > 0),
                f"The estimators disagree: {lead} says {estimate:.4g} and {name} {other.value:.4g}. Check that the "
                "observations hold all that the logger saw, or log some episodes of this policy.",
            )
    if exposure != "held out":
        estimate, floor = _without_flattery(evidence, usable, lead, exposure)
        widen(ranges[:, 0] - floor, 0, _flattery(exposure))
    unknown = min(1.0, (1 - evidence.coverage) * (1 if one_step else 2))  # one strange step may change the later ones
    widen(unknown * (estimate - bounds[0]), unknown * (bounds[1] - estimate), _poor_coverage(evidence.coverage))

    verdict = _verdict(ranges[1], tolerance)
    if verdict == "cannot tell" and not doubts:
        doubts.append(_too_close(usable[lead], logged.value, bounds))
    low, high = np.clip(ranges[0], *bounds) + np.array([-tolerance, tolerance])
    difference = float(ranges[1, 0] - tolerance), float(ranges[1, 1] + tolerance)
    return Judgement(verdict, tuple(doubts), float(np.clip(estimate, *bounds)), (float(low), float(high)), difference)


def _lead(usable: dict[str, Measurement], direct: str | None) -> str | None:
    """Importance weights assume least, so they lead unless they are much the vaguer."""
    weighted = next((name for name in (DOUBLY_ROBUST, PER_DECISION) if name in usable), None)
    if direct is None or weighted is None:
        return weighted or direct
    return weighted if usable[weighted].margin <= 2 * usable[direct].margin else direct


def _without_flattery(
    evidence: Evidence, usable: dict[str, Measurement], lead: str, exposure: Exposure
) -> tuple[float, np.ndarray]:
    """The estimate and the lower ends of both intervals, allowing that the policy may have learned these logs."""
    estimate, logged = usable[lead].value, evidence.logged
    floor = _ranges(usable[lead], logged.value)[:, 0]
    # Importance weights and borrowed steps reward a policy that remembers which steps paid. A smooth fit does not.
    if evidence.memorable and FITTED_Q in usable:
        floor = np.minimum(floor, _ranges(usable[FITTED_Q], logged.value)[:, 0])
    if evidence.memorable and lead != evidence.direct:
        no_gain = Measurement(logged.value, logged.margin, logged.margin)
        check = usable.get(evidence.direct or FITTED_Q, no_gain)
        floor = np.minimum(floor, _ranges(check, logged.value)[:, 0])
        confirmed = exposure == "unknown" and floor[1] > evidence.luck
        estimate = min(estimate, (estimate + check.value) / 2 if confirmed else check.value)
    if (gain := estimate - logged.value) > 0:
        estimate -= min(gain, evidence.luck**2 / gain)  # the further beyond luck a gain is, the less is owed to it
    return estimate, floor - evidence.luck


def _ranges(measurement: Measurement, logged: float) -> np.ndarray:
    """Two intervals, ``(2, 2)``: for the value, and for its difference from the logger's."""
    centres = np.array([[measurement.value], [measurement.value - logged]])
    return centres + np.outer([measurement.margin, measurement.difference_margin], [-1, 1])


def _verdict(difference: np.ndarray, tolerance: float) -> Verdict:
    return "better" if difference[0] > tolerance else "worse" if difference[1] < -tolerance else "cannot tell"


def _obstacles(evidence: Evidence, lead: str | None, episodes: int, one_step: bool) -> tuple[str, ...]:
    """What rules out any verdict."""
    found = []
    if episodes < _LEAST_EPISODES:
        found.append(
            f"There are too few episodes: {episodes}. Log at least {_LEAST_EPISODES}, and more for a small difference."
        )
    if not evidence.measurements:
        return tuple(found)
    if evidence.coverage < _LEAST_COVERAGE or evidence.support < _LEAST_SUPPORT:
        found.append(_poor_coverage(min(evidence.coverage, evidence.support)))
    elif one_step and not evidence.measurements[PER_DECISION].usable and not found:
        found.append(_weak_weights(evidence.effective))
    elif lead is None and evidence.hidden_state and not found:
        found.append(
            "The policy has memory, and the logs do not show that an observation is the whole state, so it cannot be "
            "simulated. Log action probabilities and many episodes like this policy's, or add what it must remember "
            "to the observations."
        )
    elif lead is None and not found:
        found.append(
            "The observations are too large to simulate, and too few episodes follow the policy for importance "
            "sampling. Log some episodes of this policy, or a few dozen features in place of the observations."
        )
    return tuple(found)


def _weak_weights(effective: float) -> str:
    if effective < LEAST_EFFECTIVE_EPISODES:
        return (
            f"The logger seldom acted like the policy: those steps are worth {counted(int(effective), 'episode')}. "
            f"Log more, until there are {LEAST_EFFECTIVE_EPISODES}."
        )
    return "The importance weights do not average 1. Check the logged probabilities, or log more varied actions."


def _poor_coverage(coverage: float) -> str:
    return (
        f"Coverage falls short: {1 - coverage:.0%} of the time the policy takes actions, or reaches states, that "
        "the logs hardly show. Log a share of episodes with this policy or with random actions."
    )


def _flattery(exposure: Exposure) -> str:
    if exposure == "trained on":
        return "The gain may be luck that the policy learned from these episodes. Judge it on others: see split()."
    return "The gain may be luck, if the policy learned from these episodes. If it did not, pass held_out=True."


def _too_close(lead: Measurement, logged: float, bounds: Interval) -> str:
    if lead.margin > (bounds[1] - bounds[0]) / 4 > 0:
        return (
            f"The fit has not settled: it moves by {lead.margin:.3g} either way with the episodes it is given. "
            "Log more episodes, best of a policy like this one."
        )
    gap = abs(lead.value - logged)
    if gap * 10 <= lead.difference_margin or not gap:
        return (
            f"The two are alike to within the margin of error, {lead.difference_margin:.3g}. More episodes narrow it."
        )
    factor = math.ceil(2 * (lead.difference_margin / gap) ** 2)
    return (
        f"The difference is within the margin of error, {lead.difference_margin:.3g}. If it is real, about {factor} "
        "times as many episodes may show it."
    )
