"""Where runs happen. Local cores and a Ray cluster both turn a setup and a seed into a future of the same call."""

import logging
import multiprocessing
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager

from benchmarks.harness.isolation import run_isolated
from benchmarks.harness.records import Run, Setup

Submit = Callable[[Setup, int], Future[Run]]


@contextmanager
def local_cores(workers: int) -> Iterator[Submit]:
    pool = ThreadPoolExecutor(workers)  # each thread only waits for its run's process
    try:
        yield lambda setup, seed: pool.submit(run_isolated, setup, seed)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
        for unfinished in multiprocessing.active_children():
            unfinished.kill()


@contextmanager
def ray_cluster(address: str) -> Iterator[Submit]:
    """Join a running cluster. Each run takes one of its CPUs."""
    try:
        import ray
    except ImportError as error:
        raise ValueError(f"--ray needs Ray: pip install -e '.[ray]' ({error}).") from error
    try:
        ray.init(address=address, logging_level=logging.WARNING)
    except ConnectionError as error:
        raise ValueError(f"Cannot reach a Ray cluster at {address!r}.") from error
    try:
        remote_run = ray.remote(num_cpus=1)(run_isolated)
        yield lambda setup, seed: remote_run.remote(setup, seed).future()
    finally:
        ray.shutdown()
