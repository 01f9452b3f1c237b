"""The clock that every learner is timed by."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

import torch as th


class Clock:
    """CPU seconds since construction, on one thread."""

    def __init__(self) -> None:
        th.set_num_threads(1)
        th.optim.Adam([th.zeros(1, requires_grad=True)]).step()  # the first optimizer imports much of torch
        self._origin = time.process_time()

    @property
    def seconds(self) -> float:
        return round(time.process_time() - self._origin, 2)

    @contextmanager
    def paused(self) -> Iterator[None]:
        start = time.process_time()
        yield
        self._origin += time.process_time() - start
