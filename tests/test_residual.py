"""The path residual and its gradient, against plain loops."""

import copy

import numpy as np
import pytest
import torch as th
from hypothesis import given
from hypothesis import strategies as st

from sb3_pcl import PCL
from sb3_pcl.consistency import path_sums, returns_to_go
from sb3_pcl.optimizing import descend
from sb3_pcl.residual import Objective, Paths
from tests.envs import Tabular

GAMMA = 0.9
steps = st.lists(st.tuples(st.floats(-9, 9), st.sampled_from([0.0, 0.5, 1.0])), min_size=1, max_size=40)


@given(steps, st.integers(1, 50))
def test_sums_along_links_match_a_loop(steps, depth):
    errors, links = th.tensor(steps, dtype=th.float64).T
    links[-1] = 0

    def loop(start, left):
        return 0.0 if left == 0 or start == len(steps) else errors[start] + links[start] * loop(start + 1, left - 1)

    np.testing.assert_allclose(path_sums(errors, links, depth), [loop(t, depth) for t in range(len(steps))], atol=1e-9)
    np.testing.assert_allclose(returns_to_go(errors, links), [loop(t, 99) for t in range(len(steps))], atol=1e-9)


def test_a_case_worked_by_hand():
    sums = path_sums(th.tensor([1.0, 2.0, 4.0, 8.0]), th.tensor([0.5, 0.5, 0.0, 0.0]), depth=2)
    assert sums.tolist() == [2.0, 4.0, 4.0, 8.0]


def test_a_column_is_not_broadcast():
    with pytest.raises(ValueError, match=r"\(N,\)"):
        path_sums(th.zeros(3, 1), th.zeros(3), 2)


@pytest.fixture(scope="module")
def model():
    """A little trained, so that the live and the lagged network differ."""
    return PCL("MlpPolicy", Tabular(stochastic=True, limit=9), tau=0.05, learning_starts=50, seed=0).learn(300)


def tables(policy, network):
    log_probs, values, _ = policy.estimates(network, policy.encode(th.arange(4)))
    return log_probs[:, 0], values


def paths(batch, depth):
    """For each step, the (state, action, reward, next state, alive) of the path that starts there."""
    states = batch.observations[0]
    for start in range(len(batch.rewards)):
        path = []
        for t in range(start, start + depth):
            path.append((states[t], batch.actions[t, 0], batch.rewards[t], states[batch.successors[t]], batch.alive[t]))
            if not batch.linked[t]:
                break
        yield path


def published_inconsistency(policy, path, trust=0.0):
    (log_pi, values), lagged_log_pi = tables(policy, policy.live), tables(policy, policy.lagged)[0]
    temperature, scale = policy.calibration.temperature, policy.calibration.scale
    total = -values[path[0][0]] + GAMMA ** len(path) * path[-1][4] * values[path[-1][3]]
    for t, (state, action, reward, _, _) in enumerate(path):
        penalty = log_pi[state, action] - trust * lagged_log_pi[state, action]
        total = total + GAMMA**t * (reward / scale - temperature * penalty)
    return total


def default_residual(policy, path, trust, decay, entropy, impatience):
    (log_pi, values), (live_log_pi, live_values) = tables(policy, policy.lagged), tables(policy, policy.live)
    temperature, scale, correction = policy.calibration.temperature, policy.calibration.scale, 0.0
    for state, action, reward, following, alive in reversed(path):
        excess = -log_pi[state].exp().dot(log_pi[state]) - entropy
        bonus = temperature * (trust * log_pi[state, action] - (1 - trust) * (entropy + impatience * excess))
        target = reward / scale + bonus + GAMMA * alive * values[following] + GAMMA * correction
        trace = decay * (log_pi[state, action] - log_pi[state].max()).exp().sqrt()
        correction = trace * (target - values[state] - temperature * log_pi[state, action])
    return target - live_values[state] - temperature * live_log_pi[state, action]


def assert_same_with_gradients(policy, residuals, expected):
    expected = th.stack(expected)
    th.testing.assert_close(residuals, expected, atol=1e-5, rtol=1e-4)
    gradients = (
        th.autograd.grad(each.square().mean(), list(policy.live.parameters())) for each in (residuals, expected)
    )
    th.testing.assert_close(*gradients, atol=1e-5, rtol=1e-3)


@pytest.mark.parametrize("trust", [0.0, 0.5])
def test_the_full_gradient_is_the_published_one(model, trust):
    batch, policy = model.replay_buffer.sample_episodes(6, None, 0.0, 0.0), model.policy
    objective = Objective(GAMMA, 3, trace_decay=None, trust=trust, full_gradient=True, centre_entropy=False)
    expected = [published_inconsistency(policy, path, trust) for path in paths(batch, 3)]
    assert_same_with_gradients(policy, Paths(policy, batch, objective).residuals().residuals, expected)


@pytest.mark.parametrize(("impatience", "first", "stride"), [(0, 0, 1), (4, 0, 1), (4, 1, 4), (0, 4, 5)])
def test_the_default_gradient_reaches_only_the_first_step(model, impatience, first, stride):
    batch, policy = model.replay_buffer.sample(48), model.policy
    objective = Objective(GAMMA, 8, 0.9, trust=0.8, full_gradient=False, centre_entropy=True, impatience=impatience)
    log_pi = tables(policy, policy.lagged)[0][batch.observations[0][:48]]
    entropy = -(log_pi.exp() * log_pi).sum(1).mean()
    expected = [default_residual(policy, path, 0.8, 0.9, entropy, impatience) for path in paths(batch, 8)]
    residuals = Paths(policy, batch, objective).residuals(first, stride).residuals
    assert_same_with_gradients(policy, residuals, expected[first::stride])


def test_without_its_additions_the_default_residual_is_the_published_one(model):
    batch, policy = model.replay_buffer.sample(48), copy.deepcopy(model.policy)
    policy.follow_live(lagged_rate=1.0, average_rate=1.0)
    objective = Objective(GAMMA, 8, trace_decay=None, trust=0.0, full_gradient=False, centre_entropy=False)
    expected = th.stack([published_inconsistency(policy, path) for path in paths(batch, 8)])
    th.testing.assert_close(Paths(policy, batch, objective).residuals().residuals, expected, atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("options", [{}, {"betas": (0.5, 0.9), "eps": 1e-3}, {"weight_decay": 0.1}, {"amsgrad": True}])
def test_descend_steps_as_torch_does(options):
    ours, theirs = (th.nn.Parameter(th.linspace(-1, 2, 7)) for _ in range(2))
    our_adam, their_adam = th.optim.Adam([ours], 0.1, fused=True, **options), th.optim.Adam([theirs], 0.1, **options)
    for _ in range(10):
        descend(our_adam, ours.pow(4).sum())
        their_adam.zero_grad(), theirs.pow(4).sum().backward(), their_adam.step()
    th.testing.assert_close(ours, theirs)


def test_descend_steps_a_convolution_whose_gradient_comes_in_another_layout():
    ours, images = th.nn.Conv2d(4, 8, 3), th.randn(5, 6, 6, 4).permute(0, 3, 1, 2)
    theirs = copy.deepcopy(ours)
    our_adam, their_adam = th.optim.Adam(ours.parameters(), 0.1, fused=True), th.optim.Adam(theirs.parameters(), 0.1)
    for _ in range(3):
        descend(our_adam, ours(images).square().mean())
        their_adam.zero_grad(), theirs(images).square().mean().backward(), their_adam.step()
    th.testing.assert_close(ours.weight, theirs.weight)
