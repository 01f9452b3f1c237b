"""Work out which runs are missing, run them, and store each as it finishes."""

import sys
from collections.abc import Sequence
from concurrent.futures import as_completed

from tqdm import tqdm

from benchmarks.harness.executors import Submit
from benchmarks.harness.records import Run, Setup
from benchmarks.harness.store import Store, differences


def clear_stale(store: Store, setups: Sequence[Setup], replace: bool) -> None:
    """Delete stored runs that have the place of these setups but differ from them.

    :param replace: Whether finished runs may go too. Otherwise one of them is an error, and nothing is deleted.
    """
    stale = [(run, setup) for setup in setups for run in store.load(setup) if run.setup != setup]
    for run, setup in stale:
        if run.status == "finished" and not replace:
            raise ValueError(
                f"The stored runs of {setup.label} on {setup.task.env} differ from these in "
                f"{', '.join(differences(run.setup, setup))}. Pass --replace to redo them, or another --results."
            )
    for run, _ in stale:
        store.delete(run)


def missing_runs(store: Store, setups: Sequence[Setup], seeds: Sequence[int]) -> list[tuple[Setup, int]]:
    """The runs that never finished, seed by seed, so that an interrupted benchmark covers every algorithm."""
    finished = [(setup, {run.seed for run in store.load(setup) if run.status == "finished"}) for setup in setups]
    return [(setup, seed) for seed in seeds for setup, done in finished if seed not in done]


def describe(run: Run) -> str:
    if run.status != "finished":
        outcome = f"{run.status}: {run.reason}"
    elif solved := run.solved:
        outcome = f"solved at {solved.steps:,} steps, {solved.cpu_seconds:.2f} s"
    else:
        last = run.curve[-1]
        outcome = f"return {last.mean_return:g} at {last.steps:,} steps, {last.cpu_seconds:.2f} s"
    return f"{run.setup.task.env}, {run.setup.label}, seed {run.seed}: {outcome}"


def execute(store: Store, jobs: Sequence[tuple[Setup, int]], submit: Submit) -> list[Run]:
    futures = {submit(*job): job for job in jobs}
    runs = []
    for future in tqdm(as_completed(futures), total=len(jobs), unit="run", disable=None):
        try:
            run = future.result()
        except Exception as error:  # such as a lost cluster node
            run = Run(*futures[future], "crashed", f"The worker failed: {error}")
        store.save(run)
        runs.append(run)
        tqdm.write(f"[{len(runs)}/{len(jobs)}] {describe(run)}")
        sys.stdout.flush()  # progress must reach a log file too
    return runs
