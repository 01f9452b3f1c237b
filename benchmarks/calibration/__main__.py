"""``python -m benchmarks.calibration run`` judges every case; ``report`` tabulates the results."""

import argparse
import tempfile
from itertools import chain
from pathlib import Path

import torch as th

from benchmarks.calibration import results
from benchmarks.calibration.cases import lucky_cases, recorded_cases, simulated_cases


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", choices=["run", "report"])
    parser.add_argument("--seeds", type=int, nargs="*", default=[10, 11], help="each draws its own tasks and logs")
    parser.add_argument("--tasks", nargs="*", help="only tasks whose name holds one of these words")
    parser.add_argument("--data", type=Path, help="a folder of recorded logs, with coach/ and rllib/ in it")
    parser.add_argument("--cache", type=Path, default=Path(tempfile.gettempdir()) / "sb3_pcl_calibration")
    parser.add_argument("--results", type=Path, default=Path(__file__).with_name("results.csv"))
    options = parser.parse_args()
    if options.command == "run":
        th.set_num_threads(1)

        def wanted(task: str) -> bool:
            return not options.tasks or any(word in task for word in options.tasks)

        sources = [simulated_cases(options.cache, seed, wanted) for seed in options.seeds]
        if wanted("pure luck"):
            sources += map(lucky_cases, options.seeds)
        if options.data:
            sources.append(recorded_cases(options.cache, options.data))
        results.write(options.results, map(results.judged, chain(*sources)))
    print(results.table(results.read(options.results)))


if __name__ == "__main__":
    main()
