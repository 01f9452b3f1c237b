"""The options and their help. Nothing here imports the rest of the package."""

import argparse
import ast
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NoReturn

#: The options that stand for the Python arguments that the library's messages mention.
OPTION_FOR = {
    "terminated=True": "--all-terminated",
    "terminated=False": "--never-terminated",
    "truncated=False": "--never-truncated",
    "action_space": "--action-range LOW HIGH or --action-count N",
    "categories=": "--category COLUMN [VALUE ...]",
    "encoding=": "--encoding",
    "decimal=": "--decimal",
    "episode=": "--episode",
    "masks=True": "--masks",
    "masks=False": "--no-masks",
    **{
        name: f"--{name.replace('_', '-')}"
        for name in ("time_limit", "time_format", "max_gap", "max_values", "next_observation", "vec_normalize")
    },
}

# argparse would show the logs last, where a list of columns swallows them.
_USAGE = {
    "inspect": "LOGS [LOGS ...]",
    "train": "[LOGS ...] [--env ID] --out MODEL.zip",
    "evaluate": "MODEL [LOGS ...] [--env ID]",
    "export": "MODEL --out FILE",
}
_COLUMNS = "--observation 'sensor_*' --action valve --reward profit --episode run_id --step t --time-limit 500"
_EXAMPLES = {
    "inspect": [f"logs.csv {_COLUMNS}", "clicks.csv --observation '*' --action ad --reward paid --all-terminated"],
    "train": [
        f"logs.csv {_COLUMNS} --out model.zip",
        "--env CartPole-v1 --timesteps 20000 --out cartpole.zip",
        "--from cartpole.zip --env CartPole-v1 --out longer.zip",
    ],
    "evaluate": ["model.zip new_logs.csv --plot verdict.png", "cartpole.zip --env CartPole-v1 --gif cartpole.gif"],
    "export": ["model.zip --out policy.onnx", "model.zip --out policy.pt2 --masks"],
}
_TRUST = "Loading it runs code, so give only files that you trust"


class _Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings, allow_abbrev=False, formatter_class=argparse.RawDescriptionHelpFormatter)

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"sb3-pcl: error: {' '.join(message.splitlines())} (see {self.prog} --help)\n")


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    """Exits with status 2 if the options make no sense. The options for tables come as one dict, ``table``."""
    parser = _Parser(
        prog="sb3-pcl",
        description="Learn a policy from logs or in an environment, judge it, and export it.",
        epilog=_examples({name: examples[:1] for name, examples in _EXAMPLES.items()}),
    )
    subparsers = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    commands = {}
    for name, add_options, summary in (
        ("inspect", _inspect, "Read logs, and summarise what they hold."),
        ("train", _train, "Learn from logs and judge the result on held-out episodes, or learn in an environment."),
        ("evaluate", _evaluate, "Judge a model from logs, or run it in an environment."),
        ("export", _export, "Write a model's policy as ONNX or as a torch.export program."),
    ):
        usage, examples = f"%(prog)s {_USAGE[name]} [options]", _examples({name: _EXAMPLES[name]})
        command = commands[name] = subparsers.add_parser(
            name, help=summary, usage=usage, description=summary, epilog=examples
        )
        add_options(command)
        command.add_argument("--json", action="store_true", help="print the result as JSON")
        command.add_argument("--traceback", action="store_true", help="on an error, show Python's traceback")
    options = parser.parse_args(argv)
    options.table = {key.removeprefix("table."): value for key, value in vars(options).items() if "table." in key}
    if options.command in ("train", "evaluate"):
        _settle_sources(options, commands[options.command])
    if getattr(options, "memory", False):
        _check_memory(options, commands[options.command])
    return options


def _examples(by_command: dict[str, list[str]]) -> str:
    return "examples:" + "".join(f"\n  sb3-pcl {name} {each}" for name, lines in by_command.items() for each in lines)


def _settle_sources(options: argparse.Namespace, command: argparse.ArgumentParser) -> None:
    last = options.logs[-1] if options.logs else ""
    if options.env is None and re.fullmatch(r"[\w.:/-]+-v\d+", last) and not Path(last).exists():
        options.env = options.logs.pop()
    if not options.logs and options.env is None:
        command.error("give logs, or an environment with --env")
    judges_logs = options.logs and (options.command == "evaluate" or (options.env is None and options.held_out))
    for name, has_effect, needs in (
        ("plot", judges_logs, "a verdict from logs"),
        ("gif", options.env, "--env"),
        ("timesteps", options.env, "--env; for logs, use --updates"),
        ("updates", options.logs, "logs; for an environment, use --timesteps"),
    ):
        if getattr(options, name, None) is not None and not has_effect:
            command.error(f"--{name} needs {needs}")
    if options.table and not options.logs:
        command.error("the options for tables need logs")


def _check_memory(options: argparse.Namespace, command: argparse.ArgumentParser) -> None:
    if options.start is not None or "policy" in dict(options.set):
        command.error(f"--memory chooses the policy, and so does {'--from' if options.start else '--set policy'}")
    if options.algorithm != "pcl":
        command.error("--memory needs --algorithm pcl")


def _inspect(command: argparse.ArgumentParser) -> None:
    _add_logs(command, "+")
    command.add_argument("--out", metavar="EPISODES.zip", help="save the episodes, to be read again with no options")


def _train(command: argparse.ArgumentParser) -> None:
    _add_logs(command, "*")
    add = command.add_argument
    add("--out", required=True, metavar="MODEL.zip", help="where to save the model")
    add("--held-out", type=_share, default=0.2, metavar="SHARE", help="of episodes, for the verdict (0.2); 0 for none")
    add("--updates", type=_whole(0), metavar="N", help="updates on logs (default: to suit their size)")
    add("--timesteps", type=_whole(0), metavar="N", help="steps in the environment (default: the algorithm's)")
    start = command.add_mutually_exclusive_group().add_argument
    start("--from", dest="start", metavar="MODEL.zip", help=f"go on from this model. {_TRUST}")
    start("--algorithm", type=str.lower, choices=["pcl", "reinforce"], default="pcl", help="(default: pcl)")
    start("--preset", metavar="NAME", help="a published form of PCL, such as paper or trust-pcl")
    add("--memory", action="store_true", help="give the policy an LSTM, for observations that hide part of the state")
    add("--set", type=_setting, action="append", default=[], metavar="NAME=VALUE", help="a constructor argument")
    add("--progress", action=argparse.BooleanOptionalAction, help="show a progress bar (default: in a terminal)")
    _add_judging(command)


def _evaluate(command: argparse.ArgumentParser) -> None:
    command.add_argument("model", help=f"a saved model. {_TRUST}")
    _add_logs(command, "*")
    _add_judging(command)


def _export(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("model", help=f"a saved model. {_TRUST}")
    add("--out", required=True, metavar="FILE", help="a name that ends in .onnx, or in .pt2 for torch.export")
    add("--masks", action=argparse.BooleanOptionalAction, help="add an input for masks of legal actions")
    add("--vec-normalize", metavar="FILE.pkl", help=f"build in a saved VecNormalize. {_TRUST}")
    add("--channels-first", action="store_true", help="take images as (channels, height, width)")


def _add_judging(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("--env", metavar="ID", help="a Gymnasium environment, such as CartPole-v1")
    add("--episodes", type=_whole(1), default=10, metavar="N", help="episodes to score in the environment (10)")
    add("--gif", metavar="FILE.gif", help="draw the first of those episodes")
    add("--plot", metavar="FILE.png", help="draw the verdict from logs, as .png, .svg or .pdf")
    add("--stochastic", action="store_true", help="judge the policy that samples, not its likeliest action")
    add("--gamma", type=float, help="the discount factor (default: the model's)")
    add("--seed", type=_whole(0), default=0, help="(default: 0)")


def _add_logs(command: argparse.ArgumentParser, count: str) -> None:
    command.add_argument(
        "logs", nargs=count, help="CSV, TSV, JSON lines or Parquet files, saved episodes (.zip), or a Minari folder"
    )
    group = command.add_argument_group("tables", "Name a column, or give a pattern in quotes, such as 'sensor_*'.")

    def add(name: str, help: str, dest: str | None = None, to: Any = group, **settings: Any) -> None:
        dest = f"table.{dest or name.replace('-', '_')}"
        to.add_argument(f"--{name}", dest=dest, default=argparse.SUPPRESS, help=help, **settings)

    one: dict[str, Any] = {"metavar": "COLUMN"}
    many = one | {"nargs": "+", "action": "extend"}
    true, false = (dict[str, Any](action="store_const", const=value) for value in (True, False))
    add("observation", "the state", **many)
    add("action", "what was done in it", **many)
    add("reward", "the reward that followed", **one)
    add("episode", "what tells episodes apart; 'filename' stands for the file", **many)
    add("step", "a counter or a timestamp", **one)
    add("time-limit", "an episode this long was cut off; with no flags, a shorter one ended", type=int, metavar="N")
    endings = group.add_mutually_exclusive_group()
    add("terminated", "flags a real ending", to=endings, **one)
    add("all-terminated", "every episode ended; with no --episode, each row is one", "terminated", endings, **true)
    add("never-terminated", "every episode was cut off", "terminated", endings, **false)
    time_outs = group.add_mutually_exclusive_group()
    add("truncated", "flags a time-out", to=time_outs, **one)
    add("never-truncated", "there were no time-outs", "truncated", time_outs, **false)
    add("next-observation", "the state after the step", **many)
    add("action-probability", "the logger's probability of its action, or of each action", **many)
    add("action-mask", "true for each legal action", **many)
    spaces = group.add_mutually_exclusive_group()
    bounds: dict[str, Any] = {"type": float, "nargs": 2, "action": "append", "metavar": ("LOW", "HIGH")}
    add("action-range", "actions are amounts in this range; repeat for each action column", to=spaces, **bounds)
    add("action-count", "actions are choices from 0 to N - 1", to=spaces, type=_whole(1), nargs="+", metavar="N")
    listed: dict[str, Any] = {"nargs": "+", "action": "append", "metavar": ("COLUMN", "VALUE")}
    add("category", "take a column as categories, in this order if values follow; may be repeated", **listed)
    add("max-gap", "the longest interval that is still one step; seconds, for times", type=float, metavar="GAP")
    add("time-format", "a strptime format, for timestamps that do not start with the year", metavar="FORMAT")
    add("decimal", "the decimal mark, '.' or ','", metavar="MARK")
    add("encoding", "utf-8 (default), utf-16 or latin-1", metavar="NAME")
    add("max-values", "refuse logs with more rows times columns than this", type=_whole(1), metavar="N")


def _whole(least: int) -> Callable[[str], int]:
    def whole_number(text: str) -> int:
        if int(text) < least:
            raise argparse.ArgumentTypeError(f"must be at least {least}, not {text}")
        return int(text)

    return whole_number


def _share(text: str) -> float:
    if not re.fullmatch(r"0|0?\.\d+", text):
        raise argparse.ArgumentTypeError(f"must be a share such as 0.2, at least 0 and below 1, not {text!r}")
    return float(text)


def _setting(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"needs NAME=VALUE, as in batch_size=128, not {text!r}")
    try:
        return name, ast.literal_eval(value)
    except (ValueError, SyntaxError):
        return name, value
