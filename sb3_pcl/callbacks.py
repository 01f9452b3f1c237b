"""Looking after a user's callbacks, however they are nested."""

import warnings
from collections.abc import Iterator
from typing import Any

from stable_baselines3.common.callbacks import BaseCallback, EvalCallback, ProgressBarCallback
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv


def _family(callback: Any) -> Iterator[Any]:
    """A callback and all that it holds."""
    if callback is not None:
        yield callback
        for child in (*getattr(callback, "callbacks", ()), getattr(callback, "callback", None)):
            yield from _family(child)


def close_progress_bars(callback: Any) -> None:
    """An open bar keeps hold of the terminal, and of its redrawing thread."""
    for member in _family(callback):
        if isinstance(member, ProgressBarCallback) and hasattr(member, "pbar"):
            member.pbar.close()


def warn_if_evaluating_on(env: VecEnv, callback: BaseCallback) -> None:
    """A reset through another VecEnv around the same environment cannot be seen, so say what it does."""
    ours = env.unwrapped
    for member in _family(callback):
        theirs = member.eval_env.unwrapped if isinstance(member, EvalCallback) else None
        if not isinstance(ours, DummyVecEnv) or not isinstance(theirs, DummyVecEnv) or ours is theirs:
            continue
        if {id(one.unwrapped) for one in ours.envs} & {id(one.unwrapped) for one in theirs.envs}:
            warnings.warn(
                "The EvalCallback steps the training environment, so each evaluation puts one false transition into "
                "replay. Give it an environment of its own.",
                stacklevel=2,
            )
