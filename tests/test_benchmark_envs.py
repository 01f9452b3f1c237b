"""The benchmark's own environments, against their written rules and against the environments they derive from."""

import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from sb3_contrib.common.maskable.utils import get_action_masks

from benchmarks.envs import expert_episodes

LEFT, RIGHT = 0, 1
ANSWERS = {
    "Copy-v0": lambda tape: tape,
    "DuplicatedInput-v0": lambda tape: tape[::2],
    "Reverse-v0": lambda tape: tape[::-1],
}


@pytest.mark.filterwarnings("ignore:.*infinity")  # CartPole's own bounds
@pytest.mark.parametrize("env_id", ["MaskedTaxi-v0", "CartPoleNoVel-v1", "Recall-v0", "MinAtarBreakout-v0", *ANSWERS])
def test_gymnasiums_contract(env_id):
    check_env(gym.make(env_id).unwrapped, skip_render_check=True)


def test_taxi_allows_exactly_the_actions_that_change_the_state():
    env, original = gym.make("MaskedTaxi-v0"), gym.make("Taxi-v4").unwrapped
    rng = np.random.default_rng(0)
    state, _ = env.reset(seed=0)
    for step in range(1, 201):
        mask = get_action_masks(env)
        assert mask.dtype == bool
        assert mask.tolist() == [original.P[state][action][0][1] != state for action in range(6)]
        state, _, _, truncated, _ = env.step(rng.choice(np.flatnonzero(mask[:5])))  # never drops off
        assert truncated == (step == 200)


_SAME_AS_CARTPOLE = """
import gymnasium as gym, {}, {}
blind, sighted = gym.make("CartPoleNoVel-v1"), gym.make("CartPole-v1")
seen, state = blind.reset(seed=0)[0], sighted.reset(seed=0)[0]
for _ in range(500):
    assert seen.tolist() == [state[0], 0, state[2], 0] and seen.dtype == state.dtype
    action = int(state @ [0.1, 0.5, 10, 2] > 0)
    (seen, *outcome), (state, *expected) = blind.step(action), sighted.step(action)
    assert outcome == expected
assert outcome[:3] == [1, False, True]
"""


@pytest.mark.slow
@pytest.mark.parametrize("order", [1, -1])
def test_cartpole_loses_only_its_velocities_whoever_registers_it_last(order):
    script = _SAME_AS_CARTPOLE.format(*["benchmarks.envs", "rl_zoo3.import_envs"][::order])
    subprocess.run([sys.executable, "-c", script], check=True, cwd=Path(__file__).parents[1])


@pytest.mark.parametrize(("arguments", "delay"), [({}, 20), ({"delay": 0}, 0), ({"delay": 3}, 3)])
def test_recall_pays_for_the_cue_at_go_and_ignores_earlier_actions(arguments, delay):
    env, cues = gym.make("Recall-v0", **arguments), set()
    for seed in range(40):
        cue, _ = env.reset(seed=seed)
        cues.add(cue)
        waiting = [env.step(env.action_space.sample())[:4] for _ in range(delay + 1)]
        assert waiting == [(4, 0, False, False)] * delay + [(5, 0, False, False)]
        assert env.step(seed % 4)[1:4] == (1 if seed % 4 == cue else -1, True, False)
    assert cues == {0, 1, 2, 3}


def read_tape(env, seed):
    """Walk to the first blank, then start the same episode again."""
    tape = [env.reset(seed=seed)[0]]
    while tape[-1] != env.observation_space.n - 1:
        tape.append(env.step([RIGHT, 0, 0])[0])
    env.reset(seed=seed)
    return tape[:-1]


@pytest.mark.parametrize("env_id", ANSWERS)
@pytest.mark.parametrize("seed", range(3))
def test_a_tape_episode_ends_at_the_last_symbol_a_wrong_one_or_the_deadline(env_id, seed):
    env = gym.make(env_id)
    tape = read_tape(env, seed)
    answer, blank = ANSWERS[env_id](tape), env.observation_space.n - 1
    if env_id == "DuplicatedInput-v0":
        assert tape[::2] == tape[1::2]
    steps = [env.step([LEFT, 1, symbol])[:3] for symbol in answer]
    assert steps == [(blank, 1, False)] * (len(answer) - 1) + [(blank, 1, True)]

    env.reset(seed=seed)
    assert env.step([RIGHT, 1, (answer[0] + 1) % blank])[1:4] == (-0.5, True, False)

    env.reset(seed=seed)
    allowed = len(tape) + len(answer) + 4
    assert [env.step([LEFT, 0, 0])[1:3] for _ in range(allowed + 1)] == [(0, False)] * allowed + [(-1, True)]


@pytest.mark.parametrize(
    ("env_id", "perfect"),
    [("Copy-v0", range(8, 13)), ("DuplicatedInput-v0", range(4, 7)), ("Reverse-v0", range(2, 5)), ("Recall-v0", [1])],
)
def test_experts_are_perfect_and_clear_the_threshold_by_three_standard_errors(env_id, perfect):
    episodes = expert_episodes(env_id, 100)
    assert len(episodes.returns) == 100
    assert set(episodes.returns) == set(perfect)
    highest_safe = np.mean(perfect) - 3 * np.std(perfect) / np.sqrt(100)
    assert 0.9 * np.mean(perfect) < gym.spec(env_id).reward_threshold <= highest_safe


def test_breakout_is_minatars_game_whatever_was_played_before():
    from minatar.gym import BaseEnv

    env = gym.make("MinAtarBreakout-v0")
    assert (env.observation_space.shape, env.observation_space.dtype, env.action_space.n) == ((10, 10, 4), bool, 3)
    rng = np.random.default_rng(0)
    for seed in range(50):
        original, ended = BaseEnv("breakout", use_minimal_action_set=True), False
        np.testing.assert_equal(env.reset(seed=seed), original.reset(seed=seed))
        while not ended:
            action = rng.integers(3)
            np.testing.assert_equal(step := env.step(action), original.step(action))
            ended = step[2]


@pytest.mark.parametrize(
    ("env_id", "arguments"),
    [("Recall-v0", {"delay": -1}), ("Copy-v0", {"lengths": (0, 3)}), ("Reverse-v0", {"base": 1})],
)
def test_impossible_sizes_are_refused(env_id, arguments):
    with pytest.raises(ValueError, match="must be"):
        gym.make(env_id, **arguments)
