"""Finds the columns that a user means."""

import difflib
import re
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase

from sb3_pcl.episodes.labels import fold, tidy

Names = str | Sequence[str]
"""A column's name, a pattern such as ``"sensor_*"``, or a list of them."""

_SINGLE = ("reward", "step", "terminated", "truncated")
_LISTED = 40


def natural_key(text: str) -> list[tuple[int, str]]:
    """Sorts ``run2`` before ``run10``."""
    pieces = re.split(r"([0-9]+)", text)
    return [(len(piece.lstrip("0")), piece.lstrip("0")) if at % 2 else (0, piece) for at, piece in enumerate(pieces)]


def matching(wanted: str, names: Sequence[str]) -> list[str]:
    """The names that ``wanted`` stands for: itself, or itself in another letter case, or what it fits as a pattern."""
    found = [name for name in names if name == tidy(wanted)] or [name for name in names if fold(name) == fold(wanted)]
    if found or not _is_pattern(wanted):
        return found
    pattern = fold(wanted).replace("[", "[[]")  # brackets are common in names, as in "speed [m/s]"
    found = [name for name in names if name and fnmatchcase(fold(name), pattern)]
    numbered = len({re.sub("[0-9]+", "", fold(name)) for name in found}) == 1
    return sorted(found, key=lambda name: natural_key(fold(name))) if numbered else found


def _is_pattern(wanted: str) -> bool:
    return "*" in wanted or "?" in wanted


def resolve(wanted: Mapping[str, Sequence[str]], names: Sequence[str], source: str) -> dict[str, list[str]]:
    """The columns for each role. A pattern skips those that another role has taken, so ``"*"`` means the rest."""
    matches = {(role, entry): _find(role, entry, names, source) for role in wanted for entry in wanted[role]}
    taken = {name for (_, entry), found in matches.items() if not _is_pattern(entry) for name in found}
    # "obs*" fits "obs_next_0" too, so the pattern that fits fewer columns chooses first.
    for role, entry in sorted(matches, key=lambda key: len(matches[key])):
        if _is_pattern(entry):
            matches[role, entry] = [name for name in matches[role, entry] if name not in taken]
            taken.update(matches[role, entry])
            if not matches[role, entry]:
                raise ValueError(
                    f"{source}: every column that fits {role}={entry!r} is already used for something else."
                )
    roles = {role: [name for entry in wanted[role] for name in matches[role, entry]] for role in wanted}
    for role, found in roles.items():
        if role in _SINGLE and len(found) > 1:
            raise ValueError(f"{source}: {role} must be one column, not {found}.")
        for name in found:
            if names.count(name) > 1:
                raise ValueError(f"{source} has more than one column called {name!r}. Rename all but one.")
    following = roles.get("next_observation", [])
    if len(following) == len(roles["observation"]) and any(map(_is_pattern, wanted["next_observation"])):
        roles["next_observation"] = _paired(roles["observation"], following)
    return roles


def _paired(observations: list[str], following: list[str]) -> list[str]:
    """Order next-observation columns like the columns whose names they contain, if they all contain one."""
    left = sorted(following, key=len)
    pairs = {}
    for name in sorted(observations, key=len, reverse=True):
        partner = next((other for other in left if fold(name) in fold(other)), None)
        if partner is None:
            ranked = (sorted(names, key=lambda name: natural_key(fold(name))) for names in (observations, following))
            pairs = dict(zip(*ranked, strict=True))
            break
        pairs[name] = partner
        left.remove(partner)
    return [pairs[name] for name in observations]


def _find(role: str, wanted: str, names: Sequence[str], source: str) -> list[str]:
    found = matching(wanted, names)
    if found and wanted not in found and f"{wanted}_1" in names:
        found = [*found, f"{wanted}_1"]  # how DuckDB renames a column that differs from another only in letter case
    if len(set(found)) > 1 and not _is_pattern(wanted):
        raise ValueError(f"{source}: {role}={wanted!r} could be any of {found}. Use one of these exactly.")
    if found:
        return found
    by_fold = {fold(name): name for name in names}
    close = difflib.get_close_matches(fold(wanted), by_fold, n=1)
    hint = f" Did you mean {by_fold[close[0]]!r}?" if close else ""
    listed = ", ".join(repr(name[:80]) for name in names[:_LISTED]) + (", ..." if len(names) > _LISTED else "")
    raise ValueError(f"{source} has no column {wanted!r} (for {role}).{hint} Its columns are {listed}.")
