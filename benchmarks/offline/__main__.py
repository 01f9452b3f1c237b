"""PCL on logs, beside behaviour cloning and d3rlpy.

Each result is stored as it finishes, and only missing ones are run. The page's tables come from the store.
"""

import argparse
from functools import partial
from pathlib import Path

import torch as th

from benchmarks.offline import demonstrations, learners, peers, report
from benchmarks.offline.datasets import DATASETS, FIRST_SEED, Dataset
from benchmarks.offline.store import Store

PARTS = ("pcl", "cloning", "d3rlpy", "demonstrations")


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.offline", description=__doc__)
    add = parser.add_argument
    add("--only", nargs="*", choices=PARTS, default=PARTS, help="with no part named, only rewrite the tables")
    add("--logs", nargs="+", choices=DATASETS, default=list(DATASETS), metavar="NAME", help="of: %(choices)s")
    add("--data", type=Path, help="the folder that holds coach/ and rllib/")
    add("--d3rlpy", type=Path, metavar="PYTHON", help="the interpreter of an environment that has d3rlpy")
    add("--seeds", type=int, default=5)
    add("--peer-seeds", type=int, default=1)
    add("--cap", type=int, default=60, help="CPU seconds for each run of d3rlpy")
    add("--cache", type=Path, default=Path("out/offline-logs"))
    add("--results", type=Path, default=Path("benchmarks/offline/results"))
    add("--page", type=Path, default=Path("docs/offline-benchmarks.md"))
    options = parser.parse_args()
    options.on_logs = set(options.only) - {"demonstrations"}
    if options.on_logs and not (options.data and options.data.is_dir()):
        parser.error("--data must name the folder of public logs")
    if "d3rlpy" in options.only and not (options.d3rlpy and options.d3rlpy.is_file()):
        parser.error("--d3rlpy must name an interpreter that has d3rlpy; or leave that part out with --only")
    return options


def seeds(count: int) -> range:
    return range(FIRST_SEED, FIRST_SEED + count)


def run_on(dataset: Dataset, store: Store, options: argparse.Namespace) -> None:
    name, env_id, logs = dataset.name, dataset.env_id, dataset.load(options.data, options.cache)
    store.ensure(name, "logger", FIRST_SEED, partial(learners.logger, logs))
    for seed in seeds(options.seeds):
        for learner in (learners.pcl, learners.cloning):
            if learner.__name__ in options.only:
                store.ensure(name, learner.__name__, seed, partial(learners.measure, learner, logs, seed, env_id))
        if "pcl" in options.only and dataset.goal == "online":
            store.ensure(env_id, "online", seed, partial(learners.measure, learners.online, env_id, seed, env_id))
    if "d3rlpy" in options.only:
        for method in peers.suited_to(name, logs):
            for seed in seeds(options.peer_seeds):
                run = partial(peers.run, options.d3rlpy, method, logs, env_id, seed, options.cap)
                store.ensure(name, method, seed, run)


def main() -> None:
    options = parse()
    th.set_num_threads(1)
    store = Store(options.results)
    if options.on_logs:
        for name in options.logs:
            run_on(DATASETS[name], store, options)
    if "demonstrations" in options.only:
        for run in (demonstrations.alone, demonstrations.shown):
            for seed in seeds(options.seeds):
                store.ensure(demonstrations.ENV_ID, run.__name__, seed, partial(run, seed))
    report.rewrite(options.page, store)


if __name__ == "__main__":
    main()
