"""The type itself, and ``from_arrays``."""

import dataclasses
import io
import json
import pickle
import zipfile

import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st

from sb3_pcl.episodes import Episodes


def arrays(lengths=(3, 1, 2), endings=(True, False, True)):
    """The arguments of ``from_arrays``. Step t of episode e has the observation, and the reward, 10 e + t."""
    states = np.concatenate([10.0 * episode + np.arange(length) for episode, length in enumerate(lengths)])
    last = np.isin(np.arange(len(states)), np.cumsum(lengths) - 1)
    return {
        "observations": states[:, None].astype(np.float32),
        "actions": states.astype(int) % 2,
        "rewards": states.astype(np.float32),
        "terminated": last & np.repeat(endings, lengths),
        "truncated": last,
        "next_observations": states[:, None] + 1,
    }


@settings(derandomize=True, max_examples=50, deadline=None, database=None)
@given(st.lists(st.tuples(st.integers(1, 6), st.booleans()), min_size=2, max_size=6), st.floats(0.01, 0.99))
def test_episodes_survive_reading_saving_and_splitting(unpack, episodes, share):
    expected = []
    for number, (length, ended) in enumerate(episodes):
        states = list(range(10 * number, 10 * number + length + 1))
        expected.append((states, [state % 2 for state in states[:-1]], states[:-1], ended))
    logs, file = Episodes.from_arrays(**arrays(*zip(*episodes, strict=True))), io.BytesIO()
    logs.save(file)
    assert unpack(logs) == unpack(Episodes.load(file)) == expected
    assert logs.returns.tolist() == [sum(rewards) for _, _, rewards, _ in expected]
    assert unpack(logs[::-1]) == expected[::-1] and [unpack(one)[0] for one in logs] == expected
    train, held_out = logs.split(share)
    assert sorted(unpack(train) + unpack(held_out)) == expected
    assert abs(len(held_out) - share * len(logs)) < 1
    assert unpack(logs.split(share)[1]) == unpack(held_out)


def test_nothing_is_shared_with_the_caller_and_nothing_can_be_written():
    given_arrays = arrays()
    logs = Episodes.from_arrays(**given_arrays)
    for name, array in given_arrays.items():
        assert array.flags.writeable and np.array_equal(array, arrays()[name])
        assert not any(np.shares_memory(array, held) for held in (logs.observations, logs.actions, logs.rewards))
    rewards = np.zeros(6, np.float32)
    replaced = dataclasses.replace(logs, rewards=rewards)
    rewards += 1
    assert not replaced.rewards.any()
    for copy in (logs, pickle.loads(pickle.dumps(logs))):
        for name in ("observations", "actions", "rewards", "lengths", "terminated", "returns"):
            assert not getattr(copy, name).flags.writeable
    with pytest.raises(dataclasses.FrozenInstanceError):
        logs.rewards = rewards


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"rewards": [0, 0, np.nan, 0, 0, 0]}, r"rewards\[2\]: nan is not a finite number"),
        ({"rewards": []}, "empty"),
        ({"observations": np.zeros((7, 1))}, "observations has 7 rows, but should have 6"),
        ({"observations": [[0], [1, 2]]}, "every row the same shape"),
        ({"next_observations": np.full((6, 1), np.inf)}, r"next_observations\[0\]"),
        ({"terminated": [0, 0, 2, 0, 0, 0]}, r"terminated\[2\]: 2 is not a flag"),
        ({"actions": [0, 1]}, "actions has 2 rows"),
        ({"action_space": spaces.Discrete(2, start=1)}, r"actions\[0\], actions\[2\].*outside"),
        ({"actions": [0.5] * 6, "action_space": spaces.Discrete(2)}, "the action 0.5 is outside"),
        ({"action_space": spaces.Box(0, 1, (2,))}, r"needs shape \(2,\)"),
        ({"action_space": spaces.Text(3)}, "not supported"),
        ({"action_probabilities": [2] * 6}, "cannot be the probability"),
        ({"action_masks": np.ones((6, 3)), "action_space": spaces.Discrete(2)}, r"needs \(6, 2\)"),
    ],
)
def test_bad_arrays(change, message):
    with pytest.raises(ValueError, match=message):
        Episodes.from_arrays(**arrays() | change)


def test_everything_is_saved(tmp_path):
    space = spaces.Dict({"z/image": spaces.Box(0, 255, (2, 2, 1), np.uint8), "cell": spaces.Discrete(4, start=1)})
    logs = Episodes.from_arrays(
        {"z/image": np.arange(8).reshape(2, 2, 2, 1), "cell": [1, 4]},
        [[1, 0], [0, 1]],
        [1, 2],
        [False, True],
        [False, False],
        observation_space=space,
        action_space=spaces.MultiBinary(2),
        action_probabilities=[0.5, 0.25],
        action_masks=[[0, 1, 1, 1], [1, 1, 0, 1]],
    )
    logs.save(tmp_path / "logs")
    loaded = Episodes.load(tmp_path / "logs")
    np.testing.assert_equal(loaded._fields(), logs._fields())
    assert loaded.observations["cell"].tolist() == [1, 4, 4]
    assert loaded.observations["z/image"].dtype == np.uint8


@pytest.mark.parametrize(("change", "message"), [({"version": 2}, "Upgrade"), ({"arrays": ["actions"]}, "damaged")])
def test_newer_and_damaged_files_are_refused(tmp_path, change, message):
    Episodes.from_arrays(**arrays()).save(tmp_path / "old.zip")
    with zipfile.ZipFile(tmp_path / "old.zip") as old, zipfile.ZipFile(tmp_path / "new.zip", "w") as new:
        for name in old.namelist():
            content = old.read(name)
            new.writestr(name, json.dumps(json.loads(content) | change) if name == "header.json" else content)
    with pytest.raises(ValueError, match=message):
        Episodes.load(tmp_path / "new.zip")


def test_tuple_observations_by_part_or_by_row():
    space = spaces.Tuple([spaces.Discrete(9), spaces.Discrete(9)])
    for observations in (([1, 2], [3, 4]), [(1, 3), (2, 4)]):
        logs = Episodes.from_arrays(observations, [0, 0], [0, 0], [0, 1], [0, 0], observation_space=space)
        assert {key: part.tolist() for key, part in logs.observations.items()} == {"0": [1, 2, 2], "1": [3, 4, 4]}


def test_summary_and_repr():
    logs = Episodes.from_arrays(**arrays(), action_space=spaces.Discrete(3), observation_space=spaces.Box(0, 20, (1,)))
    summary = json.loads(json.dumps(dataclasses.asdict(logs.summary())))
    assert (summary["episodes"], summary["steps"], summary["terminated"], summary["cut_off"]) == (3, 6, 2, 1)
    assert summary["returns"]["mean"] == (3 + 10 + 41) / 3
    assert summary["action_counts"] == {"action": {"0": 4, "1": 2, "2": 0}}
    assert "never taken: 2" in str(logs.summary()) and "2 observations outside" in str(logs.summary())
    assert repr(logs).startswith("Episodes(3 episodes, 6 steps, observations=(9, 1)")
    constant = Episodes.from_arrays(**arrays() | {"actions": [0.5] * 6}).summary()
    assert constant.action_counts == {"action[0]": {"0.5 to 0.5": 6}}
    assert "inferred to be discrete" in str(Episodes.from_arrays(**arrays()).summary())
