"""Time and memory of each public call, at a usual size and at ten times it.

    python -m benchmarks.calls [WORD ...]    # only the rows that hold one of these words

Memory is the rise in peak resident size, and needs Linux with glibc.
"""

import ctypes
import gc
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.buffers import ReplayBuffer

from benchmarks.reading import _resident_bytes, read_episodes, write_logs
from sb3_pcl import PCL, Episodes, evaluate_offline

Call = Callable[[], Any]
Prepare = Callable[[int, Path], Call]
"""From a size and an empty folder to the call to measure."""

_IMPORT = """
import re, time
start = time.process_time()
{}
print(time.process_time() - start, int(re.findall(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[0]) * 1024)
"""


def walks(steps: int, length: int = 100, states: int | None = None) -> Episodes:
    """Two actions, taken at random, push four numbers up or down. With ``states``, they go round a ring instead."""
    rng, count = np.random.default_rng(0), steps // length
    actions = rng.integers(2, size=(count, length))
    places = np.pad(2 * actions - 1, ((0, 0), (1, 0))).cumsum(1)
    space: spaces.Space = spaces.Box(-np.inf, np.inf, (4,)) if states is None else spaces.Discrete(states)
    if states is None:
        drifted = places / length**0.5 + np.arange(length + 1) / length  # so that no state recurs
        seen = (rng.normal(size=(count, 1, 4)) + drifted[..., None]).reshape(-1, 4)
    else:
        seen = ((rng.integers(states, size=(count, 1)) + places) % states).ravel()
    rewards = np.delete(np.cos(seen.reshape(len(seen), -1)[:, 0]), np.s_[length :: length + 1])
    endings = np.full(count, length), np.zeros(count, bool)
    return Episodes(seen, actions.ravel(), rewards, *endings, space, spaces.Discrete(2))


def table(rows: int, folder: Path, layout: str = "ordered") -> Call:
    write_logs(folder / "logs.csv", rows, layout)
    return partial(read_episodes, folder / "logs.csv")


def spread_table(folder: Path, files: int, columns: int) -> Call:
    header, rng = ",".join([*(f"x{n}" for n in range(columns)), "a", "r"]), np.random.default_rng(0)
    for file in range(files):
        np.savetxt(folder / f"{file}.csv", rng.random((200, columns + 2)), "%.4f", ",", header=header, comments="")
    names: dict[str, Any] = {"observation": "x*", "action": "a", "reward": "r", "episode": "filename"}
    return partial(Episodes.from_table, str(folder / "*.csv"), terminated=True, **names)


def arrays(steps: int, folder: Path) -> Call:
    rng, ends = np.random.default_rng(0), np.arange(steps) % 100 == 99
    seen = rng.random((steps, 4), np.float32)
    return partial(Episodes.from_arrays, seen, rng.integers(2, size=steps), rng.random(steps), ends, ends)


def minari_dataset(episodes: int, folder: Path) -> Call:
    from minari.data_collector import EpisodeBuffer
    from minari.dataset.minari_storage import MinariStorage

    logs, ends = walks(100 * episodes), [False] * 99 + [True]
    storage = MinariStorage.new(folder / "data", logs.observation_space, logs.action_space, data_format="hdf5")
    storage.update_metadata({"dataset_id": "walks-v0", "minari_version": "0.5.0"})
    columns = [(each.observations, each.actions, list(each.rewards)) for each in logs]
    storage.update_episodes(EpisodeBuffer(n, None, None, *each, ends, ends) for n, each in enumerate(columns))
    return partial(Episodes.from_minari, folder)


def sb3_buffer(steps: int, folder: Path) -> Call:
    buffer = ReplayBuffer(steps, spaces.Box(0, 1, (4,)), spaces.Discrete(2), "cpu")
    for array in (buffer.observations, buffer.next_observations, buffer.actions, buffer.rewards, buffer.timeouts):
        array.fill(0)  # so that their pages are resident already
    buffer.dones[99::100], buffer.full = 1, True
    return partial(Episodes.from_replay_buffer, buffer)


def model(logs: Episodes, policy: str = "MlpPolicy", **settings: Any) -> PCL:
    return PCL.from_episodes(policy, logs, seed=0, **settings)


def collecting(steps: int, folder: Path, policy: str = "MlpPolicy") -> Call:
    return partial(Episodes.collect, PCL(policy, "Pendulum-v1", seed=0), "Pendulum-v1", steps // 200)


def judging(logs: Episodes, policy: str = "MlpPolicy") -> Call:
    return partial(evaluate_offline, model(logs[:1], policy), logs)


def sized(weights: int, policy: str = "MlpPolicy") -> PCL:
    return model(walks(100), policy, policy_kwargs={"net_arch": [round(weights**0.5)] * 2})


def reading(write: Callable[[Path], Any], read: Callable[[Path], Any], folder: Path) -> Call:
    write(folder / "file.zip")
    return partial(read, folder / "file.zip")


def loading_replay(steps: int, folder: Path) -> Call:
    return reading(model(walks(steps)).save_replay_buffer, model(walks(100)).load_replay_buffer, folder)


#: The call, what grows, its usual size, and how to prepare it.
CASES: list[tuple[str, str, int, Prepare]] = [
    ("`from_table`", "rows", 100_000, table),
    ("`from_table`, shuffled", "rows", 100_000, partial(table, layout="shuffled")),
    ("`from_table`", "files", 20, lambda n, folder: spread_table(folder, n, 4)),
    ("`from_table`", "columns", 100, lambda n, folder: spread_table(folder, 1, n)),
    ("`from_arrays`", "steps", 100_000, arrays),
    ("`from_minari`", "episodes", 100, minari_dataset),
    ("`from_replay_buffer`", "steps", 100_000, sb3_buffer),
    ("`collect`", "steps", 1000, collecting),
    ("`collect`, LSTM", "steps", 1000, partial(collecting, policy="MlpLstmPolicy")),
    ("`split`", "steps", 100_000, lambda n, _: walks(n).split),
    ("`summary`", "steps", 100_000, lambda n, _: walks(n).summary),
    ("`Episodes.save`", "steps", 100_000, lambda n, folder: partial(walks(n).save, folder / "file")),
    ("`Episodes.load`", "steps", 100_000, lambda n, folder: reading(walks(n).save, Episodes.load, folder)),
    ("`from_episodes`", "steps", 100_000, lambda n, _: partial(model, walks(n))),
    ("`learn_offline`", "steps", 10_000, lambda n, _: model(walks(n)).learn_offline),
    ("`learn_offline(100)`", "steps", 10_000, lambda n, _: partial(model(walks(n)).learn_offline, 100)),
    ("`evaluate_offline`", "steps", 10_000, lambda n, _: judging(walks(n))),
    ("`evaluate_offline`, LSTM", "steps", 10_000, lambda n, _: judging(walks(n), "MlpLstmPolicy")),
    ("`evaluate_offline`, 20,000 steps", "steps an episode", 100, lambda n, _: judging(walks(20_000, n))),
    ("`evaluate_offline`, one-step logs", "steps", 10_000, lambda n, _: judging(walks(n, 1))),
    ("`evaluate_offline`, 20 steps a state", "states", 500, lambda n, _: judging(walks(20 * n, states=n))),
    ("`save`", "weights", 100_000, lambda n, folder: partial(sized(n).save, folder / "file")),
    ("`load`", "weights", 100_000, lambda n, folder: reading(sized(n).save, PCL.load, folder)),
    ("`save_replay_buffer`", "steps", 100_000, lambda n, at: partial(model(walks(n)).save_replay_buffer, at / "file")),
    ("`load_replay_buffer`", "steps", 100_000, loading_replay),
    ("`export`, ONNX", "weights", 100_000, lambda n, folder: partial(sized(n).export, folder / "file.onnx")),
    ("`export`, `.pt2`", "weights", 100_000, lambda n, folder: partial(sized(n).export, folder / "file.pt2")),
]


def measure(prepare: Prepare, size: int) -> tuple[float, float]:
    """CPU seconds and peak bytes."""
    with tempfile.TemporaryDirectory() as folder:
        call = prepare(size, Path(folder))
        gc.collect()
        ctypes.CDLL(None).malloc_trim(0)  # or memory that an earlier call freed would be used unseen
        Path("/proc/self/clear_refs").write_text("5")  # resets this process's peak
        before, start = _resident_bytes("VmRSS"), time.process_time()
        call()
        return time.process_time() - start, _resident_bytes("VmHWM") - before


def main(words: list[str]) -> None:
    th.set_num_threads(1)
    warnings.simplefilter("ignore")

    def is_wanted(name: str) -> bool:
        return not words or any(word in name for word in words)

    print("| Call | Usual size | Seconds | At 10x | Ratio | Peak MB | At 10x |\n|---|---|---|---|---|---|---|")
    for name, unit, size, prepare in CASES:
        if is_wanted(name):
            # The first run pays for imports and caches, so it is left out.
            _, (seconds, peak), (more, higher) = (measure(prepare, n) for n in (size, size, 10 * size))
            times = f"{seconds:.3f} | {more:.3f} | {more / seconds:.1f}"
            print(f"| {name} | {size:,} {unit} | {times} | {peak / 1e6:.0f} | {higher / 1e6:.0f} |", flush=True)
    for line in filter(is_wanted, ("import sb3_pcl", "import stable_baselines3", "from sb3_pcl import PCL")):
        seconds, peak = map(float, subprocess.check_output([sys.executable, "-c", _IMPORT.format(line)]).split())
        print(f"| `{line}` | | {seconds:.3f} | | | {peak / 1e6:.0f} | |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
