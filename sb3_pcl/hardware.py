"""Where a network runs fastest."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch as th
from torch import nn

# Below this many weights, launching a kernel or waking a thread costs more than the arithmetic it takes over.
_SMALL = 200_000
CONVOLUTION = nn.Conv2d | nn.Conv3d


def contains(network: nn.Module, kind: Any) -> bool:
    return any(isinstance(module, kind) for module in network.modules())


def is_small(network: nn.Module) -> bool:
    """Whether one CPU thread is the fastest place for this network."""
    return not contains(network, CONVOLUTION) and sum(parameter.numel() for parameter in network.parameters()) < _SMALL


@contextmanager
def threads_for(network: nn.Module) -> Iterator[None]:
    """Hold torch to one thread while a small network trains."""
    threads = th.get_num_threads()
    th.set_num_threads(1 if is_small(network) else threads)
    try:
        yield
    finally:
        th.set_num_threads(threads)
