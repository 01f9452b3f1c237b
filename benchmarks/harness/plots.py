"""One figure for each environment: return against steps and against seconds, and the share of runs solved."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, LogLocator, NullFormatter, PercentFormatter

from benchmarks.harness.algorithms import ALGORITHMS
from benchmarks.harness.records import Run
from benchmarks.harness.statistics import Cost, aligned_returns, cost_to_solve, iqm_with_interval

Style = dict[str, Any]


def assign_styles(groups: Sequence[Sequence[Run]]) -> dict[str, Style]:
    """A line style for each algorithm's label, the same in every figure."""
    is_ours = {runs[0].setup.label: ALGORITHMS[runs[0].setup.algorithm].is_ours for runs in groups}
    return {
        label: {"color": f"C{index % 10}", "linestyle": ("-", "--", ":")[index // 10 % 3], "linewidth": 1.4 + ours}
        for index, (label, ours) in enumerate(is_ours.items())
    }


def _draw_returns(axes: Axes, runs: Sequence[Run], cost: Cost, style: Style) -> None:
    positions, returns = aligned_returns([run for run in runs if run.curve], cost)
    middle, low, high = iqm_with_interval(returns)
    axes.plot(positions, middle, label=runs[0].setup.label, marker="o", markevery=[-1], markersize=4, **style)
    axes.fill_between(positions, low, high, color=style["color"], alpha=0.15, linewidth=0)


def _draw_share_solved(axes: Axes, runs: Sequence[Run], style: Style) -> None:
    seconds = cost_to_solve(runs, "cpu_seconds")
    ends = [run.curve[index].cpu_seconds for run in runs if run.curve for index in (0, -1)]
    positions = np.sort([min(ends), *seconds[np.isfinite(seconds)], max(ends)])
    axes.step(positions, [np.mean(seconds <= position) for position in positions], where="post", **style)


def plot_task(groups: Sequence[Sequence[Run]], styles: dict[str, Style], path: Path) -> None:
    """:param groups: Each algorithm's runs on one task, with at least one finished run in each."""
    task = groups[0][0].setup.task
    with mpl.rc_context({"text.parse_math": False}):  # names come from users, and may hold dollar signs
        figure = Figure(figsize=(12, 4), layout="constrained")
        panels = figure.subplots(1, 2 if task.threshold is None else 3)
        for runs in groups:
            style = styles[runs[0].setup.label]
            _draw_returns(panels[0], runs, "steps", style)
            _draw_returns(panels[1], runs, "cpu_seconds", style)
            if task.threshold is not None:
                _draw_share_solved(panels[2], runs, style)
        for axes in panels:
            axes.set(xscale="log", xlabel="CPU seconds", ylabel="Return (IQM, 95% interval)")
            axes.xaxis.set(major_formatter="{x:g}", minor_formatter=NullFormatter())
            axes.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
            axes.grid(alpha=0.25)
        panels[0].set_xlabel("Environment steps")
        panels[0].xaxis.set_major_formatter(EngFormatter(sep=""))
        if task.threshold is not None:
            for axes in panels[:2]:
                axes.axhline(task.threshold, color="grey", linestyle="--", linewidth=1)
            panels[2].set(ylabel="Runs solved", ylim=(-0.03, 1.03))
            panels[2].yaxis.set_major_formatter(PercentFormatter(1))
        figure.suptitle(task.env)
        figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=6, frameon=False)
        path.parent.mkdir(parents=True, exist_ok=True)
        figure.savefig(path, dpi=100)
