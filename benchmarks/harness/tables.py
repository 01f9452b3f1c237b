"""The report's Markdown tables. A group is the runs of one algorithm on one task."""

import math
import re
from collections.abc import Iterable, Sequence

import numpy as np

from benchmarks.harness.algorithms import ALGORITHMS
from benchmarks.harness.records import Run, Setup
from benchmarks.harness.statistics import Cost, cost_to_solve, iqm_with_interval, median_to_reach, median_to_solve

Group = Sequence[Run]

_COSTS: tuple[Cost, Cost] = ("steps", "cpu_seconds")


def escape(text: str) -> str:
    """Keep text from being read as Markdown or HTML."""
    return re.sub(r"[\\`*\[\]<>|&$~#]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(text.split()))


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(map(escape, row))} |" for row in rows]
    return "\n".join([f"| {' | '.join(header)} |", "|" + "---|" * len(header), *lines]) if lines else ""


def _number(value: float) -> str:
    if math.isinf(value):
        return "∞"
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def _iqm(values: np.ndarray) -> str:
    if len(values) < 2:  # one run says nothing about the spread
        return "".join(map(_number, values)) or "-"
    return "{} ({} to {})".format(*map(_number, iqm_with_interval(values)))


def _source_of_settings(setup: Setup) -> str:
    preset = ALGORITHMS[setup.algorithm].preset
    source = (setup.origin or "RL Zoo") if setup.tuned else f"preset {preset}" if preset else "defaults"
    return f"{source}, changed" if setup.arguments else source


def time_to_solve_table(groups: Sequence[Group]) -> str:
    header = ["Algorithm", "Solved", "Median steps", "Median seconds", "IQM steps", "IQM seconds"]
    rows = (
        [
            runs[0].setup.label,
            f"{sum(run.solved is not None for run in runs)}/{len(runs)}",
            *(_number(median_to_solve(runs, cost)) for cost in _COSTS),
            *(_iqm(cost_to_solve(runs, cost)) for cost in _COSTS),
        ]
        for runs in groups
    )
    return _table(header, rows)


def runs_table(groups: Sequence[Group]) -> str:
    def row(runs: Group) -> list[str]:
        setup, seeds = runs[0].setup, [run.seed for run in runs]
        is_range = len(seeds) > 2 and seeds[-1] - seeds[0] == len(seeds) - 1
        return [
            setup.label,
            _source_of_settings(setup),
            f"{seeds[0]}-{seeds[-1]}" if is_range else ", ".join(map(str, seeds)),
            f"{setup.task.budget:,}" + (" or until solved" if setup.stop_when_solved else ""),
            _iqm(np.array([run.curve[-1].mean_return for run in runs if run.curve])),
            str(max(run.peak_memory_mb for run in runs) or "-"),
        ]

    return _table(["Algorithm", "Settings", "Seeds", "Steps", "IQM last return", "Peak MB"], map(row, groups))


def _costs(steps: float, seconds: float, otherwise: str = "never") -> str:
    return f"{_number(steps)} steps, {_number(seconds)} s" if math.isfinite(steps) else otherwise


def _medians(runs: Group) -> str:
    steps, seconds = (median_to_solve(runs, cost) for cost in _COSTS)
    return f"{runs[0].setup.label}: {_costs(steps, seconds, 'unsolved')}"


def _times(theirs: float, own: float) -> str:
    return f"{theirs / own:.2f}x" if 0 < own < math.inf and theirs < math.inf else "-"


def _ratio(peer: Group, ours: Group, cost: Cost) -> str:
    return _times(median_to_solve(peer, cost), median_to_solve(ours, cost))


def final_return_table(groups: Sequence[Group]) -> str:
    """For a task without a threshold: how soon ours, and the peer itself, first reach a peer's final return."""
    all_ours = [runs for runs in groups if ALGORITHMS[runs[0].setup.algorithm].is_ours]
    rows = []
    for peer in groups:
        ends = [run.curve[-1] for run in peer if run.curve]
        if peer in all_ours or not ends:
            continue
        steps, seconds, _, level = np.median(ends, axis=0)
        first = [median_to_reach(peer, level, cost) for cost in _COSTS]
        comparisons = []
        for ours in all_ours:
            own = [median_to_reach(ours, level, cost) for cost in _COSTS]
            ratios = _times(seconds, own[1]), _times(first[1], own[1])
            comparisons.append([f"{ours[0].setup.label}: {_costs(own[0], own[1])}", *ratios])
        about_peer = [peer[0].setup.label, _number(level), _costs(steps, seconds), _costs(first[0], first[1])]
        rows += [about_peer + comparison for comparison in comparisons or [["-"] * 3]]
    header = ["Peer", "Final return", "Its whole run", "Peer first there", "Ours first there"]
    return _table([*header, "Seconds ratio, whole run", "Seconds ratio, first there"], rows)


def race_table(groups_by_env: dict[str, list[Group]]) -> str:
    """Each form of PCL against the peer with the fewest median seconds, and against the one with the fewest steps."""
    rows = []
    for env, groups in groups_by_env.items():
        peers = [runs for runs in groups if not ALGORITHMS[runs[0].setup.algorithm].is_ours]
        solvers = [runs for runs in peers if math.isfinite(median_to_solve(runs, "steps"))]
        for ours in groups:
            setup = ours[0].setup
            if ALGORITHMS[setup.algorithm].class_name != "PCL" or setup.task.threshold is None or not peers:
                continue
            comparison = ["none solved it", "-", "-", "-", "-"]
            if solvers:
                fastest = min(solvers, key=lambda runs: median_to_solve(runs, "cpu_seconds"))
                thriftiest = min(solvers, key=lambda runs: median_to_solve(runs, "steps"))
                comparison = [_medians(fastest), *(_ratio(fastest, ours, cost) for cost in _COSTS)]
                comparison += [_medians(thriftiest), _ratio(thriftiest, ours, "steps")]
            rows.append([env, _medians(ours), *comparison])
    header = ["Task", "Ours", "Fastest peer", "Steps ratio", "Seconds ratio", "Peer with fewest steps", "Steps ratio"]
    return _table(header, rows)


def versions_table(runs: Iterable[Run]) -> str:
    """What the finished runs were made with. Where they disagree, say who used what."""
    users: dict[str, dict[str, set[str]]] = {}
    for run in runs:
        if run.status == "finished":
            for name, value in ({"processor": run.processor} | run.setup.versions).items():
                users.setdefault(name, {}).setdefault(value, set()).add(run.setup.label)

    def cell(values: dict[str, set[str]]) -> str:
        if len(values) == 1:
            return next(iter(values))
        return "; ".join(f"{value} ({', '.join(sorted(labels))})" for value, labels in values.items())

    return _table(["Component", "Version"], ([name, cell(values)] for name, values in users.items()))
