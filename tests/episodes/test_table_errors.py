"""Broken and ambiguous tables are refused with the file, row, column and fix."""

import pandas as pd
import pytest
from gymnasium import spaces

from sb3_pcl.episodes import Episodes

GOOD = "e,t,x,a,r,end\n0,0,1,0,1,0\n"
OPTIONS = {"episode": "e", "step": "t", "terminated": "end"}
BAD_ROWS = {
    "0,1,NaN,0,1,1": "row 3, column 'x': the observation is missing",
    "0,1,1e39,0,1,1": "row 3, column 'x': '1e39' is not a finite number",
    "0,1,#DIV/0!,0,1,1": "row 3, column 'x': '#DIV/0!' is not a finite number",
    "0,1,2,,1,1": "row 3, column 'a': the action is missing",
    "0,1,2,0,,1": "row 3, column 'r': the reward is missing",
    "0,1,2,0,1,maybe": "row 3, column 'end': 'maybe' is not a flag",
    "0,1,2,0,1,2": "row 3, column 'end': '2' is not a flag",
    ",1,2,0,1,1": "row 3, column 'e': the episode is missing",
    "0,,2,0,1,1": "row 3, column 't': the step is missing",
    "0,0,1,0,9,0": "rows 2, 3, column 'r': these rows have the same episode and step",
    "0,1,2,,,0\n0,2,3,0,1,1": "row 3, column 'a': the action and the reward are missing, but the episode goes on",
    "0,1,2,0,1": "row 3: the row has more or fewer cells",
    "0,1,2,5,0,1,1": "row 3: the row has more or fewer cells",
}


@pytest.mark.parametrize("row", BAD_ROWS)
def test_bad_rows(read, row):
    with pytest.raises(ValueError, match=f"logs.csv, {BAD_ROWS[row]}"):
        read(GOOD + row, **OPTIONS)


BAD_CALLS = [
    (GOOD, {"reward": "rr"}, "no column 'rr' .* Did you mean 'r'"),
    (GOOD, {"observation": "sensor_*"}, "no column 'sensor_\\*'.*Its columns are 'e', 't'"),
    (GOOD, {"reward": ["r", "x"]}, "reward must be one column"),
    (GOOD, {"terminated": None}, "Nothing tells a real ending from a time-out"),
    (GOOD, {"terminated": None, "truncated": "end"}, "every episode ended unless truncated"),
    (GOOD, {"terminated": True, "step": "t"}, "every row is an episode of one step"),
    (GOOD, {"terminated": False}, "no complete step"),
    (GOOD, {"time_limit": 0}, "time_limit must be"),
    (GOOD, {"categories": {"z": None}}, "categories names 'z'"),
    (GOOD, {"next_observation": ["e", "t"]}, "needs one column for each"),
    (GOOD, {"observation_space": spaces.Box(0, 1, (2,))}, "make 1 numbers"),
    (GOOD, {"observation_space": spaces.Discrete(1)}, "row 2, column 'x': the observation 1.0 is outside"),
    (GOOD + "0,1,2,0,1,0", {"episode": "e", "time_limit": 1}, "row 3: the episode .* has 2 steps"),
    (GOOD + "0,1,2,0,1,0", {"max_values": 5}, "more than 5 values"),
    (GOOD + "0,1,2,0,1,0\n" * 5000, {"max_values": 50}, "more than 50 values"),
    (GOOD + "0,1,2,0,1,0,7,8,9", {}, "Line: 3.*more or fewer cells"),
    ("", {}, "is empty"),
    ("x,a,r\n", {}, "no rows of data"),
    ("x,x,a,r\n1,2,0,1\n", {}, "more than one column called 'x'"),
    ("x,a,r\n12 kg,0,1\n", {}, "'12 kg' are not plain numbers"),
    ("x,a,r\n(5),0,1\n", {}, "not plain numbers"),
    ("x,a,r\n1,open,1\n1,open,1\n1,Open,1\n", {}, "row 4, column 'a': 'Open' and 'open' differ only in letter case"),
    ('x,a,r\n"[1, 2]",0,1\n"[1, 2, 3]",0,1\n', {}, r"row 3, column 'x': '\[1, 2, 3\]' is not a list"),
    ('x,a,r,note\n1,0,1,"oops\n2,0,1,ok\n3,0,1,ok\n', {}, "Close the quote"),
    ('x,a,r,note\n1,0,1,"oops\n2,0,1,ok\n3,0,1,"ok"\n4,0,1,ok\n', {}, "Close the quote"),
    ('x,a,r,note\n0,0,1,ok\r\n1,0,1,"oops\n2,0,1,ok\n', {}, "row 3: the row has more or fewer cells"),
    ('"Plant\n4"\nx,a,r\n1,0,1\n2,0,1\n', {}, "spans lines"),
    ("t,x,a,r\n01/02/2024,1,0,1\n", {"step": "t", "terminated": False}, "row 2, column 't'.*time_format"),
    ("t,x,a,r\n0,1,0,1\n2,1,0,1\n1,1,0,1\n0,1,0,1\n", {"step": "t", "time_limit": 9}, "row 4.*Name the episode"),
    ("x,a,r,p\n1,0,1,-0.7\n", {"action_probability": "p"}, "row 2, column 'p': -0.7 cannot be the probability"),
    ("x,a,r,m0,m1\n1,1,1,1,0\n", {"action_mask": "m?"}, "row 2, column 'm1': the mask forbids"),
    ("x,a,r,m0,m1\n1,up,1,1,1\n", {"action_mask": "m?"}, "need the order of the actions"),
    ("x,a,r\n" + "".join(f"0,{a},1\n" for a in range(65)), {}, "65 different whole numbers.*Pass action_space"),
    ("x,a,r\n" + "".join(f"id{x},0,1\n" for x in range(65)), {}, "65 different values"),
    ("x,a,r\n" + "0,0.5,1\n0,-0.5,1\n" * 30 + "0,9000,1\n", {}, "row 62, column 'a': the action 9000.0 is over"),
    (
        "e,x,nx,a,r\n" + "".join(f"0,{x},{x + 1},0,1\n" for x in range(20, 0, -1)),
        {"episode": "e", "next_observation": "nx"},
        "name the step column",
    ),
]


@pytest.mark.parametrize(("text", "options", "message"), BAD_CALLS, ids=[message for *_, message in BAD_CALLS])
def test_bad_calls(read, text, options, message):
    with pytest.raises(ValueError, match=message):
        read(text, **{"terminated": True} | options)


def test_rows_keep_their_numbers_through_a_title_sorting_and_final_states(read):
    text = "Title\n\ne,t,x,a,r\n1,1,0,7,1\n0,,0,,\n1,0,0,1,1\n0,0,0,0,1\n"
    with pytest.raises(ValueError, match=r"logs.csv, row 4, column 'a': the action 7.* is outside Discrete\(2\)"):
        read(text, episode="e", step="t", terminated=True, action_space=spaces.Discrete(2))


def test_a_data_frame_s_rows_count_from_zero():
    frame = pd.DataFrame({"x": [1.0, None], "a": 0, "r": 1})
    with pytest.raises(ValueError, match="the DataFrame, row 1, column 'x'"):
        Episodes.from_table(frame, observation="x", action="a", reward="r", terminated=True)


def test_columns_that_differ_only_in_letter_case_are_not_confused(read):
    frame = pd.DataFrame({"X": [9], "x": [1], "a": 0, "r": 1})
    assert read(frame.to_csv(), terminated=True).observations[0] == 1
    with pytest.raises(ValueError, match="could be any of"):
        Episodes.from_table(frame, observation="x", action="a", reward="r", terminated=True)


@pytest.mark.parametrize("name", ["logs.xlsx", "logs.parquet", "logs.jsonl", "logs.csv.gz"])
def test_files_that_are_not_what_their_name_says(read, name):
    with pytest.raises(ValueError, match=f"Cannot read .*{name}"):
        read(GOOD, name, terminated=True)
