"""One row for each case, and the table of rates that follows from the rows."""

import csv
import statistics
import time
from collections.abc import Iterable
from dataclasses import asdict, dataclass, fields
from pathlib import Path

from benchmarks.calibration.cases import TRAINED, Case
from sb3_pcl.evaluation import evaluate_offline

#: A difference is clear from this share of the gap between the task's good and bad rule.
CLEAR = 0.2


@dataclass
class Row:
    task: str
    seed: int
    logs: str
    policy: str
    steps: int
    truth: float
    truth_error: float
    logger_truth: float
    task_range: float
    logged: float
    estimate: float
    low: float
    high: float
    coverage: float
    verdict: str
    reason: str
    cpu_seconds: float

    @property
    def right_verdict(self) -> str | None:
        return None if self.truth == self.logger_truth else "better" if self.truth > self.logger_truth else "worse"

    @property
    def wrong(self) -> bool:
        return self.verdict not in ("cannot tell", self.right_verdict)

    @property
    def holds_truth(self) -> bool:
        return self.low <= self.truth <= self.high

    @property
    def well_covered(self) -> bool:
        return self.logs in ("random", "wide")

    @property
    def deserves_verdict(self) -> bool:
        return self.well_covered and abs(self.truth - self.logger_truth) >= CLEAR * self.task_range


def judged(case: Case, held_out: bool = False) -> Row:
    start = time.process_time()
    report = evaluate_offline(case.model, case.episodes, case.gamma, case.deterministic, case.seed, held_out=held_out)
    seconds = time.process_time() - start
    reason = " ".join(report.reasons[0].split()[:3]).rstrip(":") if report.reasons else ""
    names = case.task, case.seed, case.logs, case.policy, report.steps
    truths = *case.truth, case.logger_truth[0], case.task_range
    answers = report.logged, report.estimate, *report.interval, report.coverage
    return Row(*names, *truths, *answers, str(report.verdict), reason, round(seconds, 1))


def write(path: Path, rows: Iterable[Row]) -> None:
    with path.open("w", newline="", buffering=1) as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(field.name for field in fields(Row))
        for row in rows:
            writer.writerow(f"{value:.7g}" if isinstance(value, float) else value for value in asdict(row).values())


def read(path: Path) -> list[Row]:
    with path.open(newline="") as file:
        return [
            Row(**{field.name: field.type(cells[field.name]) for field in fields(Row)})  # type: ignore[operator]
            for cells in csv.DictReader(file)
        ]


def table(rows: list[Row]) -> str:
    def share(flags: list[bool]) -> str:
        return f"{sum(flags)} of {len(flags)} ({sum(flags) / len(flags):.1%})" if flags else "none"

    def median(shares: list[float]) -> str:
        return f"{statistics.median(shares):.0%}" if shares else ""

    groups = {task: [row for row in rows if row.task == task] for task in dict.fromkeys(row.task for row in rows)}
    groups["Policies judged on their training logs"] = [row for row in rows if row.policy == TRAINED]
    groups["**All**"] = rows
    lines = [
        "| Cases | Wrong verdicts | Interval holds the truth | Verdicts on clear, well-covered cases "
        "| Error | Width | Most CPU seconds |",
        "|---|---|---|---|---|---|---|",
    ]
    for name, group in groups.items():
        if not group:
            continue
        cells = (
            share([row.wrong for row in group]),
            share([row.holds_truth for row in group]),
            share([row.verdict == row.right_verdict for row in group if row.deserves_verdict]),
            median([abs(row.estimate - row.truth) / row.task_range for row in group if row.well_covered]),
            median([(row.high - row.low) / row.task_range for row in group if row.well_covered]),
            str(max(row.cpu_seconds for row in group)),
        )
        lines.append(f"| {name} | {' | '.join(cells)} |")
    return "\n".join(lines)
