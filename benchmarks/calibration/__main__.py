"""``python -m benchmarks.calibration run`` judges every case; ``report`` tabulates the results."""

import argparse
import tempfile
from itertools import chain
from pathlib import Path

import torch as th

from benchmarks.calibration import results
from benchmarks.calibration.cases import TRAINED, lucky_cases, recorded_cases, simulated_cases


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", choices=["run", "report"])
    parser.add_argument("--seeds", type=int, nargs="*", default=[10, 11], help="each draws its own tasks and logs")
    parser.add_argument("--tasks", nargs="*", help="only tasks whose name holds one of these words")
    parser.add_argument("--data", type=Path, help="a folder of recorded logs, with coach/ and rllib/ in it")
    parser.add_argument(
        "--cache",
        type=Path,
        default=Path(tempfile.gettempdir()) / "sb3_pcl_calibration",
        help="empty it when the learner changes",
    )
    parser.add_argument("--held-out", action="store_true", help="only policies that did not see the logs, and say so")
    parser.add_argument("--results", type=Path, help="by default, the committed file")
    options = parser.parse_args()
    path = options.results or Path(__file__).with_name("results_held_out.csv" if options.held_out else "results.csv")
    if options.command == "run":
        th.set_num_threads(1)

        def wanted(task: str) -> bool:
            return not options.tasks or any(word in task for word in options.tasks)

        sources = [simulated_cases(options.cache, seed, wanted) for seed in options.seeds]
        if wanted("pure luck"):
            sources += map(lucky_cases, options.seeds)
        if options.data:
            sources.append(recorded_cases(options.cache, options.data))
        cases = (case for case in chain(*sources) if not (options.held_out and case.policy == TRAINED))
        results.write(path, (results.judged(case, options.held_out) for case in cases))
    print(results.table(results.read(path)))


if __name__ == "__main__":
    main()
