"""``evaluate_offline``."""

from typing import Any

import numpy as np

from sb3_pcl import arguments
from sb3_pcl.episodes import Episodes
from sb3_pcl.evaluation.report import OfflineReport


def evaluate_offline(
    policy: Any, episodes: Episodes, gamma: float | None = None, deterministic: bool = True, seed: int = 0
) -> OfflineReport:
    """Judge a policy against the logger. So far this gives only the bounds that the logged rewards imply."""
    arguments.check_subclass("episodes", type(episodes), Episodes)
    gamma = arguments.number_in("gamma", getattr(policy, "gamma", 0.99) if gamma is None else gamma, "[0, 1]")
    lengths, rewards = episodes.lengths, episodes.rewards
    discounts = gamma ** np.arange(lengths.max())
    times = np.arange(episodes.n_steps) - np.repeat(lengths.cumsum() - lengths, lengths)
    logged = float(discounts[times] @ rewards / len(episodes))
    low, high = float(min(rewards.min(), 0) * discounts.sum()), float(max(rewards.max(), 0) * discounts.sum())
    reasons = ("No estimator was run.",)
    return OfflineReport(
        "cannot tell", reasons, logged, (low, high), logged, (low, high), (low - logged, high - logged),
        0.0, gamma, len(discounts), len(episodes), episodes.n_steps, (), (),
    )  # fmt: skip
