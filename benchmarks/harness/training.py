"""One timed run, in the current process."""

import gc
import platform
import re
import resource
import sys
from pathlib import Path

import torch as th

from benchmarks.harness.algorithms import ALGORITHMS
from benchmarks.harness.evaluation import CurveRecorder
from benchmarks.harness.models import make_recipe, warm_up
from benchmarks.harness.records import Run, Setup

_MAX_EVAL_ENVS = 10


def _processor() -> str:
    cpu_info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.+)", cpu_info.read_text()) if cpu_info.exists() else None
    return model[1] if model else platform.machine()


def _peak_memory_mb() -> int:
    units_per_mb = 2**20 if sys.platform == "darwin" else 2**10
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // units_per_mb


def train(setup: Setup, seed: int) -> Run:
    task = setup.task
    th.set_num_threads(1)
    task.make_env().close()  # registers a user's environment in this process
    warm_up(setup)
    recipe = make_recipe(setup, seed)
    eval_env = recipe.make_eval_env(min(task.eval_episodes, _MAX_EVAL_ENVS))
    # A full collection over all that torch imports is an import cost too, and would land in a random run.
    gc.freeze()

    masked = task.needs == "masks" and ALGORITHMS[setup.algorithm].takes_masks
    recorder = CurveRecorder(task, eval_env, seed, setup.stop_when_solved, masked)
    model = recipe.make_model()
    model.learn(task.budget, callback=[recorder, *recipe.callbacks] if recipe.callbacks else recorder)

    recorder.training_env.close()
    eval_env.close()
    if not recorder.curve:
        raise RuntimeError("Training ended before the first evaluation.")
    return Run(setup, seed, "finished", "", _processor(), _peak_memory_mb(), recorder.curve)
