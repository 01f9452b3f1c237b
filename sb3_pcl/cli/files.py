"""Checks on a command's files, made before any work is spent."""

import glob
import os
from argparse import Namespace
from pathlib import Path

_OUTPUTS = {"out": (".zip",), "plot": (".png", ".svg", ".pdf"), "gif": (".gif",)}
_EXPORTS = {"out": (".onnx", ".pt2")}
_INPUTS = ("model", "start", "vec_normalize")


def existing(name: str) -> Path:
    """The file that a name stands for. As in SB3, ``.zip`` may be left off."""
    for path in (Path(name).expanduser(), Path(f"{name}.zip").expanduser()):
        if path.is_file():
            return path
    raise FileNotFoundError(f"There is no file {name}.")


def settle_outputs(options: Namespace) -> None:
    """Turn each output's name into a path that can be written, and that is not an input."""
    inputs = [existing(name) for key in _INPUTS if (name := getattr(options, key, None)) is not None]
    for name in map(os.path.expanduser, getattr(options, "logs", ())):
        inputs += map(Path, [name, *glob.glob(name, recursive=True)])  # noqa: PTH207
    for key, suffixes in (_EXPORTS if options.command == "export" else _OUTPUTS).items():
        if (name := getattr(options, key, None)) is None:
            continue
        path = Path(name).expanduser()
        if path.is_dir():
            raise ValueError(f"--{key} {name} is a folder. Give a file name.")
        path = path if path.suffix else path.with_suffix(suffixes[0])
        if path.exists() and any(source.exists() and path.samefile(source) for source in inputs):
            raise ValueError(f"--{key} {name} would overwrite an input. Give another name.")
        if path.suffix.lower() not in suffixes:
            raise ValueError(f"--{key} {name} must end in {' or '.join(suffixes)}.")
        folder = next(parent for parent in path.resolve().parents if parent.exists())
        if path.is_dir() or not (folder.is_dir() and os.access(folder, os.W_OK)):
            raise ValueError(f"--{key} {name} cannot be written in {folder}.")
        setattr(options, key, path)
