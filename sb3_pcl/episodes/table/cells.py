"""Turns the cells of a sheet into arrays.

A column of numbers comes back with NaN for an empty cell and infinity for one that cannot be read, so that one pass
over the file is enough. ``Cells.text`` looks up what such a cell held, for the error message.
"""

import re
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from sb3_pcl.episodes.inference import Column, Text
from sb3_pcl.episodes.labels import LIST_ITEM, fold
from sb3_pcl.episodes.table.files import WHITESPACE, Sheet, literal

Kind = Literal["float", "double", "whole", "flag", "time", "text"]
"""A "whole" column is expected to hold small whole numbers, and is read as a "float" one to save memory."""
BAD_FLAG = 2
MAX_LIST = 4096
MISSING = ("", "na", "n/a", "nan", "null", "none", "<na>", "nat")

_SAMPLE = 1000
_NUMBER_WORDS = dict.fromkeys(MISSING, "nan") | {"true": "1", "false": "0"}
_FLAG_WORDS = dict.fromkeys(("true", "t", "yes", "y"), 1) | dict.fromkeys(("false", "f", "no", "n", *MISSING), 0)
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?|true|false")
_SMALL_INTEGER = re.compile(r"-?\d{1,6}(\.0)?")
_DECIMAL_COMMA = re.compile(r"[-+]?\d*,\d+(e[-+]?\d+)?")
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_STARTS_AS_NUMBER = re.compile(r"\W*\d")
_LIST = re.compile(r"\[.*\]|\(.*,(\s.*)?\)", re.DOTALL)  # but not (5), which is an accountant's -5
_PLAIN_LIST = re.compile(r"\[[^\s,;\[\]()]+(, ?[^\s,;\[\]()]+)+\]")
_NUMERIC_TYPE = re.compile(r"U?(TINY|SMALL|BIG|HUGE)?INT(EGER)?|FLOAT|DOUBLE|DECIMAL.*|BOOLEAN")
_TIME_TYPE = re.compile(r"DATE|TIME.*|INTERVAL")


@dataclass(frozen=True)
class Field:
    """A column, or one position of a column of lists.

    :param sample: Its first cells that are not empty, as folded text.
    """

    name: str
    sql: str
    type: str
    sample: tuple[str, ...]
    in_list: bool = False

    @property
    def holds_numbers(self) -> bool:
        """One number is enough, so that a stray word among numbers is an error and not a category."""
        if _TIME_TYPE.fullmatch(self.type):
            return False
        return self.in_list or not self.sample or any(_NUMBER.fullmatch(cell) for cell in self.sample)

    @property
    def holds_only_numbers(self) -> bool:
        return all(_NUMBER.fullmatch(cell) for cell in self.sample)

    @property
    def holds_small_integers(self) -> bool:
        return not self.in_list and all(_SMALL_INTEGER.fullmatch(cell) for cell in self.sample)

    @property
    def resembles_numbers(self) -> bool:
        """True for text such as "12 kg", "1,234.5" or a date."""
        return all(_STARTS_AS_NUMBER.match(cell) for cell in self.sample)


class Cells:
    """The fields of one sheet.

    :param names: The columns in use.
    :param decimal: "." or ",". By default "," if the first rows hold a number that can only be read that way.
    """

    def __init__(self, sheet: Sheet, names: Sequence[str], decimal: str | None, time_format: str | None) -> None:
        self.sheet = sheet
        self.time_format = time_format
        self._lists: list[str] = []
        used = [column for column in sheet.columns if column[0] in names]
        texts = ", ".join(f"coalesce({sql}::VARCHAR, '') AS s{at}" for at, (_, sql, _) in enumerate(used))
        samples = sheet.query(f"SELECT {texts} FROM sheet LIMIT {_SAMPLE}").values()
        self.fields: dict[str, list[Field]] = {}
        for (name, sql, kind), cells in zip(used, samples, strict=True):
            sample = tuple(cell for cell in map(fold, dict.fromkeys(cells)) if cell not in MISSING)
            self.fields[name] = self._expand(Field(name, sql, kind, sample))
        self.decimal = decimal or ("," if self._has_decimal_commas() else ".")

    def _has_decimal_commas(self) -> bool:
        cells = (cell for fields in self.fields.values() for field in fields for cell in field.sample if "," in cell)
        return any(_DECIMAL_COMMA.fullmatch(cell) and not _THOUSANDS.fullmatch(cell) for cell in cells)

    def _expand(self, column: Field) -> list[Field]:
        """One field for each position, if the cells are lists of numbers."""
        items = re.findall(LIST_ITEM, column.sample[0]) if column.sample and _LIST.fullmatch(column.sample[0]) else []
        if not any(_NUMBER.fullmatch(item) for item in items):
            return [column]
        if len(items) > MAX_LIST:
            raise ValueError(
                f"{self.sheet.name}, column {column.name!r}: lists of {len(items):,} values are over the limit of "
                f"{MAX_LIST:,} a cell. Use Episodes.from_arrays."
            )
        if _NUMERIC_TYPE.fullmatch(re.sub(r"\[\d*\]$", "", column.type)):
            as_list, kind, unreadable = f"{column.sql}::DOUBLE[]", "DOUBLE", "'inf'::DOUBLE"
        else:
            text, kind, unreadable = f"{column.sql}::VARCHAR", "VARCHAR", "'?'"
            as_list = f"regexp_extract_all({text}, {literal(LIST_ITEM)})"
            if all(_PLAIN_LIST.fullmatch(cell) for cell in column.sample):  # several times as fast
                as_list = f"coalesce(try_cast({text} AS VARCHAR[]), {as_list})"
        name = f"list_{secrets.token_hex(8)}"  # cannot be one of the user's
        self._lists.append(f"{as_list} AS {name}")
        present = f"{_word(column.sql)} NOT IN {MISSING}"
        return [
            Field(
                f"{column.name}[{at}]",
                f"(CASE WHEN len({name}) = {len(items)} THEN {name}[{at + 1}] WHEN {present} THEN {unreadable} END)",
                kind,
                sample=(),
                in_list=True,
            )
            for at in range(len(items))
        ]

    def _select(self, expressions: Sequence[str], tail: str = "") -> list[np.ndarray]:
        outputs = ", ".join(f"{sql} AS out_{at}" for at, sql in enumerate(expressions))
        rows = f"(SELECT {', '.join(['*', *self._lists])} FROM sheet)"
        return list(self.sheet.query(f"SELECT {outputs} FROM {rows} {tail}").values())

    def text(self, column: str, row: int) -> str:
        """What a cell holds, as the user wrote it."""
        sql = next(sql for name, sql, _ in self.sheet.columns if name == column)
        return str(self._select([f"coalesce({sql}::VARCHAR, '')"], f"LIMIT 1 OFFSET {row}")[0][0])

    def read(self, wanted: Sequence[tuple[Field, Kind]], max_rows: int) -> tuple[list[Column], np.ndarray]:
        """The columns, and which rows have the wrong number of cells. Stops after ``max_rows + 1`` rows."""
        texts = {at: f"coalesce({field.sql}::VARCHAR, '')" for at, (field, kind) in enumerate(wanted) if kind == "text"}
        spellings = self._distinct(texts, max_rows) if texts else {}
        expressions = []
        for at, (field, kind) in enumerate(wanted):
            if kind == "text":  # as codes, since a Python string for every cell is slow and large
                enum = f"enum_{secrets.token_hex(8)}"
                create = f"CREATE TYPE {enum} AS ENUM (SELECT unnest($values::VARCHAR[]))"
                self.sheet.connection.execute(create, {"values": spellings[at]})
                expressions.append(f"enum_code({texts[at]}::{enum})")
            else:
                expressions.append(self._flag(field) if kind == "flag" else self._number(field, kind))
        *arrays, misshapen = self._select([*expressions, self.sheet.misshapen], f"LIMIT {max_rows + 1}")
        return [
            Text.merged(array, spellings[at]) if at in texts else array for at, array in enumerate(arrays)
        ], misshapen

    def _distinct(self, texts: Mapping[int, str], max_rows: int) -> dict[int, list[str]]:
        cells = ", ".join(f"{sql} AS text_{at}" for at, sql in texts.items())
        lists = ", ".join(f"coalesce(list(DISTINCT text_{at}), ['']) AS out_{at}" for at in texts)
        found = self.sheet.query(f"SELECT {lists} FROM (SELECT {cells} FROM sheet LIMIT {max_rows + 1})")
        return {at: list(values[0]) for at, values in zip(texts, found.values(), strict=True)}

    def _number(self, field: Field, kind: Kind) -> str:
        sql, to = field.sql, "FLOAT" if kind in ("float", "whole") else "DOUBLE"
        if kind == "time" and _TIME_TYPE.fullmatch(field.type):
            value = f"epoch({sql})"
        elif kind == "time" and self.time_format:
            value = f"epoch(try_strptime(trim({sql}::VARCHAR), {literal(self.time_format)}))"
        elif kind == "time":  # year first only: 01-02-03 has three readings
            year_first = rf"regexp_matches({sql}::VARCHAR, '^\s*\d{{4}}\D')"
            value = f"CASE WHEN {year_first} THEN epoch(try_cast({sql} AS TIMESTAMPTZ)) END"
        elif _NUMERIC_TYPE.fullmatch(field.type):
            value = f"try_cast({sql} AS {to})"
        elif self.decimal == "," and not field.in_list:
            value = f"try_cast(replace(replace({sql}::VARCHAR, '.', '?'), ',', '.') AS {to})"
        else:
            value = f"try_cast({sql}::VARCHAR AS {to})"
        return f"coalesce({value}, {_looked_up(_word(sql), _NUMBER_WORDS)}::{to}, 'inf'::{to})"

    def _flag(self, field: Field) -> str:
        usual = f"CASE WHEN {field.sql}::VARCHAR IN ('false', 'False', '0', '') THEN 0 END"  # only for speed
        word, number = _looked_up(_word(field.sql), _FLAG_WORDS), self._number(field, "double")
        return f"coalesce({usual}, {word}, {_looked_up(number, {0: 0, 1: 1})}, {BAD_FLAG})::TINYINT"


def _looked_up(sql: str, table: Mapping[Any, Any]) -> str:
    """The table's value, or NULL. A CASE would repeat ``sql``, which makes DuckDB work it out for every cell."""
    return f"({list(table.values())}[list_position({list(table)}, {sql})])"


def _word(sql: str) -> str:
    return f"lower(trim(coalesce({sql}::VARCHAR, ''), {WHITESPACE}))"
