"""Where episodes start and end. Each observation is a number of its own, so that a shift by one row shows."""

import math
import warnings

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sb3_pcl.episodes import Episodes


@settings(derandomize=True, max_examples=40, deadline=None, database=None)
@given(
    episodes=st.lists(st.tuples(st.integers(1, 5), st.booleans()), min_size=1, max_size=4),
    final_state=st.sampled_from(["column", "row", "absent"]),
    random=st.randoms(use_true_random=False),
)
def test_shuffled_gapped_and_repeated_rows_match_a_plain_loop(tmp_path_factory, unpack, episodes, final_state, random):
    rows, expected = ["9,0,900,0,0,1,0,901", "9,1,901,1,1,1,0,902"], []  # so that a step of 1 is always seen
    for number, (length, ended) in enumerate(episodes):
        lost = random.randrange(1, length - 1) if length > 2 and random.random() < 0.5 else None
        for steps in [range(length)] if lost is None else [range(lost), range(lost + 1, length)]:
            is_last = steps[-1] == length - 1
            for t in steps:
                x, at_end = 100 * number + t, t == length - 1
                rows.append(f"{number},{t},{x},{t % 2},{x / 2},{at_end and ended},{at_end},{x + 1}")
            states = [100 * number + t for t in steps]
            if final_state == "row" and is_last:
                rows.append(f"{number},{random.choice(['', length])},{states[-1] + 1},,,,,")
            if final_state == "column" or (final_state == "row" and is_last):
                states.append(states[-1] + 1)
            elif is_last and ended:
                states.append(states[-1])
            if len(states) > 1:
                expected.append((states, [x % 2 for x in states[:-1]], [x / 2 for x in states[:-1]], is_last and ended))
    rows += random.sample(rows, random.randrange(2))
    random.shuffle(rows)
    path = tmp_path_factory.mktemp("logs") / "logs.csv"
    path.write_text("\n".join(["e,t,x,a,r,end,cut,nx", *rows]))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        logs = Episodes.from_table(
            path,
            observation="x",
            action="a",
            reward="r",
            episode="e",
            step="t",
            terminated="end",
            truncated="cut",
            next_observation="nx" if final_state == "column" else None,
        )
    assert unpack(logs)[:-2] == expected


def shape_of(logs):
    return list(zip(logs.lengths.tolist(), logs.terminated.tolist(), strict=True))


def table(**columns):
    """A CSV of these columns, with x counting the rows and nx the state after each."""
    rows = range(len(next(iter(columns.values()))))
    return pd.DataFrame({"x": rows, "nx": [row + 1 for row in rows], "a": 0, "r": 1} | columns).to_csv(index=False)


ENDINGS = {
    "a shorter episode ended": ({"e": [*"aaabb"]}, {"episode": "e", "time_limit": 3}, [(3, False), (2, True)]),
    "the limit beats the flag": (
        {"end": [0, 0, 1, 0, 1]},
        {"terminated": "end", "time_limit": 3},
        [(3, False), (2, True)],
    ),
    "terminated beats truncated": (
        {"end": [1, 0], "cut": [1, 1]},
        {"terminated": "end", "truncated": "cut"},
        [(1, True), (1, False)],
    ),
    "unfinished last episode": ({"end": [0, 1, 0]}, {"terminated": "end"}, [(2, True), (1, False)]),
    "time-outs without flags": (
        {"end": [0, 0, 0, 0, 1, 0, 0, 0, 1]},
        {"terminated": "end", "time_limit": 2},
        [(2, False), (2, False), (1, True), (2, False), (2, False)],
    ),
    "one stream": ({"r": [1] * 5}, {"time_limit": 2}, [(2, False), (2, False), (1, False)]),
    "never ending": ({"r": [1] * 3}, {"terminated": False}, [(3, False)]),
    "bandit": ({"r": [1] * 2}, {"terminated": True}, [(1, True), (1, True)]),
    "ended unless truncated": (
        {"e": [*"aab"], "cut": [0, 1, 0]},
        {"episode": "e", "terminated": True, "truncated": "cut"},
        [(2, False), (1, True)],
    ),
    "a counter that restarts": ({"t": [1, 2, 3, 1, 2]}, {"step": "t", "time_limit": 3}, [(3, False), (2, True)]),
    "lost first steps count": (
        {"e": [*"aabbbc"], "t": [0, 1, 0, 1, 2, 2]},
        {"episode": "e", "step": "t", "time_limit": 3},
        [(2, True), (3, False), (1, False)],
    ),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("case", ENDINGS)
def test_endings(read, case):
    columns, options, expected = ENDINGS[case]
    assert shape_of(read(table(**columns), next_observation="nx", **options)) == expected


def test_steps_lost_in_a_gap_count_towards_the_time_limit(read):
    with pytest.warns(UserWarning, match=r"1 gap in the steps \(first at .*row 4, column 't'"):
        logs = read(table(e=[0] * 4, t=[0, 1, 3, 4]), episode="e", step="t", time_limit=5, next_observation="nx")
    assert shape_of(logs) == [(2, False), (2, False)]


def test_interleaved_rows_need_no_step(read, unpack):
    logs = read(table(e=["run10", "run2"] * 20), episode="e", terminated=True)
    assert [states[:-1] for states, *_ in unpack(logs)] == [list(range(1, 40, 2)), list(range(0, 40, 2))]


def test_a_flag_on_the_final_state_ends_the_step_before(read, unpack):
    logs = read("x,a,r,end\n1,0,5,0\n2,NA,NA,1\n3,1,6,0\n4,,,0\n", terminated="end")
    assert unpack(logs) == [([1, 2], [0], [5], True), ([3, 4], [1], [6], False)]


def test_none_can_be_an_action_and_na_the_lack_of_one(read, unpack):
    logs = read("x,a,r\n1,none,5\n2,heat,6\n3,NA,NA\n", terminated=False)
    assert unpack(logs) == [([1, 2, 3], ["none", "heat"], [5, 6], False)]
    assert logs.labels.categories == {"a": ("heat", "none")}


def test_a_missing_final_state_costs_one_step_and_says_so(read, unpack):
    with pytest.warns(UserWarning, match="Left out 1 episode of a single row"):
        logs = read(table(e=[*"aaab"]), episode="e", terminated=False)
    assert unpack(logs) == [([0, 1, 2], [0, 0], [1, 1], False)]
    assert "2 cut-off episodes had no final state" in str(logs.summary())


def test_a_jump_in_the_observations_splits_the_path(read, unpack):
    with pytest.warns(UserWarning, match="row 3"):
        logs = read(table(x=[0, 1, 7], nx=[1, 2, 8]), next_observation="nx", terminated=False)
    assert [states for states, *_ in unpack(logs)] == [[0, 1, 2], [7, 8]]


def test_several_episodes_under_one_id(read):
    with pytest.warns(UserWarning, match="in the middle"):
        assert shape_of(read(table(e=[0] * 3, end=[0, 1, 1]), episode="e", terminated="end")) == [(2, True), (1, True)]


@pytest.mark.parametrize("form", [None, "%d/%m/%Y %H:%M:%S", "typed"])
def test_timestamps_with_jitter_and_a_gap(read, unpack, form):
    times = pd.Timestamp("2024-01-31 23:58") + pd.to_timedelta([61, 0, 119, 180, 600, 660], "s")
    frame = pd.DataFrame({"when": times, "x": [1, 0, 2, 3, 10, 11], "a": 0, "r": 1})
    options = {"observation": "x", "action": "a", "reward": "r", "step": "when", "terminated": False}
    with pytest.warns(UserWarning, match="1 gap"):
        if form == "typed":
            logs = Episodes.from_table(frame, **options)
        else:
            logs = read(frame.to_csv(date_format=form), time_format=form, **options)
    assert [states for states, *_ in unpack(logs)] == [[0, 1, 2, 3], [10, 11]]


def test_irregular_times_need_max_gap(read):
    text = table(t=[1.5**power for power in range(20)])
    with pytest.raises(ValueError, match="Pass max_gap"):
        read(text, step="t", terminated=False)
    assert shape_of(read(text, step="t", terminated=False, max_gap=math.inf)) == [(19, False)]


def test_flags_piled_up_at_one_length_are_doubted(read):
    text = table(done=[0, 0, 1] * 3, terminal=[0, 0, 1] * 3)
    with pytest.raises(ValueError, match="pass time_limit=3"):
        read(text, terminated="done")
    with pytest.warns(UserWarning, match="pass time_limit=3"):
        read(text, terminated="terminal")
    assert read(text, terminated="done", truncated=False).terminated.all()
