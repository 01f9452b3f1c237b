"""The result of judging a policy from logs, as data, sentences and a picture."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, Literal, cast

from sb3_pcl.episodes.parts import counted
from sb3_pcl.storage import atomic_write

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Interval = tuple[float, float]
Verdict = Literal["better", "worse", "cannot tell"]

_HEADLINES = {
    "better": "The policy is better than the logger",
    "worse": "The policy is worse than the logger",
    "cannot tell": "These logs cannot tell whether the policy is better than the logger",
}
_COLOURS = {"better": "#1a7f37", "worse": "#c62828", "cannot tell": "#b26a00"}


@dataclass(frozen=True)
class Finding:
    """What one estimator says, with its 95% interval. ``usable`` is False if too little data stands behind it."""

    name: str
    estimate: float
    interval: Interval
    usable: bool


@dataclass(frozen=True)
class OfflineReport:
    """Values are expected sums of rewards over ``horizon`` steps, discounted by ``gamma``. Intervals are 95%.

    :param reasons: Why the verdict is "cannot tell", and what data would help. Empty for the other verdicts.
    :param estimate: The policy's value.
    :param logged: The logger's value.
    :param difference_interval: For the policy's value less the logger's. The verdict rests on it.
    :param coverage: The share of the policy's steps for which the logs hold a like action in a like state.
    :param episodes: How many were judged on; so too ``steps``.
    :param notes: What was left out or assumed.
    """

    verdict: Verdict
    reasons: tuple[str, ...]
    estimate: float
    interval: Interval
    logged: float
    logged_interval: Interval
    difference_interval: Interval
    coverage: float
    gamma: float
    horizon: int
    episodes: int
    steps: int
    findings: tuple[Finding, ...]
    notes: tuple[str, ...]

    @property
    def _measure(self) -> str:
        if self.horizon == 1:
            return "reward"
        discount = "" if self.gamma == 1 else f", discounted by {self.gamma:g}"
        return f"return over {self.horizon:,} steps{discount}"

    def __str__(self) -> str:
        def span(interval: Interval) -> str:
            return f"{interval[0]:.4g} to {interval[1]:.4g}"

        return "\n".join(
            [
                f"Verdict: {self.verdict}. {_HEADLINES[self.verdict]}.",
                f"Expected {self._measure}: {self.estimate:.4g} for the policy (95% interval {span(self.interval)}), "
                f"{self.logged:.4g} for the logger.",
                f"The difference is {self.estimate - self.logged:+.4g} ({span(self.difference_interval)}), judged on "
                f"{counted(self.episodes, 'episode')} that cover {self.coverage:.0%} of what the policy does.",
                *self.reasons,
                *self.notes,
            ]
        )

    def to_json(self) -> dict[str, Any]:
        """Plain data, which ``json.dumps`` accepts. Every number is finite."""
        return _plain(asdict(self))

    def plot(self, path: str | Path | None = None) -> "Figure":
        """Draw the policy's interval and each estimator's against the logger's, and save to ``path`` if given."""
        try:
            from matplotlib.figure import Figure
        except ImportError as error:
            raise ImportError("Plotting needs matplotlib: pip install matplotlib") from error
        overall = Finding("policy", self.estimate, self.interval, usable=True)
        rows = [overall, *(finding for finding in self.findings if finding.usable)]
        figure = Figure(figsize=(8, 1.8 + 0.4 * len(rows)), layout="constrained")
        axes = figure.subplots()
        axes.axvspan(*self.logged_interval, color="0.9")
        axes.axvline(self.logged, color="0.3", linestyle="--", label=f"logger, {self.logged:.4g}")
        for height, row in enumerate(rows):
            colour, width = (_COLOURS[self.verdict], 4) if row is overall else ("0.45", 1.5)
            axes.plot(row.interval, [height, height], color=colour, linewidth=width, solid_capstyle="butt")
            axes.plot(row.estimate, height, "o", color=colour, markersize=4 + 1.5 * width)
        axes.set_yticks(range(len(rows)), [f"{row.name}, {row.estimate:.4g}" for row in rows])
        axes.set(ylim=(len(rows) - 0.4, -0.6), xlabel=f"Expected {self._measure}, with 95% intervals")
        axes.spines[["top", "right"]].set_visible(False)
        figure.suptitle(_HEADLINES[self.verdict])
        figure.legend(loc="outside lower right", frameon=False)
        if path is not None:
            with atomic_write(path, ".png") as file:
                figure.savefig(cast(IO[bytes], file), format=Path(path).suffix[1:] or "png", dpi=150)
        return figure


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    return [_plain(item) for item in value] if isinstance(value, tuple) else value
