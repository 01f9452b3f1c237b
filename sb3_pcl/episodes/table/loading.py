"""Loads the columns in use from all the files, and remembers where each row came from."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from sb3_pcl.episodes.inference import Column, Text, is_empty
from sb3_pcl.episodes.parts import counted
from sb3_pcl.episodes.table.cells import BAD_FLAG, MISSING, Cells, Field, Kind
from sb3_pcl.episodes.table.columns import matching, resolve
from sb3_pcl.episodes.table.files import MISSHAPEN, Sheet, literal
from sb3_pcl.episodes.validation import Locate, refuse

_FLAGS = ("terminated", "truncated", "action_mask")


@dataclass
class Table:
    """Columns by role (the arguments of ``from_table``), which are reordered together and released one by one.

    :param names: For each role, its columns' names. A list in a cell counts as several columns.
    :param origins: Each row's position in the files, end to end, or None while that is its position here.
    :param categories: The user's ``categories``, by the names that the columns have here.
    """

    columns: dict[str, list[Column]]
    names: dict[str, list[str]]
    sheets: list[Sheet]
    sheet_starts: np.ndarray
    origins: np.ndarray | None = None
    categories: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def __len__(self) -> int:
        return int(self.sheet_starts[-1]) if self.origins is None else len(self.origins)

    @property
    def source(self) -> str:
        others = len(self.sheets) - 1
        return self.sheets[0].name + (f" and {counted(others, 'other file')}" if others else "")

    def numbers(self, role: str) -> np.ndarray | None:
        """The only column of a role that is never text."""
        return np.asarray(self.columns[role][0]) if role in self.columns else None

    def take(self, rows: np.ndarray) -> None:
        """Keep these rows, in this order."""
        for columns in self.columns.values():
            for position in range(len(columns)):
                columns[position] = columns[position][rows]
        self.origins = rows.astype(np.min_scalar_type(len(self))) if self.origins is None else self.origins[rows]

    def sheet_of(self, rows: np.ndarray) -> np.ndarray:
        origins = rows if self.origins is None else self.origins[rows]
        return np.searchsorted(self.sheet_starts, origins, side="right") - 1

    def where(self, rows: Sequence[int] | np.ndarray, column: str | None = None) -> str:
        """Such as ``logs.csv, rows 7, 9, column 'valve'``."""
        rows = np.asarray(rows)
        origins, sheets = rows if self.origins is None else self.origins[rows], self.sheet_of(rows)
        places = []
        for index in np.unique(sheets):
            sheet = self.sheets[index]
            numbers = np.sort(origins[sheets == index]) - self.sheet_starts[index] + sheet.first_row
            places.append(f"{sheet.name}, row{'s' * (len(numbers) > 1)} {', '.join(map(str, numbers))}")
        return " and ".join(places) + ("" if column is None else f", column {column!r}")

    def column_locator(self, column: str | None) -> Locate:
        return lambda rows, _: self.where(rows, column)

    def locator(self, role: str) -> Locate:
        return lambda rows, position: self.where(rows, self.names[role][position])


def load(
    sheets: list[Sheet],
    wanted: Mapping[str, Sequence[str]],
    categories: Mapping[str, Any],
    decimal: str | None,
    time_format: str | None,
    max_values: int,
    precise_observations: bool,
) -> Table:
    for sheet in sheets:
        names = [name for name, _, _ in sheet.columns]
        if "filename" in wanted.get("episode", ()) and not matching("filename", names):
            sheet.columns.append(("filename", literal(sheet.name), "VARCHAR"))
    cells, roles = _match_sheets(sheets, wanted, decimal, time_format)
    entries = [list(_fields(one, its_roles)) for one, its_roles in zip(cells, roles, strict=True)]
    if any(len(other) != len(entries[0]) for other in entries):
        raise ValueError(f"The lists in {sheets[0].name} and in the other files have different lengths.")
    positions = {role: [at for at, entry in enumerate(entries[0]) if entry[0] == role] for role in wanted}
    names_of = {role: [entries[0][at][2].name for at in positions[role]] for role in wanted}
    categories = _by_column(categories, names_of["observation"] + names_of["action"], sheets[0].name)
    kinds = {
        at: _kind(role, [sheet[at][2] for sheet in entries], categories, time_format, sheets[0].name)
        for at, (role, _, _) in enumerate(entries[0])
        if role != "next_observation"
    }
    kinds |= {at: "double" for at in positions["observation"] if precise_observations and kinds[at] == "float"}
    if "next_observation" in wanted:
        if len(positions["next_observation"]) != len(positions["observation"]):
            raise ValueError(
                f"{sheets[0].name}: next_observation is {names_of['next_observation']}, but needs one column for each "
                f"of {names_of['observation']}."
            )
        kinds |= {
            at: kinds[twin] for at, twin in zip(positions["next_observation"], positions["observation"], strict=True)
        }
    max_rows = max_values // len(kinds)
    too_large = ValueError(
        f"{sheets[0].name}: the logs hold more than {max_values:,} values ({max_rows:,} rows of {len(kinds)} columns). "
        "Read fewer rows or columns, or raise max_values if there is memory for 12 bytes a value."
    )
    if sum(sheet.size for sheet in sheets) > 1.5 * max_rows + 1000:  # the size of a text file is only an estimate
        raise too_large
    pieces, starts = [], [0]
    for one, its_entries in zip(cells, entries, strict=True):
        pieces.append(_read_sheet(one, its_entries, [kinds[at] for at in sorted(kinds)], max_rows - starts[-1]))
        starts.append(starts[-1] + len(pieces[-1][0]))
        if starts[-1] > max_rows:
            raise too_large

    table = Table({}, names_of, sheets, np.array(starts), categories=dict(categories))
    for role, _, _ in entries[0]:
        table.columns.setdefault(role, []).append(join_columns([piece.pop(0) for piece in pieces]))
    _clear_missing_actions(table)
    _drop_empty_rows(table)
    return table


def _match_sheets(
    sheets: list[Sheet], wanted: Mapping[str, Sequence[str]], decimal: str | None, time_format: str | None
) -> tuple[list[Cells], list[dict[str, list[str]]]]:
    """Find the first file's columns in every file, in whatever order they are there."""
    cells, roles = [], list[dict[str, list[str]]]()
    for sheet in sheets:
        names = [name for name, _, _ in sheet.columns]
        found = resolve(wanted, names, sheet.name)
        if roles:
            for role in found:
                if len(found[role]) != len(roles[0][role]):
                    raise ValueError(
                        f"{role} is {found[role]} in {sheet.name}, but {roles[0][role]} in {sheets[0].name}."
                    )
            found = resolve(roles[0], names, sheet.name)
        roles.append(found)
        cells.append(Cells(sheet, [name for names in found.values() for name in names], decimal, time_format))
    return cells, roles


def _fields(cells: Cells, roles: Mapping[str, list[str]]) -> Iterator[tuple[str, str, Field]]:
    for role, names in roles.items():
        for name in names:
            if len(cells.fields[name]) > 1 and role in ("reward", "step", "terminated", "truncated"):
                raise ValueError(f"{cells.sheet.name}, column {name!r}: {role} must be a single value, not a list.")
            yield from ((role, name, entry) for entry in cells.fields[name])


def _by_column(categories: Mapping[str, Any], names: list[str], source: str) -> dict[str, Any]:
    for wanted in categories:
        if not matching(wanted, names):
            raise ValueError(
                f"{source}: categories names {wanted!r}, but the observation and action columns are {names}."
            )
    return {name: values for wanted, values in categories.items() for name in matching(wanted, names)}


def _kind(role: str, fields: list[Field], categories: Mapping[str, Any], time_format: str | None, source: str) -> Kind:
    """How to read a column, given its field in each file."""
    sampled = [entry for entry in fields if entry.sample] or fields
    holds_numbers = any(entry.holds_numbers for entry in sampled)
    exact: Kind = "whole" if all(entry.holds_small_integers for entry in sampled) else "double"
    if role in _FLAGS:
        return "flag"
    if role == "step":
        return exact if holds_numbers and time_format is None else "time"
    if role == "episode":
        return exact if all(entry.holds_only_numbers for entry in sampled) else "text"
    if role in ("reward", "action_probability"):
        return "float" if role == "reward" else "double"
    name = fields[0].name
    if name in categories:
        listed = categories[name]
        has_words = any(not entry.holds_only_numbers for entry in sampled)
        return "text" if (has_words if listed is None else any(isinstance(one, str) for one in listed)) else "double"
    if holds_numbers:
        return exact if role == "action" else "float"
    if sampled[0].resembles_numbers:
        raise ValueError(
            f"{source}, column {name!r}: values such as {sampled[0].sample[0]!r} are not plain numbers. Remove any "
            f"units and thousands separators, or pass categories={{{name!r}: None}} if they are categories."
        )
    return "text"


def _read_sheet(cells: Cells, entries: list[tuple[str, str, Field]], kinds: list[Kind], max_rows: int) -> list[Column]:
    """One file's columns, with no unreadable cell left."""
    sheet = cells.sheet
    columns, misshapen = cells.read(
        [(entry, kind) for (_, _, entry), kind in zip(entries, kinds, strict=True)], max_rows
    )
    here = Table({}, {}, [sheet], np.array([0, len(misshapen)]))
    refuse(misshapen, here.column_locator(None), MISSHAPEN)
    for at, ((role, name, entry), kind) in enumerate(zip(entries, kinds, strict=True)):
        column = columns[at]
        # The first rows chose the kind. If later ones do not fit it, the column is read again.
        if kind == "whole" and not _is_exact(np.asarray(column)):
            column = columns[at] = cells.read([(entry, "double")], max_rows)[0][0]
        if role == "episode" and not isinstance(column, Text) and not _is_exact(column):
            column = columns[at] = cells.read([(entry, "text")], max_rows)[0][0]
        if isinstance(column, Text):
            continue
        bad = column == BAD_FLAG if kind == "flag" else np.isinf(column)
        if bad.any():
            problem = _explain(cells.text(name, int(bad.argmax())), role, entry, kind, cells.decimal)
            refuse(bad, here.column_locator(name), problem)
    return columns


def _is_exact(column: np.ndarray) -> bool:
    """Whether the numbers are all whole, and small enough for their type to keep them apart."""
    return not ((abs(column) >= 2.0 ** np.finfo(column.dtype).nmant) | (np.floor(column) < column)).any()


def _explain(cell: str, role: str, entry: Field, kind: Kind, decimal: str) -> str:
    shown = repr(cell if len(cell) < 80 else cell[:77] + "...")
    if entry.in_list:
        return f"{shown} is not a list of {'flags' if kind == 'flag' else 'finite numbers'} as long as the first row's."
    if kind == "flag":
        return f"{shown} is not a flag. Use true/false, t/f, yes/no or 1/0, or leave it empty for false."
    if kind == "time":
        return f"{shown} is not a time such as 2024-01-31 12:00:00. Pass its time_format, such as '%d/%m/%Y %H:%M'."
    fix = "Correct it, or remove the row."
    if "," in cell or (decimal == "," and "." in cell):
        fix = (
            f"The decimal mark was taken to be {decimal!r}. Pass decimal if it is not, and remove thousands separators."
        )
    elif role in ("observation", "action"):
        fix += f" If the column holds categories, list them in categories={{{entry.name!r}: [...]}}."
    return f"{shown} is not a finite number. {fix}"


def join_columns(pieces: list[Column]) -> Column:
    if len(pieces) == 1:
        return pieces[0]
    if not any(isinstance(piece, Text) for piece in pieces):
        return np.concatenate([np.asarray(piece) for piece in pieces])
    codes, spellings = [], list[str]()
    for piece in pieces:
        if not isinstance(piece, Text):  # episode ids that are whole numbers in this file only
            ids, positions = np.unique(piece, return_inverse=True)
            piece = Text(positions, ["" if np.isnan(one) else str(int(one)) for one in ids])
        codes.append(np.where(piece.codes < 0, -1, piece.codes + len(spellings)))
        spellings += piece.values
    return Text.merged(np.concatenate(codes), spellings)


def _clear_missing_actions(table: Table) -> None:
    """A word such as "none" can be an action's label. Beside an empty reward it is the lack of an action."""
    no_reward = np.flatnonzero(is_empty(table.columns["reward"][0]))
    for position, column in enumerate(table.columns["action"]):
        if isinstance(column, Text) and len(no_reward):
            words = [code for code, value in enumerate(column.values) if value.lower() in MISSING]
            column.codes[no_reward[np.isin(column.codes[no_reward], words)]] = -1
            unused = {code for code in words if not (column.codes == code).any()}
            spellings = ["" if code in unused else value for code, value in enumerate(column.values)]
            table.columns["action"][position] = Text.merged(column.codes, spellings)


def _drop_empty_rows(table: Table) -> None:
    empty = np.flatnonzero(is_empty(table.columns["reward"][0]))
    for role, columns in table.columns.items():
        for name, column in zip(table.names[role], columns, strict=True):
            if name != "filename":
                empty = empty[column[empty] == 0 if role in _FLAGS else is_empty(column[empty])]
    if len(empty) == len(table):
        raise ValueError(f"{table.source} has no rows of data.")
    if len(empty):
        table.notes.append(f"Skipped {counted(len(empty), 'empty row')} (first at {table.where(empty[:1])}).")
        table.take(np.delete(np.arange(len(table)), empty))
