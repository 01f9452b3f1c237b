"""Turn stored runs into a Markdown page with plots."""

from pathlib import Path
from urllib.parse import quote

from benchmarks.harness.algorithms import ALGORITHMS
from benchmarks.harness.plots import assign_styles, plot_task
from benchmarks.harness.records import Run
from benchmarks.harness.store import Store, file_name
from benchmarks.harness.tables import (
    Group,
    escape,
    final_return_table,
    race_table,
    runs_table,
    time_to_solve_table,
    versions_table,
)
from benchmarks.harness.tasks import TASKS
from sb3_pcl.storage import atomic_write

BEGIN, END = "<!-- benchmark results: generated -->", "<!-- end of benchmark results -->"

_LEGEND = (
    "A run solves its task at the first of three evaluations in a row at the threshold. Seconds are CPU seconds on "
    "one thread, with construction and without evaluation. A run that crashed or did not solve the task within its "
    "steps counts as ∞. IQM is the interquartile mean over seeds, with a 95% bootstrap interval. "
    "In the plots, a run that has ended keeps its last return."
)
_FINAL_RETURN_LEGEND = (
    'Medians over seeds. "First there" is the first evaluation at or above the final return of the peer. '
    "A ratio is the peer's seconds over those that ours took to get there."
)


def _report_order(runs: list[Run]) -> tuple[int, str, int, str]:
    setup = runs[0].setup
    env = setup.task.env
    return [*TASKS, env].index(env), env, list(ALGORITHMS).index(setup.algorithm), setup.arguments


def _rules(groups: list[Group]) -> str:
    """State how the task was evaluated, which must be the same for every algorithm."""
    tasks = [runs[0].setup.task for runs in groups]
    rules = {
        ("No threshold" if task.threshold is None else f"Threshold {task.threshold:.10g}")
        + f"; {task.eval_episodes} deterministic episodes every {task.eval_every:,} steps."
        for task in tasks
    }
    if len(rules) > 1:
        raise ValueError(f"The runs on {tasks[0].env} were evaluated in different ways: {' '.join(sorted(rules))}")
    return rules.pop()


def _problems(groups: list[Group]) -> str:
    lines = []
    for run in (run for runs in groups for run in runs):
        if run.status == "unsupported":
            lines.append(f"- Not run: {escape(run.reason)}.")
        elif run.status == "crashed":
            lines.append(f"- {escape(run.setup.label)} crashed on seed {run.seed}: {escape(run.reason)}")
    return "\n".join(dict.fromkeys(lines))


def _splice(page: Path, report: str) -> str:
    """Put the report between the page's markers, or at its end, and keep the rest of the page."""
    text = page.read_text(encoding="utf-8") if page.exists() else "# Benchmark results\n"
    before, begin, rest = text.partition(BEGIN)
    _, end, after = rest.partition(END)
    if begin and not end:
        raise ValueError(f"{page} has the line {BEGIN} but no {END} after it.")
    if not begin:
        before, after = before + "\n", "\n"
    return f"{before}{BEGIN}\n\n{report}\n\n{END}{after}"


def write_report(store: Store, page: Path) -> None:
    """Write the report into ``page``, and its plots into a folder beside it."""
    all_groups = sorted(store.load_all(), key=_report_order)
    if not all_groups:
        raise ValueError(f"There are no results in {store.root}.")
    by_env: dict[str, list[Group]] = {}
    for runs in all_groups:
        by_env.setdefault(runs[0].setup.task.env, []).append(runs)
    tried = {env: [runs for runs in groups if runs[0].status != "unsupported"] for env, groups in by_env.items()}
    styles = assign_styles(sorted(all_groups, key=lambda runs: _report_order(runs)[2:]))

    parts = [_LEGEND]
    if race := race_table(tried):
        parts += ["## The race", "Medians over seeds. A ratio is the peer's cost over ours: above 1, PCL wins.", race]
    for env, groups in tried.items():
        parts.append(f"## {escape(env)}")
        if groups:
            parts.append(_rules(groups))
            if groups[0][0].setup.task.threshold is not None:
                parts.append(time_to_solve_table(groups))
            elif final_returns := final_return_table(groups):
                parts += [_FINAL_RETURN_LEGEND, final_returns]
        if with_curves := [runs for runs in groups if any(run.curve for run in runs)]:
            plot = Path(f"{page.stem}-plots", f"{file_name(env)}.png")
            plot_task(with_curves, styles, page.parent / plot)
            parts.append(f"![Learning curves on {escape(env)}]({quote(plot.as_posix())})")
        parts += [runs_table(groups), _problems(by_env[env])]
    if versions := versions_table(run for runs in all_groups for run in runs):
        parts += ["## Versions", versions]

    text = _splice(page, "\n\n".join(filter(None, parts)))
    with atomic_write(page, "") as file:
        file.write(text.encode())
