"""Tasks that need masks, memory or a convolution. Importing this package registers their ids.

Each module registers its own, because stored runs are tied to the source of that module alone.
"""

from benchmarks.envs import breakout, cartpole, recall, tapes, taxi
from benchmarks.envs.experts import expert_episodes

__all__ = ["breakout", "cartpole", "expert_episodes", "recall", "tapes", "taxi"]
