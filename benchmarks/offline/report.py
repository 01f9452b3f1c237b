"""The tables of the docs page, made from the store."""

import math
import re
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from typing import NamedTuple

from benchmarks.offline import demonstrations
from benchmarks.offline.datasets import DATASETS, Dataset
from benchmarks.offline.peers import PEERS
from benchmarks.offline.store import Result, Store

Rows = Iterator[list[str]]
_NEAR_ONLINE, _SPEED_UP = 15, 5
_EASIER_GOALS = (-115, -120)
#: A return counts as reaching another if it is within this share of its size.
_MARGIN = 0.05


class Peer(NamedTuple):
    """One peer on one set of logs. Each figure is the median over its seeds."""

    best: float
    seconds_to_best: float
    last: float
    updates: float
    cap: float
    method: str


def _reaches(value: float, goal: float) -> bool:
    return value >= goal - _MARGIN * abs(goal)


def _median(runs: list[Result], key: str = "return") -> float:
    return median(run[key] for run in runs) if runs else math.nan


def _spread(values: list[float], decimals: int = 1) -> str:
    return f"{median(values):,.{decimals}f} ({min(values):,.0f} to {max(values):,.0f})"


def _return_spread(runs: list[Result]) -> str:
    return _spread([run["return"] for run in runs]) if runs else "not run"


def _verdict(met: bool) -> str:
    return "met" if met else "**missed**"


def _peers(store: Store, dataset: Dataset) -> Iterator[Peer]:
    def figures(run: Result) -> tuple[float, ...]:
        seconds, updates, returns = zip(*run["curve"], strict=True)
        first = next(at for at, value in zip(seconds, returns, strict=True) if _reaches(value, max(returns)))
        return max(returns), first, returns[-1], updates[-1], run["cap"]

    for method in PEERS:
        if runs := store.load(dataset.name, method):
            yield Peer._make([*map(median, zip(*map(figures, runs), strict=True)), method.replace("Plus", "+")])


def _goal(store: Store, dataset: Dataset) -> float:
    if dataset.goal == "online":
        return _median(store.load(dataset.env_id, "online")) - _NEAR_ONLINE
    if dataset.goal == "imitation":
        return max(_median(store.load(dataset.name, method)) for method in ("cloning", "logger"))
    return dataset.goal


def _returns(store: Store) -> Rows:
    yield ["Logs", "Steps", "Logger", "Cloning", "PCL", "PCL seconds", "Target", "Result"]
    for name, dataset in DATASETS.items():
        if ours := store.load(name, "pcl"):
            (logger,), goal = store.load(name, "logger"), _goal(store, dataset)
            yield [
                dataset.title,
                f"{logger['steps']:,}",
                f"{logger['return']:,.1f}",
                _return_spread(store.load(name, "cloning")),
                _return_spread(ours),
                f"{_median(ours, 'cpu_seconds'):.1f}",
                *(["-", "not judged"] if math.isnan(goal) else [f"{goal:,.1f}", _verdict(_median(ours) >= goal)]),
            ]


def _online(store: Store) -> Rows:
    yield ["Online PCL", "Return", "Seconds"]
    for env_id in sorted({dataset.env_id for dataset in DATASETS.values()}):
        if runs := store.load(env_id, "online"):
            yield [env_id, _return_spread(runs), f"{_median(runs, 'cpu_seconds'):.1f}"]


def _race(store: Store) -> Rows:
    yield ["Logs", "Best peer", "Its best", "Its seconds", "PCL", "PCL seconds", "Ratio", "Return", "Target"]
    for name, dataset in DATASETS.items():
        if (peers := list(_peers(store, dataset))) and (ours := store.load(name, "pcl")):
            peer, seconds = (
                max(peers, key=lambda each: (each.best, -each.seconds_to_best)),
                _median(ours, "cpu_seconds"),
            )
            ratio, reached = peer.seconds_to_best / seconds, _reaches(_median(ours), peer.best)
            standing = "lower" if not reached else "level" if _reaches(peer.best, _median(ours)) else "higher"
            yield [
                dataset.title,
                peer.method,
                *(f"{value:,.1f}" for value in (peer.best, peer.seconds_to_best, _median(ours), seconds, ratio)),
                standing,
                _verdict(reached and ratio >= _SPEED_UP),
            ]


def _every_peer(store: Store) -> Rows:
    yield ["Logs", "Peer", "Best return", "Seconds to it", "Last return", "Updates", "Cap, seconds"]
    for dataset in DATASETS.values():
        for peer in _peers(store, dataset):
            figures = [f"{value:,.1f}" for value in (peer.best, peer.seconds_to_best, peer.last)]
            yield [dataset.title, peer.method, *figures, f"{peer.updates:,.0f}", f"{peer.cap:g}"]


def _demonstrations(store: Store) -> Rows:
    def steps_to(goal: float, run: Result) -> float:
        reached = (point for point, value in enumerate(run["curve"], 1) if value >= goal)
        return next(reached, math.inf) * demonstrations.EVERY

    yield ["Return to reach", "Steps alone", "Steps with demonstrations", "Ratio", "Halving"]
    groups = [store.load(demonstrations.ENV_ID, method) for method in ("alone", "shown")]
    for goal in (demonstrations.SOLVED, *_EASIER_GOALS) if all(groups) else ():
        alone, shown = ([steps_to(goal, run) for run in runs] for runs in groups)
        ratio = median(alone) / median(shown)
        yield [str(goal), _spread(alone, 0), _spread(shown, 0), f"{ratio:.1f}", _verdict(ratio >= 2)]


_TABLES = {
    "returns": _returns,
    "online": _online,
    "race": _race,
    "peers": _every_peer,
    "demonstrations": _demonstrations,
}


def rewrite(page: Path, store: Store) -> None:
    """Replace the table under each ``<!-- table: name -->`` line."""

    def table(match: re.Match[str]) -> str:
        header, *rows = _TABLES[match["name"]](store)
        lines = [f"| {' | '.join(row)} |\n" for row in (header, *rows)]
        return "".join([match["marker"], lines[0], "|" + "---|" * len(header) + "\n", *lines[1:]])

    page.write_text(re.sub(r"(?P<marker><!-- table: (?P<name>\w+) -->\n\n)(\|.*\n)*", table, page.read_text()))
