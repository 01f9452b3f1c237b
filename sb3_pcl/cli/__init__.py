"""The ``sb3-pcl`` command: runs a subcommand, and prints its result or one line on what went wrong."""

import json
import re
import sys
import warnings
from collections.abc import Sequence
from contextlib import redirect_stdout

from sb3_pcl.cli.parser import OPTION_FOR, parse

_INTERRUPTED = 130
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")  # Gymnasium colours its warnings
# An argument's name, but not inside quotes or a path, where it would be the user's own word.
_ARGUMENT = re.compile(rf"(?<![\w'\"/\\.-])({'|'.join(map(re.escape, OPTION_FOR))})(?![\w/\\-]|\.\w)")


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line, and return its exit status."""
    options = parse(argv)
    try:
        # Standard output carries the result alone, whatever an environment or a progress bar prints.
        with warnings.catch_warnings(), redirect_stdout(sys.stderr):
            warnings.showwarning = lambda message, *_, **__: _say("warning", str(message))
            from sb3_pcl.cli import commands  # only now, so that --help need not wait for torch

            result = getattr(commands, options.command)(options)
        print(json.dumps(result.data, indent=2) if options.json else _as_text(result.lines))
    except KeyboardInterrupt:
        _say("error", "Interrupted.")
        return _INTERRUPTED
    except Exception as error:
        if options.traceback:
            raise
        _say("error", _cause(error))
        return 1
    return 0


def _cause(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}."
    if isinstance(error, ValueError | OSError | ImportError) or type(error).__module__ == "gymnasium.error":
        return str(error)
    return f"{type(error).__name__}: {error} (--traceback shows where)"


def _say(kind: str, message: str) -> None:
    line = " ".join(_COLOUR.sub("", message).splitlines())
    print(f"sb3-pcl: {kind}: {_with_options(line)}", file=sys.stderr)


def _with_options(line: str) -> str:
    """The library's messages name its Python arguments, so add the options that stand for them."""
    hints = [f"{name.rstrip('=')} is {OPTION_FOR[name]}" for name in dict.fromkeys(_ARGUMENT.findall(line))]
    return f"{line} (Here, {'; '.join(hints)}.)" if hints else line


def _as_text(lines: list[str]) -> str:
    text = re.sub("(?m)^Note: .*", lambda note: _with_options(note[0]), "\n".join(lines))
    encoding = sys.stdout.encoding or "utf-8"
    return text.encode(encoding, "backslashreplace").decode(encoding)
