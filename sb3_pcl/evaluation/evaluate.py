"""``evaluate_offline``."""

from typing import Any

import numpy as np

from sb3_pcl import arguments
from sb3_pcl.episodes import Episodes
from sb3_pcl.episodes.fingerprints import fingerprints
from sb3_pcl.episodes.parts import counted
from sb3_pcl.evaluation.acting import Candidate
from sb3_pcl.evaluation.evidence import Measurement, gather
from sb3_pcl.evaluation.report import Finding, Interval, OfflineReport
from sb3_pcl.evaluation.steps import Timeline, default_horizon, has_horizon
from sb3_pcl.evaluation.verdict import Exposure, judge


def evaluate_offline(
    policy: Any,
    episodes: Episodes,
    gamma: float | None = None,
    deterministic: bool = True,
    seed: int = 0,
    *,
    horizon: int | None = None,
    held_out: bool = False,
) -> OfflineReport:
    """Judge from logs alone whether a policy is better than the logger that wrote them.

    :param policy: A model of this library, or anything with SB3's ``predict``.
    :param gamma: The discount. By default the policy's own, or 0.99 if it has none.
    :param deterministic: Passed to ``predict``.
    :param seed: Seeds the refits and the policy's sampling. The global generators are left as they were.
    :param horizon: How many steps count. By default the logs' time limit, or as far as the discount reaches.
    :param held_out: Your word that the policy has not learned from these episodes, which spares it an allowance for
        luck. A model that knows its training episodes needs none, and overrules it.
    """
    arguments.check_subclass("episodes", type(episodes), Episodes)
    gamma = arguments.number_in("gamma", getattr(policy, "gamma", 0.99) if gamma is None else gamma, "[0, 1]")
    rng = np.random.default_rng(arguments.whole_number("seed", seed, 0))
    candidate = Candidate(policy, episodes, deterministic)
    horizon, horizon_notes = _horizon(episodes, gamma, horizon)
    exposure, exposure_notes = _exposure(policy, episodes, held_out)
    with candidate.seeded(int(rng.integers(2**32))):
        steps = candidate.steps(Timeline(episodes.lengths, episodes.terminated, gamma, horizon))
        evidence = gather(steps, candidate.act, candidate.logger_probabilities(), candidate.own_probabilities(), rng)
    judgement = judge(evidence, exposure, len(episodes), len(steps.discounts) == 1, steps.bounds)
    return OfflineReport(
        **judgement._asdict(),
        logged=evidence.logged.value,
        logged_interval=_interval(evidence.logged),
        coverage=min(evidence.coverage, evidence.support),
        gamma=gamma,
        horizon=horizon,
        episodes=len(episodes),
        steps=episodes.n_steps,
        findings=tuple(
            Finding(name, each.value, _interval(each), each.usable) for name, each in evidence.measurements.items()
        ),
        notes=(*horizon_notes, *exposure_notes),
    )


def _interval(measurement: Measurement) -> Interval:
    return float(measurement.value - measurement.margin), float(measurement.value + measurement.margin)


def _horizon(episodes: Episodes, gamma: float, given: int | None) -> tuple[int, list[str]]:
    lengths, terminated = episodes.lengths, episodes.terminated
    if given is None:
        horizon = default_horizon(lengths, terminated, gamma)
        if episodes.time_limit is not None or has_horizon(lengths, terminated):
            return min(horizon, episodes.time_limit or horizon), []
        return horizon, ["The logs show no time limit. If there is one, read them with it, or pass horizon."]
    horizon, longest = arguments.whole_number("horizon", given, 1), lengths.max()
    if horizon > longest and not terminated[lengths == longest].all():
        raise ValueError(f"horizon is {horizon}, but the logs are cut off at {longest} steps and say nothing of later.")
    return horizon, []


def _exposure(policy: Any, episodes: Episodes, held_out: bool) -> tuple[Exposure, list[str]]:
    learned = getattr(policy, "logged_episodes", None)
    if learned is None or not len(learned):
        return ("held out" if held_out else "unknown"), []
    shared = int(np.isin(fingerprints(episodes), learned).sum())
    if not shared:
        # Other labels give the same episodes other fingerprints.
        comparable = getattr(policy, "labels", episodes.labels).action_labels in ((), episodes.labels.action_labels)
        return ("held out" if held_out or comparable else "unknown"), []
    # Short episodes of a small task recur by chance, so the user may know better.
    if held_out and len(np.unique(learned)) < len(learned):
        return "held out", []
    return "trained on", [
        f"The policy learned from {counted(shared, 'episode')} identical to these, so luck has been allowed for."
    ]
