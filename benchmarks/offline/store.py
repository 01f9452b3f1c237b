"""The results folder: one small JSON file for each run, at ``<task>/<method>-<seed>.json``."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sb3_pcl.storage import atomic_write

Result = dict[str, Any]


@dataclass(frozen=True)
class Store:
    root: Path

    def ensure(self, task: str, method: str, seed: int, run: Callable[[], Result]) -> None:
        """Make and store a run, unless it is there."""
        path = self.root / task / f"{method}-{seed}.json"
        if not path.exists():
            text = json.dumps(run(), separators=(",", ":"))
            with atomic_write(path, ".json") as file:
                file.write(text.encode() + b"\n")
            print(task, method, seed, text, flush=True)

    def load(self, task: str, method: str) -> list[Result]:
        return [json.loads(path.read_text()) for path in sorted((self.root / task).glob(f"{method}-*.json"))]
