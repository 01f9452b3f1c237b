"""The command line: ``run`` trains what is missing and reports; ``report`` only reports."""

import argparse
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from benchmarks.harness.algorithms import ALGORITHMS, parse_algorithm
from benchmarks.harness.executors import local_cores, ray_cluster
from benchmarks.harness.records import Run
from benchmarks.harness.report import write_report
from benchmarks.harness.runner import clear_stale, execute, missing_runs
from benchmarks.harness.setups import make_setup
from benchmarks.harness.store import Store
from benchmarks.harness.tasks import STANDARD_TASKS, load_task


def _at_least(minimum: int) -> Callable[[str], int]:
    def integer(text: str) -> int:
        if int(text) < minimum:
            raise argparse.ArgumentTypeError(f"must be {minimum} or more, not {text}")
        return int(text)

    return integer


def _parser() -> argparse.ArgumentParser:
    files = argparse.ArgumentParser(add_help=False)
    files.add_argument("--results", type=Path, default=Path("out/bench"), help="folder of runs (default: %(default)s)")
    files.add_argument("--page", type=Path, help="Markdown file to put the report in (default: RESULTS/report.md)")

    parser = argparse.ArgumentParser(prog="python -m benchmarks", description="Compare PCL with SB3's algorithms.")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("report", parents=[files], help="write the report from stored runs")
    run = commands.add_parser("run", parents=[files], help="train the runs that are missing, then write the report")
    names = ", ".join(ALGORITHMS)
    run.add_argument("--algos", nargs="+", required=True, help=f"{names}; with arguments: pcl:gamma=0.9,batch_size=64")
    run.add_argument("--envs", nargs="+", default=list(STANDARD_TASKS), help="ids or module:id (default: %(default)s)")
    run.add_argument("--seeds", type=_at_least(1), default=5, help="how many seeds (default: %(default)s)")
    run.add_argument("--first-seed", type=_at_least(0), default=100, help="(default: %(default)s)")
    run.add_argument("--budget", type=_at_least(1), help="environment steps for each run (default: the task's)")
    run.add_argument("--threshold", type=float, help="return that counts as solved (default: the task's)")
    run.add_argument("--eval-every", type=_at_least(1), help="steps between evaluations (default: the task's)")
    run.add_argument("--eval-episodes", type=_at_least(1), help="episodes in an evaluation (default: the task's)")
    run.add_argument("--stop-when-solved", action="store_true", help="end a run once it has solved its task")
    run.add_argument("--replace", action="store_true", help="redo stored runs whose settings or versions differ")
    where = run.add_mutually_exclusive_group()
    where.add_argument("--workers", type=_at_least(1), default=1, help="local runs at a time (default: %(default)s)")
    where.add_argument("--ray", metavar="ADDRESS", help="run on the Ray cluster at this address")
    return parser


def _run(options: argparse.Namespace, store: Store) -> list[Run]:
    algorithms = dict.fromkeys(map(parse_algorithm, options.algos))
    overrides = {name: getattr(options, name) for name in ("budget", "threshold", "eval_every", "eval_episodes")}
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    setups, unsupported = [], []
    for env_id in dict.fromkeys(options.envs):
        task, env = load_task(env_id, **overrides)
        for name, arguments in algorithms:
            setup = make_setup(name, arguments, task, env, options.stop_when_solved)
            if reason := ALGORITHMS[name].why_unsupported(env):
                unsupported.append(Run(setup, seeds[0], "unsupported", reason))
            else:
                setups.append(setup)

    store.root.mkdir(parents=True, exist_ok=True)  # fail now, not after the first run
    with ray_cluster(options.ray) if options.ray else local_cores(options.workers) as submit:
        clear_stale(store, [*setups, *(run.setup for run in unsupported)], options.replace)
        for run in unsupported:
            store.save(run)
            print(f"Skipping on {run.setup.task.env}: {run.reason}.")
        jobs = missing_runs(store, setups, seeds)
        print(f"{len(jobs)} runs to do, {len(setups) * len(seeds) - len(jobs)} already stored.")
        return execute(store, jobs, submit)


def main(arguments: Sequence[str] | None = None) -> int:
    """:return: The exit status: 1 if a run crashed, 2 for bad input, 130 after Ctrl-C."""
    options = _parser().parse_args(arguments)
    store = Store(options.results)
    page = options.page or store.root / "report.md"
    try:
        runs = _run(options, store) if options.command == "run" else []
        write_report(store, page)
    except (ValueError, OSError) as error:
        print("error:", *str(error).split(), file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("Interrupted. Finished runs are stored: the same command resumes.", file=sys.stderr)
        return 130
    print(f"Report: {page}")
    if crashed := sum(run.status == "crashed" for run in runs):
        print(f"{crashed} of {len(runs)} runs crashed. The same command retries them.", file=sys.stderr)
    return 1 if crashed else 0
