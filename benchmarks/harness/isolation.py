"""Give each run a process of its own, so that a crash, leftover state and peak memory belong to that run alone."""

import contextlib
import multiprocessing
import os
import re
import signal
import threading
import traceback
from multiprocessing.connection import Connection

from benchmarks.harness.records import Run, Setup
from benchmarks.harness.setups import installed_versions

# Imported once by the process that runs are forked from: it saves seconds on each.
_PRELOADED = ["torch._dynamo", "rl_zoo3.exp_manager"]
_ONE_THREAD = {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _train_and_send(setup: Setup, seed: int, pipe: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    try:
        from benchmarks.harness.training import train  # imports rl_zoo3, which only a run's process should

        found = installed_versions(setup.algorithm, setup.task)
        if changed := [name for name in found if found[name] != setup.versions.get(name)]:
            raise RuntimeError(f"The worker's {', '.join(changed)} is not what the benchmark started with.")
        with contextlib.redirect_stdout(None):
            pipe.send(train(setup, seed))
    except Exception as error:
        traceback.print_exc()
        pipe.send(Run(setup, seed, "crashed", re.sub(r"\s+", " ", f"{type(error).__name__}: {error}")))


def run_isolated(setup: Setup, seed: int) -> Run:
    """Train in a child process. Whatever happens to the child, a record comes back."""
    os.environ.update(_ONE_THREAD)
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(_PRELOADED)
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=_train_and_send, args=(setup, seed, sender), daemon=True)
    with receiver:
        with sender:
            process.start()
        try:
            run: Run | None = receiver.recv()
        except EOFError:
            run = None
    process.join()
    return run or Run(setup, seed, "crashed", f"The run's process died with exit code {process.exitcode}.")
