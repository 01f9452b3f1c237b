"""Which stored steps and episodes to replay. All draws use NumPy's global generator, which SB3 seeds."""

import numpy as np

# The published share of episodes that are drawn uniformly.
_UNIFORM_SHARE = 0.1


def uniform_indices(size: int, count: int) -> np.ndarray:
    """``count`` draws from ``range(size)``, several times cheaper than ``randint``."""
    return (np.random.random(count) * size).astype(np.int64)


def share_of(count: int, share: float) -> int:
    """That share of a count, rounded at random so that any share is met on average."""
    return int(count * share + np.random.random())


def recent_ages(size: int, count: int, mean_age: float) -> np.ndarray:
    """Ages below ``size`` (0 is the newest), with probability in proportion to ``exp(-age / mean_age)``."""
    return np.random.exponential(mean_age, count).astype(np.int64) % size


def bounded_priorities(returns: np.ndarray, strength: float) -> np.ndarray:
    """Priorities that rise with the return, from 1 for the worst to ``exp(strength)`` for the best, in any unit."""
    gains = returns - returns.min()
    return np.exp(gains * (strength / (gains.max() or 1.0)))


def published_priorities(returns: np.ndarray, strength: float) -> np.ndarray:
    """The paper's ``0.1 / N + 0.9 exp(strength * R) / Z``."""
    boltzmann = np.exp(strength * (returns - returns.max()))
    return _UNIFORM_SHARE / len(returns) + (1 - _UNIFORM_SHARE) * boltzmann / boltzmann.sum()


def draw(priorities: np.ndarray, count: int, correction: float) -> tuple[np.ndarray, np.ndarray]:
    """Draw indices with probability p in proportion to priority, and give each the weight ``(N p) ** -correction``.

    With a correction of 1, a weighted mean over the draws estimates the plain mean over all N without bias. That still
    holds when the N are themselves a uniform sample of a larger store, so no sum tree is needed.
    """
    cumulative = priorities.cumsum()
    total = cumulative[-1]
    chosen = cumulative.searchsorted(np.random.random(count) * total)
    return chosen, (total / len(priorities) / priorities[chosen]) ** correction
