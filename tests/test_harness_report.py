"""Records, statistics and the report, on made-up runs whose answers can be worked out on paper."""

import itertools
import json
import math
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
from markdown_it import MarkdownIt

from benchmarks.harness.algorithms import parse_algorithm
from benchmarks.harness.records import Evaluation, Run, Setup, first_solved
from benchmarks.harness.report import write_report
from benchmarks.harness.setups import installed_versions, make_setup, source_hash
from benchmarks.harness.statistics import aligned_returns, iqm_with_interval, median_to_solve
from benchmarks.harness.store import Store
from benchmarks.harness.tables import runs_table
from benchmarks.harness.tasks import TASKS, Task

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


def runs_with_returns(all_returns, algorithm, seconds_apart):
    setup = runs_solved_at([1], algorithm, task=replace(TASK, threshold=None))[0].setup
    return [Run(setup, seed, "finished", curve=curve(own, seconds_apart)) for seed, own in enumerate(all_returns)]


def test_without_a_threshold_the_race_is_to_the_peers_median_final_return(tmp_path):
    # The peer ends at 5, 6 and 9, and first sees 6 never, at its second evaluation and at its third.
    peer = runs_with_returns([[0, 1, 2, 5], [0, 7, 3, 6], [0, 0, 6, 9]], "dqn", seconds_apart=10)
    ours = runs_with_returns([[6, 0, 0], [5, 8, 0], [0, 0, 0]], "pcl", seconds_apart=2.5)
    stuck = runs_with_returns([[5, 5, 5]], "reinforce", seconds_apart=1)
    about_peer = "| DQN | 6 | 400 steps, 40 s | 300 steps, 30 s |"
    assert f"{about_peer} - | - | - |" in report_on(peer, tmp_path)
    report = report_on(ours + stuck, tmp_path)
    assert f"{about_peer} PCL: 200 steps, 5 s | 8.00x | 6.00x |" in report
    assert f"{about_peer} REINFORCE: never | - | - |" in report


def test_a_peer_whose_runs_all_crashed_has_no_final_return(tmp_path):
    (run,) = runs_with_returns([[]], "dqn", seconds_apart=1)
    assert "Final return" not in report_on([replace(run, status="crashed", reason="a fault")], tmp_path)


def setup_for(algorithm, env_id):
    task = TASKS[env_id]  # not load_task: MuJoCo may not be installed, and only the spaces' kinds matter
    return make_setup(algorithm, "", task, gym.make("CartPole-v1"), stop_when_solved=False)


@pytest.mark.parametrize(
    ("algorithm", "env_id", "policy", "source"),
    [
        ("pcl", "Recall-v0", "MlpLstmPolicy", "defaults"),
        ("pcl", "MinAtarBreakout-v0", "CnnPolicy", "defaults"),
        ("pcl", "MaskedTaxi-v0", "MlpPolicy", "defaults"),
        ("ppo", "Recall-v0", "MlpPolicy", "defaults"),
        ("ppo-lstm", "CartPole-v1", "MlpLstmPolicy", "defaults"),
        ("ppo-lstm", "CartPoleNoVel-v1", "MlpLstmPolicy", "RL Zoo"),
        ("ppo-lstm", "Copy-v0", "MlpLstmPolicy", "benchmarks/peers.yml"),
        ("sac", "Hopper-v5", "MlpPolicy", "RL Zoo for Hopper-v4"),
    ],
)
def test_the_task_picks_the_policy_and_the_report_names_the_settings_source(algorithm, env_id, policy, source):
    setup = setup_for(algorithm, env_id)
    assert setup.settings["policy"] == policy
    assert f"| {setup.label} | {source} | 0 |" in runs_table([[Run(setup, 0, "finished")]])


def test_a_run_depends_on_its_own_environments_file_only():
    sources = [name for name in installed_versions("ppo", TASKS["Copy-v0"]) if name.endswith("source")]
    assert sources == ["benchmarks.envs.tapes source"]


def test_a_run_stored_before_tasks_had_needs_is_still_current(tmp_path):
    setup, store = setup_for("ppo", "CartPole-v1"), Store(tmp_path)
    store.save(Run(setup, 0, "finished"))
    path = next(tmp_path.rglob("0.json"))
    saved = json.loads(path.read_text())
    del saved["setup"]["origin"], saved["setup"]["task"]["needs"], saved["setup"]["task"]["source"]
    path.write_text(json.dumps(saved))
    assert store.load(setup)[0].setup == setup
