"""Inferred spaces, and the way back to the user's own terms."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces

from sb3_pcl.episodes import Episodes, Labels


@pytest.mark.parametrize(
    ("actions", "space"),
    [
        ([0, 1, 2], spaces.Discrete(3)),
        ([0, 3], spaces.Discrete(4)),
        ([-1.0, 0.0, 1.0], spaces.Discrete(3, start=-1)),
        ([101, 100], spaces.Discrete(2, start=100)),
        ([20, 10], spaces.Discrete(2)),
        ([-1, 1], spaces.Discrete(2)),
        (["open", "close"], spaces.Discrete(2)),
        ([[1, 30], [2, 10]], spaces.MultiDiscrete([2, 2], start=[1, 0])),
        ([[0.5, 2], [-1, 4]], spaces.Box(np.float32([-1, 2]), np.float32([0.5, 4]))),
    ],
)
def test_inferred_actions_decode_to_what_was_logged(actions, space):
    ones = np.ones(len(actions))
    logs = Episodes.from_arrays(ones, actions, ones, ones, ones)
    assert logs.action_space == space and logs.inferred_action_space
    assert all(space.contains(action) for action in logs.actions)
    assert logs.labels.decode_actions(logs.actions).tolist() == actions
    assert logs.labels.decode_actions(logs.actions[1]).tolist() == actions[1]


@pytest.fixture(scope="module")
def logs():
    frame = pd.DataFrame({"Temp": [20.0, 30.0], "mode": ["eco", "boost"], "valve": ["on", "off"], "gear": [5, 6]})
    options = {"observation": ["temp", "mode"], "action": ["valve", "gear"], "reward": "r", "terminated": True}
    return Episodes.from_table(frame.assign(r=1), **options)


@pytest.mark.parametrize(
    "row",
    [
        {"mode": "eco", "Temp": 20, "unused": None},
        {"MODE": " Eco", "temp": "20"},
        pd.Series({"mode": "eco", "Temp": 20}),
        pd.Series([20, "eco"]),
        [20, "eco"],
        np.array([20, "eco"]),
        [20, 0, 1],
    ],
)
def test_one_row_in_any_form(logs, row):
    assert logs.labels.encode_observation(row).tolist() == logs.observations[0].tolist() == [20, 0, 1]


@pytest.mark.parametrize("form", [dict, pd.DataFrame, lambda rows: pd.DataFrame(rows).to_numpy()])
def test_several_rows(logs, form):
    encoded = logs.labels.encode_observation(form({"Temp": [20, 30], "mode": ["eco", "boost"]}))
    assert encoded.tolist() == [[20, 0, 1], [30, 1, 0]] and encoded.dtype == np.float32


def test_members_and_plain_actions_pass_through(logs):
    assert logs.labels.encode_observation(logs.observations) is logs.observations
    anything = object()
    assert Labels().encode_observation(anything) is Labels().decode_actions(anything) is anything


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"Temp": 1, "mode": "turbo"}, r"'turbo', which the logs never did. Use one of \['boost', 'eco'\]"),
        ({"Temp": 1}, "no column 'mode'"),
        ({"Temp": None, "mode": "eco"}, "'Temp' holds a value that is missing"),
        (["eco", 20], "'Temp' must hold numbers"),
        ([1, 2, 3, 4], "needs the 2 columns"),
    ],
)
def test_bad_rows(logs, row, message):
    with pytest.raises(ValueError, match=message):
        logs.labels.encode_observation(row)


def test_labels_survive_json_and_pickle(logs):
    for labels in (
        Labels.from_json(json.loads(json.dumps(logs.labels.to_json()))),
        pickle.loads(pickle.dumps(logs.labels)),
    ):
        assert labels == logs.labels
        assert labels.encode_observation([30, "boost"]).tolist() == [30, 1, 0]
        assert labels.decode_actions(logs.actions).tolist() == [["on", 5], ["off", 6]]


def test_categories_fix_the_encoding(read):
    categories = {"X": [7, 3, 5], "a": ["open", "hold", "close"]}
    logs = read("x,a,r\n3,Close,1\n5,close,1\n", terminated=True, categories=categories)
    assert logs.observations[::2].tolist() == [[0, 1, 0], [0, 0, 1]]
    assert logs.actions.tolist() == [2, 2] and logs.action_space == spaces.Discrete(3)
    assert logs.labels.encode_observation(np.array([7])).tolist() == [1, 0, 0]
    with pytest.raises(ValueError, match="row 2, column 'a': 'stop' is not among"):
        read("x,a,r\n3,stop,1\n", terminated=True, categories=categories)


def test_a_category_seen_only_as_a_next_observation(read):
    logs = read("x,nx,a,r\nhome,road,0,1\nroad,goal,0,1\n", next_observation="nx", terminated=False)
    assert logs.labels.categories == {"x": ("goal", "home", "road")}
    assert logs.observations.argmax(axis=1).tolist() == [1, 2, 0]


def test_masks_and_probabilities_follow_their_steps(read):
    text = 't,x,a,r,p,m\n1,1,1,1,"[0.1,0.9,0]","[True, True, False]"\n0,0,0,1,"[0.6,0,0.4]","[1, 0, 1]"\n2,2,,,,\n'
    logs = read(text, step="t", terminated=False, action_probability="p", action_mask="m")
    assert logs.action_space == spaces.Discrete(3)
    assert logs.action_probabilities.tolist() == [0.6, 0.9]
    assert logs.action_masks.tolist() == [[True, False, True], [True, True, False]]


def test_given_spaces(read):
    space = spaces.Tuple([spaces.Discrete(32), spaces.Discrete(2)])
    box = spaces.Box(-np.pi, np.pi, (1,))
    logs = read(
        "x,y,a,r\n21,1,3.141593,1\n", observation=["x", "y"], terminated=True, observation_space=space, action_space=box
    )
    assert not logs.inferred_observation_space and not logs.inferred_action_space
    assert box.contains(logs.actions[0])
    assert logs.observations["0"].tolist() == [21, 21]
    assert (
        logs.labels.encode_observation({"x": 4, "y": 0}) == logs.labels.encode_observation((4, 0)) == {"0": 4, "1": 0}
    )
