"""Opens files and DataFrames through DuckDB.

DuckDB guesses a text file's types from its first rows, and then rounds a later 1.5 to 2. So delimited text is read
as text, and JSON is typed from all of its rows.
"""

import csv
import glob
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from sb3_pcl.episodes.labels import tidy
from sb3_pcl.episodes.table.columns import matching, natural_key

WHITESPACE = "' ' || chr(9) || chr(10) || chr(13)"
MISSHAPEN = (
    "the row has more or fewer cells than the header. Complete or remove it, and put quotes around any cell that "
    "holds the separator."
)

_COMPRESSIONS = {".gz": "gzip", ".zst": "zstd"}
_UNREADABLE = {".xlsx", ".xls", ".ods", ".zip", ".bz2", ".xz", ".pkl", ".npz", ".npy", ".feather", ".h5", ".hdf5"}
_SEPARATORS = ",;\t|"
_HEADER_WITHIN = 100
_BUFFER_BYTES = 4_000_000  # an eighth of DuckDB's default, and as fast
_UNUSED = "chr(1)"  # as the text for NULL, it keeps an empty cell apart from one that a short row lacks


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def connect() -> Any:
    """A private database that loads no extensions, reads no Python variables and writes no files."""
    import duckdb

    settings = ("autoinstall_known_extensions", "autoload_known_extensions", "python_enable_replacements")
    connection = duckdb.connect(config=dict.fromkeys(settings, False) | {"temp_directory": ""})
    connection.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false; SET enable_external_file_cache = false")
    connection.execute(f"SET pandas_analyze_sample = {2**40}")  # or a column of objects is typed by a sample
    return connection


@dataclass
class Sheet:
    """One file or DataFrame.

    :param rows: SQL for its data rows, in order.
    :param columns: For each column its name, SQL and DuckDB type.
    :param first_row: What a person calls its first data row.
    :param size: Its number of rows, or an estimate.
    :param misshapen: SQL that is true for a row with more or fewer cells than the header.
    :param other_readings: What ``rows`` becomes if DuckDB's error holds a certain phrase.
    """

    connection: Any
    name: str
    rows: str
    columns: list[tuple[str, str, str]] = field(default_factory=list)
    first_row: int = 1
    size: int = 0
    misshapen: str = "false"
    other_readings: dict[str, str] = field(default_factory=dict)

    def query(self, sql: str) -> dict[str, np.ndarray]:
        """Run SQL in which ``sheet`` is the data rows."""
        import duckdb

        try:
            return self.connection.execute(f"WITH sheet AS NOT MATERIALIZED (FROM {self.rows}) {sql}").fetchnumpy()
        except duckdb.Error as error:
            for symptom in self.other_readings:
                if symptom in str(error):
                    self.rows = self.other_readings.pop(symptom)
                    return self.query(sql)
            raise unreadable(self.name, error) from error


def unreadable(name: str, error: Exception) -> ValueError:
    reason = " ".join(str(error).split("Possible")[0].split("LINE 1")[0].split())[:400]
    fix = " Save it as UTF-8, or pass encoding='latin-1' or 'utf-16'." if "encod" in reason.lower() else ""
    if "Expected Number of Columns" in reason:  # DuckDB's count may include a spare column
        reason, fix = reason.split("Expected Number")[0], f"({MISSHAPEN})"
    if "unterminated quote" in reason:
        fix = " Close the quote, or remove it."
    return ValueError(f"Cannot read {name}: {reason}{fix}")


def open_sheets(connection: Any, source: Any, wanted: Sequence[str], encoding: str) -> list[Sheet]:
    """:param wanted: The names and patterns that the user gave, by which a header is recognised."""
    import duckdb

    sheets = []
    is_paths = isinstance(source, str | os.PathLike | list | tuple)
    for entry in _local_files(source) if is_paths else [source]:
        try:
            sheet = _open_file(connection, entry, wanted, encoding) if is_paths else _open_frame(connection, entry)
        except duckdb.Error as error:
            raise unreadable(str(entry) if is_paths else f"the {type(entry).__name__}", error) from error
        sheets.append(sheet)
    return sheets


def _local_files(source: Any) -> list[Path]:
    """Patterns are expanded here, so DuckDB only ever sees files that exist on this machine, and never a URL."""
    files: dict[Path, Path] = {}
    for entry in source if isinstance(source, list | tuple) else [source]:
        if not isinstance(entry, str | os.PathLike):
            raise ValueError(f"A list of sources must hold paths, not a {type(entry).__name__}. Make one DataFrame.")
        path = Path(entry).expanduser()
        found = [str(path)] if path.exists() else glob.glob(str(path), recursive=True)  # noqa: PTH207
        if not (found := [name for name in found if Path(name).is_file()]):
            fix = (
                f"Name the files in it, as in {str(path / '*.csv')!r}."
                if path.is_dir()
                else "Only local files are read."
            )
            raise FileNotFoundError(f"No file matches {entry}. {fix}")
        files |= {Path(name).resolve(): Path(name) for name in sorted(found, key=natural_key)}
    if not files:
        raise ValueError("The list of files is empty.")
    return list(files.values())


def _open_file(connection: Any, path: Path, wanted: Sequence[str], encoding: str) -> Sheet:
    compression = _COMPRESSIONS.get(path.suffix.lower())
    suffix = (path.with_suffix("") if compression else path).suffix.lower()
    if suffix in _UNREADABLE:
        raise ValueError(f"Cannot read {path}: give CSV, TSV, JSON lines (plain, .gz or .zst), Parquet or a DataFrame.")
    file = literal(glob.escape(str(path.absolute())))
    if suffix in (".parquet", ".pq"):
        return _typed(Sheet(connection, str(path), f"read_parquet({file})"))
    file += f", compression='{compression or 'none'}', hive_partitioning=false"
    if suffix in (".json", ".jsonl", ".ndjson"):
        scan = connection.sql(f"FROM read_json({file}, sample_size=-1, map_inference_threshold=-1)")
        types = ", ".join(f"{literal(name)}: {literal(str(kind))}" for name, kind in _schema(scan))
        return _typed(Sheet(connection, str(path), f"read_json({file}, columns={{{types}}})"))
    reader = f"read_csv({file}, encoding={literal(encoding)}, auto_detect=false, header=false"
    return _open_delimited(connection, path, f"{reader}, buffer_size={_BUFFER_BYTES}", wanted)


def _open_delimited(connection: Any, path: Path, reader: str, wanted: Sequence[str]) -> Sheet:
    """The header is the line that holds most of the wanted names. That also settles the separator."""
    whole_lines = f"{reader}, delim=chr(2), quote='', escape='', columns={{'line': 'VARCHAR'}}, strict_mode=false)"
    lines = [line or "" for (line,) in connection.execute(f"FROM {whole_lines} LIMIT {_HEADER_WITHIN}").fetchall()]
    if not any(line.strip() for line in lines):
        raise ValueError(f"{path} is empty.")

    def candidates() -> Iterator[tuple[int, int, int, str, list[str]]]:
        for number, line in enumerate(lines):
            for separator in _SEPARATORS:
                text = re.sub(r"^# |[\r\n]", "", line)[: csv.field_size_limit()]
                cells = csv.reader([text], delimiter=separator)
                names = [tidy(name) for name in next(cells, [])]
                found = sum(bool(matching(name, names)) for name in wanted)
                yield found, -number, len(names), separator, names
                if found == len(wanted):
                    return

    _, minus_line, _, separator, names = max(candidates())
    skipped = 1 - minus_line
    if any(line.count('"') % 2 for line in lines[:skipped]):  # DuckDB would skip records where lines were counted
        raise ValueError(f"{path}: a quoted cell in or above the header spans lines. Put it on one line, or remove it.")
    reader += f""", delim={literal(separator)}, quote='"', escape='"', comment='', skip={skipped}, nullstr={_UNUSED}"""
    strict, multiline, lenient = _readings(reader, names)
    return Sheet(
        connection,
        str(path),
        rows=lenient if any("\n" in line for line in lines) else strict,  # Python's csv on Windows ends lines \r\r\n
        columns=[(name, f"c{position}", "VARCHAR") for position, name in enumerate(names)],
        first_row=skipped + 1,
        size=int(path.stat().st_size / (np.mean([len(line) for line in lines]) + 1)),
        misshapen="misshapen",
        other_readings={"quoted new lines": multiline, "invalid state": lenient},
    )


def _readings(reader: str, names: list[str]) -> tuple[str, str, str]:
    """SQL for the rows of a usual file, of one with line breaks in cells, and of one with mixed line ends.

    No mode of DuckDB's takes all three and also refuses a stray quote, which would swallow the rows after it.
    """

    def rows(width: int, options: str, misshapen: str) -> str:
        types = ", ".join(f"'c{position}': 'VARCHAR'" for position in range(width))
        return f"(SELECT *, {misshapen} AS misshapen FROM {reader}, columns={{{types}}}, {options}))"

    width = len(names)
    last_named = max((position for position, name in enumerate(names) if name), default=0)
    content = f"trim(concat({', '.join(f'c{position}' for position in range(width))}), {WHITESPACE})"
    # A column beyond the header's catches the cells of a row that is too long.
    ragged = f"CASE WHEN c{last_named} IS NULL THEN {content} <> '' ELSE trim(coalesce(c{width}, '')) <> '' END"
    return (
        rows(width + 1, "null_padding=true", ragged),
        rows(width, "null_padding=false", "false"),
        rows(width + 1, "null_padding=true, strict_mode=false", f"({ragged} OR contains({content}, chr(10)))"),
    )


def _open_frame(connection: Any, frame: Any) -> Sheet:
    if not hasattr(frame, "columns"):
        raise ValueError(f"source must be a path, a glob, a list of those or a DataFrame, not {type(frame).__name__}.")
    if hasattr(frame, "reset_index"):
        levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
        frame = frame.reset_index(levels) if levels else frame
        if not frame.columns.is_unique:
            twins = list(frame.columns[frame.columns.duplicated()])
            raise ValueError(f"The DataFrame has more than one column called {twins[0]!r}. Rename all but one.")
    connection.register("frame", frame)
    return _typed(Sheet(connection, "the DataFrame", "frame", first_row=0))


def _schema(relation: Any) -> list[tuple[str, Any]]:
    return list(zip(relation.columns, relation.types, strict=True))


def _typed(sheet: Sheet) -> Sheet:
    """Fill in the columns of a source that knows its types. The fields of a record are named ``record.field``."""

    def leaves(name: str, sql: str, kind: Any) -> Iterator[tuple[str, str, str]]:
        if kind.id == "struct":
            for child, child_kind in kind.children:
                yield from leaves(f"{name}.{child}", f"struct_extract({sql}, {literal(child)})", child_kind)
        elif str(kind) == "JSON":  # values of mixed types
            yield tidy(name), f"({sql} ->> '$')", "VARCHAR"
        else:
            yield tidy(name), sql, str(kind)

    for name, kind in _schema(sheet.connection.sql(f"FROM {sheet.rows}")):
        sheet.columns += leaves(name, identifier(name), kind)
    sheet.size = int(sheet.query("SELECT count(*) AS size FROM sheet")["size"][0])
    return sheet
