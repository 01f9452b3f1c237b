"""Records, statistics and the report, on made-up runs whose answers can be worked out on paper."""

import itertools
import math
from dataclasses import replace

import numpy as np
import pytest
from markdown_it import MarkdownIt

from benchmarks.harness.algorithms import parse_algorithm
from benchmarks.harness.records import Evaluation, Run, Setup, first_solved
from benchmarks.harness.report import write_report
from benchmarks.harness.setups import installed_versions, source_hash
from benchmarks.harness.statistics import aligned_returns, iqm_with_interval, median_to_solve
from benchmarks.harness.store import Store
from benchmarks.harness.tasks import Task

TASK = Task("Made-Up-v0", threshold=1.0, eval_every=100)


def curve(returns, seconds_apart=1.0):
    return [Evaluation(100 * n, seconds_apart * n, 0.0, value) for n, value in enumerate(returns, 1)]


def runs_solved_at(evaluations, algorithm="pcl", seconds_apart=1.0, task=TASK, arguments=""):
    """One run for each entry: the evaluation, counted from 1, at which it solves the task, or None."""
    setup = Setup(task, algorithm, arguments, {}, algorithm != "pcl", False, {"torch": "2"})
    curves = [curve([0, 0, 0] if at is None else [0] * (at - 1) + [1] * 3, seconds_apart) for at in evaluations]
    return [Run(setup, seed, "finished", curve=points) for seed, points in enumerate(curves)]


def report_on(runs, folder):
    store = Store(folder / "results")
    for run in runs:
        store.save(run)
    write_report(store, folder / "page.md")
    return (folder / "page.md").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("returns", "steps"),
    [([1, 1, 1], 100), ([1, 1, 0, 1, 2, 1, 0], 400), ([0, 1, 1], None), ([1, 0, 1, 0, 1], None), ([], None)],
)
def test_solved_is_the_first_of_three_in_a_row(returns, steps):
    assert getattr(first_solved(curve(returns), 1.0), "steps", None) == steps


def test_unsolved_runs_count_in_the_median():
    assert median_to_solve(runs_solved_at([1, 2, 9, None, None]), "steps") == 900
    assert median_to_solve(runs_solved_at([1, None, None]), "steps") == math.inf


def test_iqm_and_its_interval_match_the_exhaustive_bootstrap():
    values = [1.0, 2.0, 4.0, 8.0, 100.0]
    every_resample = sorted(sum(sorted(draw)[1:4]) / 3 for draw in itertools.product(values, repeat=5))
    mean, low, high = iqm_with_interval(np.array(values))
    assert mean == pytest.approx((2 + 4 + 8) / 3)
    assert np.quantile(every_resample, 0.015) <= low <= np.quantile(every_resample, 0.035)
    assert np.quantile(every_resample, 0.965) <= high <= np.quantile(every_resample, 0.985)


def test_an_unsolved_run_opens_the_interval():
    mean, _, high = iqm_with_interval(np.array([1.0, 2.0, 4.0, math.inf]))
    assert (mean, high) == (3, math.inf)


def test_a_run_that_ended_keeps_its_last_return():
    steps, returns = aligned_returns(runs_solved_at([1, 3]), "steps")
    assert steps.tolist() == [100, 200, 300, 400, 500]
    assert returns.T.tolist() == [[1, 1, 1, 1, 1], [0, 0, 1, 1, 1]]


def test_the_race_is_against_the_peer_with_the_fewest_median_seconds(tmp_path):
    ours = runs_solved_at([1, 2, 3])  # 200 steps, 2 s
    fastest = runs_solved_at([10, 12, None], "a2c", seconds_apart=0.25)  # 1,200 steps, 3 s
    thriftiest = runs_solved_at([1, 1, 1], "dqn", seconds_apart=50)  # 100 steps, 50 s
    lucky_once = runs_solved_at([1, None, None], "ppo", seconds_apart=0.01)
    report = report_on(ours + fastest + thriftiest + lucky_once, tmp_path)
    assert "| PCL: 200 steps, 2 s | A2C: 1,200 steps, 3 s | 6.00x | 1.50x | DQN: 100 steps, 50 s | 0.50x |" in report
    assert "| PPO | 1/3 | ∞ | ∞ |" in report
    assert "| A2C | RL Zoo | 0-2 |" in report
    assert (tmp_path / "page-plots" / "Made-Up-v0.png").read_bytes().startswith(b"\x89PNG")


def test_the_report_replaces_only_its_own_part_of_a_page(tmp_path):
    (tmp_path / "page.md").write_text("Prose before.\n")
    first = report_on(runs_solved_at([1]), tmp_path)
    (tmp_path / "page.md").write_text(first + "Prose after.\n", encoding="utf-8")
    second = report_on(runs_solved_at([2]), tmp_path)
    assert second.startswith("Prose before.\n") and second.endswith("Prose after.\n")
    assert "| 1/1 | 200 |" in second and "| 1/1 | 100 |" not in second


def test_users_text_stays_text_in_pages_plots_and_file_names(tmp_path):
    runs = runs_solved_at([1], task=replace(TASK, env="../../<i>$\\bad$|_x_"), arguments="name='[a](b)|*c*'")
    runs.append(Run(runs[0].setup, 1, "crashed", "<script>\n# title"))
    html = MarkdownIt().enable("table").render(report_on(runs, tmp_path))
    assert "<h2>../../&lt;i&gt;$\\bad$|_x_</h2>" in html
    assert "<td>PCL (name='[a](b)|*c*')</td>" in html
    assert "&lt;script&gt; # title" in html
    assert Store(tmp_path / "results").load_all() == [runs]
    assert len(list((tmp_path / "page-plots").iterdir())) == 1


def test_the_report_refuses_to_pool_different_versions(tmp_path):
    old, new = runs_solved_at([1, 1])
    with pytest.raises(ValueError, match="differ in torch"):
        report_on([old, replace(new, setup=replace(new.setup, versions={"torch": "3"}))], tmp_path)


def test_the_report_refuses_to_compare_different_thresholds(tmp_path):
    with pytest.raises(ValueError, match="evaluated in different ways"):
        report_on(runs_solved_at([1]) + runs_solved_at([1], "a2c", task=replace(TASK, threshold=0.5)), tmp_path)


def test_a_damaged_result_is_named(tmp_path):
    report_on(runs_solved_at([1]), tmp_path)
    next(tmp_path.rglob("0.json")).write_text('{"setup": 1}')
    with pytest.raises(ValueError, match=r"0\.json is not a benchmark result"):
        report_on([], tmp_path)


def test_only_our_algorithms_depend_on_our_source():
    assert installed_versions("pcl-paper", TASK)["sb3_pcl source"] == source_hash("sb3_pcl")
    assert "sb3_pcl source" not in installed_versions("ppo", TASK)


def test_the_source_hash_follows_an_edit(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    module = tmp_path / "edited_package" / "inner" / "module.py"
    module.parent.mkdir(parents=True)
    hashes = []
    for source in ("x = 1", "x = 2", "x = 1"):
        module.write_text(source)
        hashes.append(source_hash("edited_package"))
    assert hashes[0] == hashes[2] != hashes[1]


def test_arguments_name_the_same_variant_however_they_are_spelled():
    assert parse_algorithm("PPO:n_steps=8,gamma=.90") == ("ppo", "gamma=0.9, n_steps=8")
