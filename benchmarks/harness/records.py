"""What identifies a run, and what is kept of it."""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from benchmarks.harness.algorithms import ALGORITHMS
from benchmarks.harness.tasks import Task

EVALUATIONS_TO_SOLVE = 3


@dataclass(frozen=True)
class Setup:
    """All that decides a run's outcome, apart from the seed. Only runs with equal setups are pooled."""

    task: Task
    algorithm: str
    arguments: str  # from the command line; they override the settings
    settings: dict[str, Any]  # for a peer, its entry in RL Zoo or in benchmarks/peers.yml
    tuned: bool  # whether the settings are an entry for this environment, not a fallback
    stop_when_solved: bool
    versions: dict[str, str]
    origin: str = ""  # where tuned settings come from, unless it is RL Zoo's entry for this very id

    @property
    def label(self) -> str:
        title = ALGORITHMS[self.algorithm].title
        return f"{title} ({self.arguments})" if self.arguments else title


class Evaluation(NamedTuple):
    """A point of a learning curve. The clocks include construction and exclude evaluation."""

    steps: int
    cpu_seconds: float
    wall_seconds: float
    mean_return: float


def first_solved(curve: list[Evaluation], threshold: float | None) -> Evaluation | None:
    """The first of three evaluations in a row at or above the threshold."""
    streak = 0
    for index, point in enumerate(curve):
        streak = streak + 1 if threshold is not None and point.mean_return >= threshold else 0
        if streak == EVALUATIONS_TO_SOLVE:
            return curve[index - streak + 1]
    return None


@dataclass(frozen=True)
class Run:
    setup: Setup
    seed: int
    status: Literal["finished", "crashed", "unsupported"]
    reason: str = ""  # why it did not finish
    processor: str = ""
    peak_memory_mb: int = 0
    curve: list[Evaluation] = field(default_factory=list)

    @property
    def solved(self) -> Evaluation | None:
        return first_solved(self.curve, self.setup.task.threshold)
