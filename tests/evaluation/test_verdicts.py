from dataclasses import replace

import numpy as np
import pytest
from gymnasium import spaces

from benchmarks.calibration import results
from benchmarks.calibration.cases import lucky_cases, simulated_cases
from sb3_pcl.episodes.fingerprints import fingerprints
from sb3_pcl.evaluation import evaluate_offline
from sb3_pcl.evaluation.evidence import DOUBLY_ROBUST, FITTED_Q, PER_DECISION, SIMULATION, Evidence, Measurement
from sb3_pcl.evaluation.verdict import judge
from tests.evaluation.problems import Chain, Rule, always, arms, bandit, slider


def holds(report, truth):
    return report.interval[0] <= truth <= report.interval[1]


@pytest.mark.parametrize("known", [True, False])
@pytest.mark.parametrize(("action", "verdict"), [(0, "worse"), (1, "better")])
def test_a_bandit(action, verdict, known):
    logs = arms(chances=(0.7, 0.3), known=known)
    report = evaluate_offline(always(action), logs)
    assert (report.verdict, report.reasons, report.horizon) == (verdict, (), 1)
    assert report.logged == pytest.approx(logs.returns.mean())
    assert holds(report, action) and np.ptp(report.interval) < 0.25
    assert [finding.name for finding in report.findings if finding.usable] == [FITTED_Q, PER_DECISION, DOUBLY_ROBUST]


def test_equal_actions_seldom_get_a_verdict_even_with_rare_rewards():
    reports = []
    for seed in range(60):
        logs = arms(600, means=(0, 0), chances=(0.8, 0.2), seed=seed)
        reports.append(evaluate_offline(always(1), replace(logs, rewards=logs.rewards > 2.326), held_out=True))
    assert sum(report.verdict != "cannot tell" for report in reports) <= 3
    assert sum(holds(report, 0.01) for report in reports) >= 54


@pytest.mark.parametrize(("action", "gamma", "verdict"), [(0, 1.0, "worse"), (1, 0.9, "better"), (0, 0.5, "better")])
def test_an_mdp_with_terminations_and_a_time_limit(action, verdict, gamma):
    report = evaluate_offline(always(action), Chain().logs(600), gamma)
    assert (report.verdict, report.horizon) == (verdict, Chain.limit)
    assert holds(report, Chain().value(action, gamma))
    assert report.logged == pytest.approx(Chain().value(0.5, gamma), rel=0.05)


def test_a_shorter_horizon_and_a_sampling_policy():
    coin = Rule(lambda states: np.random.random(len(states)) < 0.9)
    report = evaluate_offline(coin, Chain().logs(600), 1.0, deterministic=False, horizon=5)
    assert holds(report, Chain().value(0.9, 1.0, horizon=5)) and np.ptp(report.interval) < 0.4


@pytest.mark.parametrize(("gain", "verdict"), [(-0.3, "better"), (0.1, "worse")])
def test_continuous_states_and_actions(gain, verdict):
    report = evaluate_offline(Rule(lambda states: gain * states), slider(lambda _, noise: noise, 100), 1.0)
    truth = -7 / 3 * sum((1 + gain / 4) ** (2 * time) for time in range(15))  # x squared starts at 7/3 on average
    assert report.verdict == verdict and holds(report, truth)
    assert report.estimate == pytest.approx(truth, rel=0.1)


@pytest.mark.parametrize("known", [True, False])
def test_a_bandit_with_continuous_actions_in_any_units(known):
    rng = np.random.default_rng(0)
    contexts, doses = rng.uniform(20, 80, (2000, 1)), rng.uniform(0, 100, (2000, 1))
    rewards = rng.normal(-(((doses - contexts) / 50) ** 2), 0.1)[:, 0]
    densities = np.full(2000, 0.01) if known else None
    logs = bandit(contexts, doses, rewards, action_space=spaces.Box(0, 100, (1,)), action_probabilities=densities)
    report = evaluate_offline(Rule(lambda contexts: contexts + 10), logs)
    assert report.verdict == "better" and holds(report, -0.04) and np.ptp(report.interval) < 0.15


def unlogged_arm():
    return always(2), arms(means=(0, 1, 5), chances=(0.5, 0.5, 0))


def opposite_of_a_deterministic_logger():
    contexts = np.random.default_rng(0).normal(size=(1500, 12))
    return Rule(lambda rows: rows[:, 0] < 0), bandit(contexts, (contexts[:, 0] > 0) * 1, contexts[:, 0])


def unlogged_force():
    return always([-1.0]), slider(lambda _, noise: noise / 20)


def unlogged_states():
    return always([1.0]), slider(lambda positions, noise: np.where(positions > 2, -1, noise))


@pytest.mark.parametrize("make", [unlogged_arm, opposite_of_a_deterministic_logger, unlogged_force, unlogged_states])
def test_what_the_logs_do_not_show_gets_no_verdict(make):
    report = evaluate_offline(*make())
    assert report.verdict == "cannot tell" and report.coverage < 0.8
    assert "Coverage falls short" in report.reasons[0]


@pytest.mark.parametrize("episodes", [1, 2, 3, 9])
def test_too_few_episodes(episodes):
    for policy, logs in [(always(1), Chain().logs(episodes)), (always([0.0]), slider(lambda _, a: a, episodes, 2))]:
        report = evaluate_offline(policy, logs)
        assert report.verdict == "cannot tell" and f"too few episodes: {episodes}" in report.reasons[0]


def test_too_few_steps_like_the_policy_and_wrong_probabilities():
    assert "Log more, until" in evaluate_offline(always(1), arms(300, chances=(0.96, 0.04))).reasons[0]
    logs = replace(arms(), action_probabilities=np.full(2000, 0.1))
    assert "Check the logged probabilities" in evaluate_offline(always(1), logs).reasons[0]


def test_logged_probabilities_expose_a_hidden_reason_behind_the_loggers_choices():
    rng = np.random.default_rng(0)
    healthy = rng.random(4000) < 0.5
    chance_of_one = np.where(healthy, 0.9, 0.1)
    actions = (rng.random(4000) < chance_of_one) * 1
    chances = np.where(actions, chance_of_one, 1 - chance_of_one)
    logs = bandit(np.zeros((4000, 1)), actions, healthy * 1.0, action_probabilities=chances)
    report = evaluate_offline(always(1), logs)
    assert report.findings[0].estimate > 0.85
    assert report.verdict == "cannot tell" and holds(report, 0.5)


@pytest.mark.parametrize(
    ("measurements", "reason"),
    [
        ({SIMULATION: Measurement(8, 1, 1), FITTED_Q: Measurement(3, 1, 1)}, "The estimators disagree"),
        ({SIMULATION: Measurement(8, 4, 4)}, "The fit has not settled"),
        ({SIMULATION: Measurement(5.5, 1, 1)}, "about 8 times as many episodes"),
    ],
)
def test_reasons(measurements, reason):
    evidence = Evidence(Measurement(5, 0.1, 0), measurements, SIMULATION, coverage=1, support=1)
    judgement = judge(evidence, "held out", episodes=100, one_step=False, bounds=(0, 10))
    assert judgement.verdict == "cannot tell" and reason in judgement.reasons[0]


@pytest.mark.parametrize("case", list(lucky_cases(seed=1, rows=1000)), ids=lambda case: case.logs)
def test_a_policy_fitted_to_the_luck_of_the_logs_is_not_flattered(case):
    report = evaluate_offline(case.model, case.episodes)
    assert report.verdict == "cannot tell"
    assert report.estimate < report.logged + np.ptp(report.logged_interval)


def test_a_models_record_of_its_episodes_overrules_the_callers_word():
    case = list(lucky_cases(seed=1))[1]
    assert evaluate_offline(case.model, case.episodes, held_out=True).verdict == "better"  # a false word is believed
    case.model.logged_episodes = fingerprints(case.episodes)
    report = evaluate_offline(case.model, case.episodes, held_out=True)
    assert report.verdict == "cannot tell" and "split()" in report.reasons[0] and "2,000 episodes" in report.notes[0]
    case.model.logged_episodes = fingerprints(arms(10))
    assert evaluate_offline(case.model, case.episodes).verdict == "better"


@pytest.mark.slow
def test_the_calibration_benchmark_runs(tmp_path):
    cases = simulated_cases(tmp_path, 0, lambda task: task == "table bandit")
    results.write(tmp_path / "results.csv", map(results.judged, cases))
    rows = results.read(tmp_path / "results.csv")
    assert len(rows) == 13 and "| table bandit | 0 of 13 (0.0%) |" in results.table(rows)
