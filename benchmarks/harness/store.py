"""The results folder: one small JSON file for each run, at ``<environment>/<algorithm>/<seed>.json``."""

import hashlib
import json
import re
from dataclasses import asdict
from pathlib import Path
from typing import Any

from benchmarks.harness.algorithms import ALGORITHMS
from benchmarks.harness.records import Evaluation, Run, Setup
from benchmarks.harness.tasks import Task
from sb3_pcl.storage import atomic_write


def file_name(text: str) -> str:
    """A name that is safe on any file system and differs for different texts."""
    safe = re.sub(r"[^A-Za-z0-9_-]+", "_", text)[:60]
    return text if safe == text else f"{safe}-{hashlib.sha256(text.encode()).hexdigest()[:8]}"


def differences(first: Setup, second: Setup) -> list[str]:
    """Name the fields in which two setups differ."""

    def flatten(setup: Setup) -> dict[str, Any]:
        fields = asdict(setup)
        nested = fields.pop("task") | fields.pop("versions")
        return fields | nested

    left, right = flatten(first), flatten(second)
    return [name for name in left | right if left.get(name) != right.get(name)]


def _read_run(path: Path) -> Run:
    try:
        saved = json.loads(path.read_bytes())
        setup = Setup(**saved["setup"] | {"task": Task(**saved["setup"]["task"])})
        if setup.algorithm not in ALGORITHMS:
            raise ValueError(f"unknown algorithm {setup.algorithm!r}")
        return Run(**saved | {"setup": setup, "curve": [Evaluation(*point) for point in saved["curve"]]})
    except (ValueError, KeyError, TypeError) as error:
        raise ValueError(f"{path} is not a benchmark result ({error}). Delete it or move it away.") from error


def _read_folder(folder: Path) -> list[Run]:
    return sorted(map(_read_run, folder.glob("*.json")), key=lambda run: run.seed)


class Store:
    def __init__(self, root: Path) -> None:
        self.root = root

    def folder(self, setup: Setup) -> Path:
        variant = f"{setup.algorithm}:{setup.arguments}" if setup.arguments else setup.algorithm
        return self.root / file_name(setup.task.env) / file_name(variant)

    def save(self, run: Run) -> None:
        with atomic_write(self._path(run), ".json") as file:
            file.write(json.dumps(asdict(run), separators=(",", ":")).encode() + b"\n")

    def delete(self, run: Run) -> None:
        self._path(run).unlink()

    def load(self, setup: Setup) -> list[Run]:
        """The stored runs of this algorithm on this environment, stale ones included."""
        return _read_folder(self.folder(setup))

    def load_all(self) -> list[list[Run]]:
        """Every stored run, in groups that share one setup."""
        groups = []
        for folder in sorted({path.parent for path in self.root.glob("*/*/*.json")}):
            runs = _read_folder(folder)
            for run in runs:
                if changed := differences(runs[0].setup, run.setup):
                    raise ValueError(f"The runs in {folder} differ in {', '.join(changed)}. Redo them with --replace.")
            groups.append(runs)
        return groups

    def _path(self, run: Run) -> Path:
        return self.folder(run.setup) / f"{run.seed}.json"
