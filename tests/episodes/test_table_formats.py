"""One set of logs, saved in the ways people save them."""

import gzip
import json

import duckdb
import numpy as np
import pandas as pd
import pytest

from sb3_pcl.episodes import Episodes
from sb3_pcl.episodes.table.files import connect

CLEAN = """run,t,x,y,a,r,end
1,0,10.5,1,open,0.5,false
1,1,11.5,2,close,-1.5,true
2,0,20.5,3,close,2.5,false
2,1,21.5,4,open,3.5,true
"""
EXPECTED = [
    ([10.5, 11.5, 11.5], ["open", "close"], [0.5, -1.5], True),
    ([20.5, 21.5, 21.5], ["close", "open"], [2.5, 3.5], True),
]
OPTIONS = {"observation": ["x", "y"], "action": "a", "reward": "r", "episode": "run", "step": "t", "terminated": "end"}
HEADER, *ROWS = CLEAN.splitlines()
SAVED = {
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2),
    "doubled carriage returns": ("Plant 4\n" + CLEAN).replace("\n", "\r\r\n"),
    "quoted": "\n".join('"' + line.replace(",", '","') + '"' for line in CLEAN.splitlines()),
    "spaces": CLEAN.replace(",", " , "),
    "capitals": CLEAN.replace(HEADER, HEADER.upper()).replace("true", "TRUE"),
    "title": "Plant 4, line 2, week 7, a, b, c, d, e, f\n\n,,,,,,\n" + CLEAN.replace(",", ";"),
    "title and CRLF": ("Plant 4\n\n\n" + CLEAN).replace("\n", "\r\n"),
    "numpy header": "# " + CLEAN,
    "empty rows": CLEAN.replace("true\n", "true\n\n  \n,,,,,,\n"),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "t and f": CLEAN.replace("true", "t").replace("false", "f"),
    "yes and empty": CLEAN.replace("true", "Yes").replace("false", ""),
    "1.0 and 0.0": CLEAN.replace("true", "1.0").replace("false", "0.0"),
    "reversed rows": "\n".join([HEADER, *ROWS[::-1]]),
    "line break in a cell": "\n".join([HEADER + ",note", *(row + ',"two\nlines"' for row in ROWS)]),
}


@pytest.fixture
def frame(tmp_path):
    (tmp_path / "clean.csv").write_text(CLEAN)
    return pd.read_csv(tmp_path / "clean.csv")


@pytest.mark.parametrize("form", SAVED)
def test_text_as_people_save_it(read, unpack, form):
    assert unpack(read(SAVED[form], **OPTIONS)) == EXPECTED


@pytest.mark.parametrize("name", ["a.parquet", "a.jsonl", "a.json", "a.tsv", "a.csv.zst", "a.jsonl.gz"])
def test_file_formats(tmp_path, frame, unpack, name):
    duckdb.connect().execute(f"COPY (FROM '{tmp_path / 'clean.csv'}') TO '{tmp_path / name}'").fetchall()
    assert unpack(Episodes.from_table(tmp_path / name, **OPTIONS)) == EXPECTED


def test_compression_and_encodings(read, unpack):
    assert unpack(read(gzip.compress(CLEAN.encode()), "LOGS.CSV.GZ", **OPTIONS)) == EXPECTED
    assert unpack(read(CLEAN.encode("utf-16"), encoding="utf-16", **OPTIONS)) == EXPECTED
    latin = CLEAN.replace("open", "öffnen").encode("latin-1")
    assert read(latin, encoding="latin-1", **OPTIONS).labels.categories["a"] == ("close", "öffnen")
    with pytest.raises(ValueError, match="encoding='latin-1'"):
        read(latin, **OPTIONS)


def test_data_frames_are_read_and_left_alone(frame, unpack):
    before = frame.copy()
    for source in (frame, frame[::-1], frame.set_index(["run", "t"]), frame.convert_dtypes(), frame.astype("category")):
        assert unpack(Episodes.from_table(source, **OPTIONS)) == EXPECTED
    pd.testing.assert_frame_equal(frame, before)


def test_files_with_their_own_dialects_and_column_orders(tmp_path, frame, unpack):
    frame[:1].to_csv(tmp_path / "part1.csv")
    frame[1:][frame.columns[::-1]].to_csv(tmp_path / "part2.csv", sep=";", decimal=",")
    assert unpack(Episodes.from_table(tmp_path / "part*.csv", **OPTIONS)) == EXPECTED


def test_files_that_number_their_own_episodes(tmp_path, unpack):
    for number in (2, 10):
        (tmp_path / f"day{number}.csv").write_text(f"run,t,x,a,r\n0,0,{number},0,1\n0,1,{number + 1},1,1\n")
    options = {"observation": "x", "action": "a", "reward": "r", "terminated": True}
    for step in ("t", None):
        with pytest.raises(ValueError, match=r"day2.csv, row \d and .*day10.csv, row 2.*'filename'"):
            Episodes.from_table(tmp_path / "day*", episode="run", step=step, **options)
    logs = Episodes.from_table(tmp_path / "day*", episode=["filename", "run"], **options)
    assert [states for states, *_ in unpack(logs)] == [[2, 3, 3], [10, 11, 11]]


@pytest.mark.parametrize("cell", ["[{}, {}]", "[{},{}]", "[ {}\n {}]", "({}, {})", "[[{}], [{}]]"])
def test_lists_in_a_cell(read, cell):
    logs = read(f'x,a,r\n"{cell.format(1, 2.5)}",0,1\n"{cell.format(-3, 4)}",1,1\n', terminated=True)
    assert logs.observations[::2].tolist() == [[1, 2.5], [-3, 4]]
    assert logs.labels.observation_columns == ("x[0]", "x[1]")


def test_typed_lists_and_records(tmp_path):
    rows = [{"s": {"v": [1, 2], "w": 3}, "a": [0.5, 1.5], "r": 1}, {"s": {"v": [4, 5.5], "w": 6}, "a": [1, 2], "r": 1}]
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, rows)))
    for source in (tmp_path / "a.jsonl", pd.DataFrame(rows)):
        logs = Episodes.from_table(source, observation="s.*", action="a", reward="r", terminated=True)
        assert logs.observations[::2].tolist() == [[1, 2, 3], [4, 5.5, 6]]
        assert logs.actions.tolist() == [[0.5, 1.5], [1, 2]]
    assert logs.labels.encode_observation(rows[1]).tolist() == [4, 5.5, 6]
    assert logs.labels.encode_observation(source).tolist() == [[1, 2, 3], [4, 5.5, 6]]


def test_arrays_in_a_data_frame():
    frame = pd.DataFrame({"x": list(np.arange(6.0).reshape(2, 3)), "a": [0, 1], "r": [1, 1]})
    logs = Episodes.from_table(frame, observation="x", action="a", reward="r", terminated=True)
    assert logs.observations[::2].tolist() == [[0, 1, 2], [3, 4, 5]]


@pytest.mark.parametrize("form", ["csv", "jsonl", "objects"])
def test_a_fraction_after_many_whole_numbers_is_not_rounded(tmp_path, form):
    rows = [{"x": 1, "a": 1, "r": 1}] * 25_000 + [{"x": 1.5, "a": 1.25, "r": 1.75}]
    source = pd.DataFrame(rows, dtype=object)
    if form != "objects":
        text = source.to_csv(index=False) if form == "csv" else "\n".join(map(json.dumps, rows))
        source = tmp_path / f"late.{form}"
        source.write_text(text)
    logs = Episodes.from_table(source, observation="x", action="a", reward="r", terminated=True)
    assert (logs.observations[-1, 0], logs.actions[-1, 0], logs.rewards[-1]) == (1.5, 1.25, 1.75)


@pytest.mark.parametrize("ids", [(2**24, 2**24 + 1), (2**63, 2**63 + 1), ("1.1", "1.10"), ("#a", "#b")])
def test_episode_ids_stay_apart_whatever_the_first_rows_held(read, ids):
    text = "e,x,a,r\n" + "0,0,0,1\n" * 1500 + "".join(f"{one},0,0,1\n" for one in ids)
    assert sorted(read(text, episode="e", terminated=True).lengths) == [1, 1, 1500]


def test_an_ambiguous_comma_needs_the_decimal_mark(read):
    text = "x;a;r\n1,234;0;1\n"
    with pytest.raises(ValueError, match=r"row 2, column 'x': '1,234'.*Pass decimal"):
        read(text, terminated=True)
    assert read(text, terminated=True, decimal=",").observations[0, 0] == np.float32(1.234)
    with pytest.raises(ValueError, match=r"row 3, column 'x': '1\.234'"):
        read("x;a;r\n0,5;0;1\n1.234;0;1\n", terminated=True)


def test_patterns(read):
    text = "s10,s2,s_next10,s_next2,speed [m/s],a,r\n10,2,11,3,7,0,1\n"
    logs = read(text, observation="S?", terminated=True)
    assert logs.labels.observation_columns == ("s2",)
    logs = read(text, observation=["s10", "s2"], next_observation="s_next*", terminated=True)
    assert logs.observations.tolist() == [[10, 2], [11, 3]]
    assert read(text, observation="s_next*", terminated=True).observations[0].tolist() == [3, 11]
    assert read(text, observation="*[m/s]", terminated=True).observations[0].tolist() == [7]
    assert read(text, observation="*", terminated=True).observations[0].tolist() == [10, 2, 11, 3, 7]


def test_names_and_paths_stay_text(read, tmp_path):
    name = """it's "x"); SELECT 1 --"""
    (tmp_path / "o'clock 1.csv").write_text("unrelated\n")
    frame = pd.DataFrame({name: [5.0], "a": ["it's"], "r": [1]})
    options = {"observation": name, "action": "a", "reward": "r", "terminated": True}
    from_json = read(frame.to_json(orient="records", lines=True), "o'clock.jsonl", **options)
    from_csv = read(frame.to_csv(), "o'clock [1].csv", **options)
    for logs in (from_csv, from_json, Episodes.from_table(frame, **options)):
        assert logs.observations[0].tolist() == [5]


def test_duckdb_loads_no_extensions_and_sees_only_local_files():
    with connect() as connection:
        settings = "current_setting('autoinstall_known_extensions'), current_setting('autoload_known_extensions')"
        assert connection.execute(f"SELECT {settings}, current_setting('TimeZone')").fetchall() == [
            (False, False, "UTC")
        ]
    with pytest.raises(FileNotFoundError, match="Only local files"):
        Episodes.from_table("scheme://logs.csv", **OPTIONS)
