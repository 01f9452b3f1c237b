"""Files: atomic writes, and versioned archives of arrays that hold no pickle."""

import io
import json
import os
import secrets
import shutil
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, cast

import numpy as np
from gymnasium import spaces

PathOrFile = str | os.PathLike[str] | io.BufferedIOBase

_HEADER = "header.json"


@contextmanager
def atomic_write(target: PathOrFile, suffix: str) -> Iterator[io.BufferedIOBase]:
    """Open a file that replaces ``target`` only once it is complete. A file object is passed through.

    :param suffix: Added when the path has none, as SB3 does.
    """
    if not isinstance(target, str | os.PathLike):
        yield target
        return
    path = Path(target)
    if not path.suffix:
        path = path.with_suffix(suffix)
    path = path.resolve()  # write through a link instead of replacing it
    if path.is_dir():
        raise IsADirectoryError(f"Cannot save to {path}: it is a folder. Give a file name.")
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{secrets.token_hex(8)}.tmp")
    try:
        with draft.open("xb") as file:
            if path.exists():
                shutil.copymode(path, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def check_version(kind: str, found: object, newest: int) -> None:
    """Refuse a file whose format this release does not know."""
    if not isinstance(found, int):
        raise ValueError(f"This file is not a saved {kind}: it has no format version.")
    if found > newest:
        raise ValueError(f"This {kind} has format version {found}; this release reads up to {newest}. Upgrade sb3_pcl.")


def save_archive(
    target: PathOrFile,
    suffix: str,
    kind: str,
    version: int,
    header: Mapping[str, Any],
    arrays: Mapping[str, np.ndarray],
) -> None:
    """Write a zip of ``header.json`` and one ``.npy`` entry for each array."""
    with atomic_write(target, suffix) as file, zipfile.ZipFile(cast(IO[bytes], file), "w") as archive:
        # Entries are numbered because names can come from users (Dict keys) and need not be valid in a zip.
        archive.writestr(_HEADER, json.dumps({**header, "kind": kind, "version": version, "arrays": list(arrays)}))
        for number, array in enumerate(arrays.values()):
            with archive.open(f"{number}.npy", "w", force_zip64=True) as entry:
                np.save(entry, array, allow_pickle=False)


def load_archive(
    source: PathOrFile, suffix: str, kind: str, newest: int
) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Read what :func:`save_archive` wrote. Nothing in the file is executed.

    :param suffix: Tried when the path itself is not a file, as SB3 does.
    """
    if isinstance(source, str | os.PathLike) and not Path(source).is_file() and not Path(source).suffix:
        source = Path(source).with_suffix(suffix)
    try:
        with zipfile.ZipFile(cast(IO[bytes], source)) as archive:
            header = json.loads(archive.read(_HEADER))
            if header["kind"] != kind:
                raise ValueError(f"{source} holds a {header['kind']}, not a {kind}.")
            check_version(kind, header["version"], newest)
            names = enumerate(header["arrays"])
            return header, {name: np.load(archive.open(f"{number}.npy"), allow_pickle=False) for number, name in names}
    except (zipfile.BadZipFile, KeyError) as error:
        raise ValueError(f"{source} is not a {kind} saved by sb3_pcl, or it is damaged ({error}).") from error


def space_to_json(space: spaces.Space) -> dict[str, Any]:
    """Describe a space in plain data, for an archive's header."""
    if isinstance(space, spaces.Dict):
        return {"type": "Dict", "spaces": [[key, space_to_json(part)] for key, part in space.items()]}
    if isinstance(space, spaces.Tuple):
        return {"type": "Tuple", "spaces": [space_to_json(part) for part in space]}
    if isinstance(space, spaces.MultiBinary):
        return {"type": "MultiBinary", "n": np.asarray(space.n).tolist()}
    dtype = str(space.dtype)
    if isinstance(space, spaces.Discrete):
        return {"type": "Discrete", "n": int(space.n), "start": int(space.start), "dtype": dtype}
    if isinstance(space, spaces.MultiDiscrete):
        return {"type": "MultiDiscrete", "nvec": space.nvec.tolist(), "start": space.start.tolist(), "dtype": dtype}
    if isinstance(space, spaces.Box):
        # An image has thousands of equal bounds.
        low, high = (bound.flat[0] if (bound == bound.flat[0]).all() else bound for bound in (space.low, space.high))
        return {"type": "Box", "low": low.tolist(), "high": high.tolist(), "shape": space.shape, "dtype": dtype}
    raise ValueError(f"{space} is not supported: use Box, Discrete, MultiDiscrete, MultiBinary, Dict or Tuple.")


def space_from_json(saved: Mapping[str, Any]) -> spaces.Space:
    """The inverse of :func:`space_to_json`."""
    match saved["type"]:
        case "Dict":
            return spaces.Dict([(key, space_from_json(part)) for key, part in saved["spaces"]])
        case "Tuple":
            return spaces.Tuple([space_from_json(part) for part in saved["spaces"]])
        case "MultiBinary":
            return spaces.MultiBinary(saved["n"])
        case "Discrete":
            return spaces.Discrete(saved["n"], start=saved["start"], dtype=saved["dtype"])
        case "MultiDiscrete":
            return spaces.MultiDiscrete(saved["nvec"], start=saved["start"], dtype=saved["dtype"])
        case "Box":
            low, high = (np.full(saved["shape"], saved[bound], dtype=saved["dtype"]) for bound in ("low", "high"))
            return spaces.Box(low, high, dtype=saved["dtype"])
    raise ValueError(f"Unknown kind of space: {saved['type']!r}.")
