"""Time and memory of ``Episodes.from_table`` on a large CSV, beside DuckDB's own read of the same file.

    python -m benchmarks.reading --rows 10000000

Each figure comes from a fresh process. Memory is the rise in peak resident size, and needs Linux.
"""

import argparse
import multiprocessing
import re
import statistics
import tempfile
import time
from pathlib import Path

import duckdb

from sb3_pcl.episodes import Episodes

EPISODE_LENGTH = 500
LAYOUTS = ("ordered", "shuffled", "text")


def write_logs(path: Path, rows: int, layout: str) -> None:
    """Nine columns: episode, step, four features, action, reward and an end flag."""
    features = ", ".join(f"round(random(), 6) AS sensor_{number}" for number in range(4))
    episode, action = f"i // {EPISODE_LENGTH}", "floor(random() * 3)::INT"
    if layout == "text":
        episode, action = f"'run-' || ({episode})", f"['open', 'hold', 'close'][{action} + 1]"
    with duckdb.connect(config={"threads": 1}) as connection:
        connection.execute("SELECT setseed(0)").fetchall()
        connection.sql(
            f"SELECT {episode} AS run, i % {EPISODE_LENGTH} AS t, {features}, {action} AS valve, "
            f"round(random(), 4) AS profit, t = {EPISODE_LENGTH - 1} AS ended FROM range({rows}) AS steps(i) "
            + ("ORDER BY hash(i)" if layout == "shuffled" else "")
        ).write_csv(str(path))


def read_with_duckdb(path: Path) -> int:
    with duckdb.connect() as connection:
        connection.execute("SET enable_progress_bar = false")
        return sum(array.nbytes for array in connection.read_csv(str(path)).fetchnumpy().values())


def read_episodes(path: Path) -> int:
    logs = Episodes.from_table(
        path,
        observation="sensor_*",
        action="valve",
        reward="profit",
        episode="run",
        step="t",
        terminated="ended",
        truncated=False,
    )
    return sum(getattr(logs, name).nbytes for name in ("observations", "actions", "rewards", "lengths", "terminated"))


READERS = {"duckdb": read_with_duckdb, "from_table": read_episodes}


def _resident_bytes(entry: str) -> int:
    return 1024 * int(re.findall(rf"{entry}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def measure(reader: str, path: Path) -> tuple[float, float, float, float]:
    """Seconds on the clock, CPU seconds, peak megabytes, and megabytes in the result."""
    Path("/proc/self/clear_refs").write_text("5")  # resets this process's peak
    before, clock, cpu = _resident_bytes("VmRSS"), time.perf_counter(), time.process_time()
    size = READERS[reader](path)
    return time.perf_counter() - clock, time.process_time() - cpu, (_resident_bytes("VmHWM") - before) / 1e6, size / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--repeats", type=int, default=3, help="the median is reported")
    parser.add_argument("--layouts", nargs="+", choices=LAYOUTS, default=LAYOUTS)
    options = parser.parse_args()
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["duckdb", "sb3_pcl.episodes"])
    print("| Rows | Reader | Seconds | CPU seconds | Peak MB | Arrays MB |\n|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder, context.Pool(1, maxtasksperchild=1) as pool:
        path = Path(folder) / "logs.csv"
        for layout in options.layouts:
            write_logs(path, options.rows, layout)
            for reader in READERS:
                runs = [pool.apply(measure, (reader, path)) for _ in range(options.repeats)]
                clock, cpu, peak, size = map(statistics.median, zip(*runs, strict=True))
                print(f"| {layout} | {reader} | {clock:.2f} | {cpu:.2f} | {peak:.0f} | {size:.0f} |", flush=True)


if __name__ == "__main__":
    main()
