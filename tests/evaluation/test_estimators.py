import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from sb3_pcl.evaluation.acting import Candidate
from sb3_pcl.evaluation.fitted_q import KernelFit, KernelQ, Table, TableQ
from sb3_pcl.evaluation.importance import doubly_robust, importance_weights, per_decision
from sb3_pcl.evaluation.regression import Geometry, Kernel, Ridge, predicted
from sb3_pcl.evaluation.steps import Timeline, default_horizon
from sb3_pcl.evaluation.uncertainty import balanced_halves, margin_of_refits, student, winners_curse
from tests.evaluation.problems import Chain, always

LENGTHS = st.lists(st.integers(1, 6), min_size=1, max_size=8).map(np.array)
SEEDS = st.integers(0, 10**6)


def plain_per_decision(rewards, ratios, lengths, gamma, horizon, counts):
    """For episodes that terminate or reach the longest length. Episode i counts ``counts[i]`` times."""
    episodes = list(zip(np.split(rewards, lengths.cumsum()), np.split(ratios, lengths.cumsum()), counts, strict=False))
    value = 0.0
    for time in range(min(horizon, lengths.max())):
        weights = [count * own_ratios[: time + 1].prod() for _, own_ratios, count in episodes]
        earned = [own_rewards[time] if time < len(own_rewards) else 0.0 for own_rewards, *_ in episodes]
        value += gamma**time * np.dot(weights, earned) / sum(weights) if sum(weights) else 0.0
    return value


@given(LENGTHS, SEEDS, st.sampled_from([0.0, 0.7, 1.0]), st.integers(1, 8))
def test_per_decision_and_its_effects_match_a_plain_loop(lengths, seed, gamma, horizon):
    rng = np.random.default_rng(seed)
    timeline = Timeline(lengths, (lengths < lengths.max()) | (rng.random(len(lengths)) < 0.5), gamma, horizon)
    rewards, ratios = rng.normal(size=lengths.sum()), rng.choice([0, 0.5, 1, 3], lengths.sum())
    estimate = per_decision(rewards, importance_weights(ratios, timeline), timeline)

    def plain(counts):
        return plain_per_decision(rewards, ratios, lengths, gamma, horizon, counts)

    assert estimate.value == pytest.approx(plain(np.ones(len(lengths))))
    slopes = [(plain(1 + nudge) - plain(1 - nudge)) / 2e-5 for nudge in 1e-5 * np.eye(len(lengths))]
    assert estimate.effects == pytest.approx(slopes, abs=1e-6)


def test_an_episode_cut_off_early_is_not_taken_to_earn_nothing():
    # All three reach the second step; there one terminates and one is cut off, whose like goes on to earn 1 more.
    timeline = Timeline(np.array([2, 2, 3]), np.array([True, False, False]), 1.0, 3)
    assert per_decision(np.ones(7), importance_weights(np.ones(7), timeline), timeline).value == pytest.approx(
        2 + 2 / 3
    )


def test_weights_stay_finite_on_long_episodes_and_refuse_a_wrong_shape():
    timeline = Timeline(np.array([5000, 5000]), np.zeros(2, bool), 1.0, 5000)
    assert per_decision(np.ones(10_000), importance_weights(np.full(10_000, 9.0), timeline), timeline).value == 5000
    with pytest.raises(ValueError, match="one for each step"):
        importance_weights(np.ones((10_000, 1)), timeline)


@pytest.fixture(scope="module")
def chain():
    logs = Chain().logs(3000, chance_of_one=0.8)
    steps = Candidate(always(1), logs, True).steps(Timeline(logs.lengths, logs.terminated, 0.9, Chain.limit))
    return steps, (logs.actions == 1) / logs.action_probabilities, Chain().value(1, 0.9)


@pytest.mark.parametrize("kind", ["table", "kernel"])
def test_fitted_q_finds_the_exact_value_at_every_time(chain, kind):
    steps, rng = chain[0], np.random.default_rng(0)
    everything, start = np.arange(len(steps.rows)), steps.starts[:1]
    if kind == "table":
        q = TableQ(Table.of(steps), everything, Chain.limit)
    else:
        q = KernelQ(KernelFit(Geometry(steps, rng), everything, 1.0, rng), Chain.limit)
    for time in (0, 9, 12):
        assert q(start, steps.chosen(start), time) == pytest.approx(Chain().value(1, 0.9, 12 - time), rel=0.03)


@pytest.mark.parametrize("wrong", ["fit", "weights"])
def test_doubly_robust_survives_either_part_being_wrong(chain, wrong):
    steps, ratios, truth = chain
    fitted = TableQ(Table.of(steps), np.arange(len(steps.rows)), Chain.limit)

    def q(*arguments):
        return fitted(*arguments) * (2 if wrong == "fit" else 1)

    later = q(steps.rows + 1, steps.chosen(steps.rows + 1), steps.times + 1)
    errors = steps.rewards + 0.9 * steps.continues * later - q(steps.rows, np.arange(len(steps.rows)), steps.times)
    weights = importance_weights(np.ones_like(ratios) if wrong == "weights" else ratios, steps)
    estimate = doubly_robust(q(steps.starts, steps.chosen(steps.starts)), errors, weights, steps)
    assert estimate.value == pytest.approx(truth, rel=0.05)


def test_ridge_follows_a_signal_and_ignores_noise():
    rng = np.random.default_rng(0)
    points, fresh = rng.uniform(-1, 1, (2, 1000, 1)).astype(np.float32)
    kernel = Kernel(points, 1.0, rng)
    weights = Ridge(kernel, kernel(points)).weights(np.column_stack([np.sin(4 * points), rng.normal(size=1000)]))
    signal, noise = predicted(kernel(fresh), weights).T
    assert signal == pytest.approx(np.sin(4 * fresh[:, 0]), abs=0.01)
    assert noise.std() < 0.1


@given(st.integers(2, 30), SEEDS)
def test_halves_are_balanced_and_never_empty(episodes, seed):
    halves = balanced_halves(episodes, 8, np.random.default_rng(seed))
    assert (halves.sum(0) == 4).all()
    assert (abs(halves.sum(1) - episodes / 2) <= 0.5).all()


def test_margins_of_refits_hold_the_truth_about_95_times_in_100():
    rng, held = np.random.default_rng(0), []
    for _ in range(1000):
        sample = rng.normal(size=100)
        means = np.array([sample[half].mean() for half in balanced_halves(100, 8, rng)])
        held.append(abs(means.mean()) <= margin_of_refits(means))
    assert 0.94 <= np.mean(held) <= 0.985


@pytest.mark.parametrize("freedom", [1, 2, 3, 7, 30, 10_000])
def test_student(freedom):
    assert student(freedom) == pytest.approx(stats.t.ppf(0.975, freedom), rel=0.01)


@pytest.mark.parametrize("actions", [2, 4, 10])
def test_winners_curse_is_the_luck_among_equal_actions_and_nothing_beside_a_clear_best(actions):
    rng, states = np.random.default_rng(0), np.arange(3000)
    luck, noise = rng.normal(size=(3000, actions)), rng.normal(size=(24, 3000, actions))
    refits, visits = luck + noise - noise.mean(0), np.full(3000, 1 / 3000)
    assert 1 <= winners_curse(refits, refits[:, states, luck.argmax(1)], visits) / luck.max(1).mean() <= 1.25
    refits[..., 0] += 20
    assert winners_curse(refits, refits[..., 0], visits) == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize(
    ("lengths", "terminated", "gamma", "expected"),
    [
        ([1, 1], [True, True], 0.99, 1),
        ([5, 200], [True, False], 0.99, 200),
        ([5, 9], [False, True], 0.5, 10),  # 0.5 ** 10 is the first power below a thousandth
        ([5, 30], [True, True], 0.5, 30),
        ([5, 9], [True, True], 1.0, 1000),
    ],
)
def test_default_horizon(lengths, terminated, gamma, expected):
    assert default_horizon(np.array(lengths), np.array(terminated), gamma) == expected
