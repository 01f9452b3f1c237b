"""The four subcommands."""

import json
import os
import pickle
import sys
import warnings
from argparse import Namespace
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field
from importlib.util import find_spec
from typing import Any

import gymnasium as gym
from stable_baselines3.common.vec_env import VecNormalize

from sb3_pcl.cli.files import existing, settle_outputs
from sb3_pcl.cli.logs import read_logs, remember_table
from sb3_pcl.cli.models import load_model, new_model, settings_of
from sb3_pcl.episodes import Episodes
from sb3_pcl.episodes.parts import counted
from sb3_pcl.episodes.summary import Spread
from sb3_pcl.evaluation import evaluate_offline
from sb3_pcl.export import export_policy
from sb3_pcl.pcl import PCL

#: For each option that needs an extra: the modules, and the packages that hold them.
_EXTRAS = {"plot": {"matplotlib": "matplotlib"}, "gif": {"PIL": "pillow"}, "progress": {"tqdm": "tqdm", "rich": "rich"}}


@dataclass
class Result:
    """What a command found, for people and for programs."""

    lines: list[str] = field(default_factory=list)
    data: dict[str, Any] = field(default_factory=dict)

    def add(self, line: str, **data: Any) -> None:
        self.lines.append(line)
        self.data |= data


def inspect(options: Namespace) -> Result:
    result = _begin(options)
    logs = read_logs(options)
    summary = logs.summary()
    result.add(str(summary), **(logs.labels.to_json() | asdict(summary)))
    if options.out:
        logs.save(options.out)
        result.add(f"Saved the episodes to {options.out}.", out=str(options.out))
    return result


def train(options: Namespace) -> Result:
    result = _begin(options)
    model = None if options.start is None else load_model(options.start, **settings_of(options))
    is_new, held_out, progress_bar = model is None, None, _shows_progress(options)
    if options.logs:
        model, held_out = _give_logs(model, options, result)
    with ExitStack() as stack:
        if options.env is not None:
            env = stack.enter_context(_make_env(options))
            if model is None:
                model = new_model(options, env)
            else:
                model.set_env(env)
                model.set_random_seed(model.seed)
        assert model is not None
        if options.logs and (is_new or options.env is None or options.updates is not None):
            model.learn_offline(options.updates, progress_bar=progress_bar)
        if options.env is not None:
            budget = () if options.timesteps is None else (options.timesteps,)
            model.learn(*budget, progress_bar=progress_bar)
            steps = model.num_timesteps
            result.add(f"Learned for {counted(steps, 'step')} in {options.env}.", timesteps=steps)
        model.save(options.out)
        saved = f"Saved the model to {options.out}."
        result.add(saved, out=str(options.out))
        try:
            if options.env is not None:
                _play(model, env, options, result)
            elif held_out is not None:
                _judge(model, held_out, options, result, held_out=is_new)
        except BaseException:
            print(saved)  # the training is not lost
            raise
    return result


def evaluate(options: Namespace) -> Result:
    result = _begin(options)
    model = load_model(options.model)
    if options.logs:
        _judge(model, read_logs(options, model), options, result)
    if options.env is not None:
        with _make_env(options) as env:
            model.set_env(env)
            _play(model, env, options, result)
    return result


def export(options: Namespace) -> Result:
    result = _begin(options)
    statistics = None if options.vec_normalize is None else _load_statistics(options.vec_normalize)
    model = load_model(options.model, has_statistics=statistics is not None)
    metadata = export_policy(
        model, options.out, masks=options.masks, vec_normalize=statistics, channels_last=not options.channels_first
    )
    result.add(f"Wrote {options.out}, and checked it against predict.", out=str(options.out), **metadata)
    for kind, tensor in (*(("Input", each) for each in metadata["inputs"]), ("Output", metadata["output"])):
        result.add(f"{kind} {tensor['name']}: {tensor['dtype']} ({', '.join(map(str, tensor['shape']))})")
    for tensor in metadata["state"]:
        result.add(f"Output {tensor['output']}: the next step's {tensor['name']}. An episode starts with zeros")
    for key in ("observation_columns", "action_columns", "categories"):
        if metadata[key]:
            result.add(f"{key.replace('_', ' ').capitalize()}: {json.dumps(metadata[key], ensure_ascii=False)}")
    return result


def _begin(options: Namespace) -> Result:
    settle_outputs(options)
    for option in _EXTRAS:
        if getattr(options, option, None) and (advice := _missing(option)):
            raise ImportError(f"--{option} needs: {advice}")
    return Result()


def _missing(option: str) -> str | None:
    packages = [package for module, package in _EXTRAS[option].items() if find_spec(module) is None]
    return f"pip install {' '.join(packages)}" if packages else None


def _shows_progress(options: Namespace) -> bool:
    wanted = sys.stderr.isatty() if options.progress is None else options.progress
    if wanted and (advice := _missing("progress")):
        warnings.warn(f"A progress bar needs: {advice}", stacklevel=1)
        return False
    return wanted


def _give_logs(model: Any, options: Namespace, result: Result) -> tuple[PCL, Episodes | None]:
    """The model, or a new one, holding the logs; and the episodes kept from it for the verdict."""
    if not (options.algorithm == "pcl" if model is None else isinstance(model, PCL)):
        raise ValueError("REINFORCE cannot learn from logs. Use PCL, or leave out the logs.")
    logs, held_out = read_logs(options, model), None
    summary = logs.summary()
    result.add(str(summary), logs=asdict(summary))
    if options.env is None and options.held_out:
        if len(logs) == 1:
            raise ValueError("The logs hold one episode, so none can be held out. Log more, or pass --held-out 0.")
        logs, held_out = logs.split(options.held_out, options.seed)
    kept_back = 0 if held_out is None else len(held_out)
    result.add(
        f"\nLearned from {counted(len(logs), 'episode')}, and held out {kept_back or 'none'}.",
        training_episodes=len(logs),
        held_out_episodes=kept_back,
    )
    model = new_model(options, logs) if model is None else model.add_episodes(logs)
    remember_table(model, options)
    return model, held_out


def _judge(model: Any, logs: Episodes, options: Namespace, result: Result, held_out: bool = False) -> None:
    gamma = model.gamma if options.gamma is None else options.gamma
    report = evaluate_offline(
        model, logs, gamma=gamma, deterministic=not options.stochastic, seed=options.seed, held_out=held_out
    )
    if options.plot:
        report.plot(options.plot)
        result.add(f"Drew the verdict in {options.plot}.", plot=str(options.plot))
    result.add(str(report), report=report.to_json())


def _make_env(options: Namespace) -> gym.Env:
    env = gym.make(options.env)
    if not options.gif:
        return env
    for driver in ("SDL_VIDEODRIVER", "SDL_AUDIODRIVER"):  # or pygame complains where there is no screen or speaker
        os.environ.setdefault(driver, "dummy")
    with env:
        if "rgb_array" not in env.metadata.get("render_modes", ()):
            raise ValueError(f"--gif needs an environment that renders to 'rgb_array', and {options.env} does not.")
    env = gym.make(options.env, render_mode="rgb_array")
    env.reset(seed=options.seed)
    env.render()  # a missing renderer should stop the command before training starts
    return env


def _play(model: Any, env: gym.Env, options: Namespace, result: Result) -> None:
    if options.gif:
        from sb3_pcl.cli.gif import Filmed

        env = film = Filmed(env)
    played = Episodes.collect(model, env, options.episodes, options.seed, deterministic=not options.stochastic)
    if options.gif:
        film.save(options.gif)
        result.add(f"Drew the first episode in {options.gif}.", gif=str(options.gif))
    spread = Spread.of(played.returns)
    played_in = {"id": options.env, **asdict(spread), "returns": played.returns.tolist()}
    result.add(f"Return over {counted(len(played), 'episode')} in {options.env}: {spread}", env=played_in)


def _load_statistics(name: str) -> VecNormalize:
    """``VecNormalize.load`` insists on an environment, which export has no use for."""
    try:
        statistics = pickle.loads(existing(name).read_bytes())
    except (pickle.UnpicklingError, EOFError) as error:
        raise ValueError(f"{name} is not a saved VecNormalize ({error}).") from error
    if not isinstance(statistics, VecNormalize):
        raise ValueError(f"{name} holds a {type(statistics).__name__}, not a VecNormalize.")
    return statistics
