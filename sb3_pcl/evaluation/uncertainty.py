"""How far an estimate may be off: margins of error, and the luck in choosing what looked best."""

import math

import numpy as np

# Makes the charge equal to the luck where all actions are alike, which is the worst case.
_CURSE_FACTOR = 1.6


def student(freedom: float) -> float:
    """The 97.5% point of Student's t, within 1% from two degrees of freedom on."""
    if freedom < 2:
        return 12.7
    return 1.96 + 2.372 / freedom + 2.823 / freedom**2 + 2.556 / freedom**3 + 1.59 / freedom**4


def balanced_halves(episodes: int, count: int, rng: np.random.Generator) -> np.ndarray:
    """``(count, episodes)`` flags: random halves of the episodes, with each episode in half of them.

    An estimate varies between such halves about as much as the whole would vary between sets of logs.
    """
    patterns = rng.permuted(np.tile(np.arange(count)[:, None] % 2 == 0, (1, -(-episodes // 2))), axis=0)
    return np.concatenate([patterns, ~patterns], axis=1)[:, rng.permutation(episodes)]


def margin_of_refits(values: np.ndarray, noise: float = 0.0) -> float:
    """The 95% margin of the mean of refits on halves. ``noise`` is the variance in each that averaging removes."""
    variance = values.var(ddof=1)
    return student(len(values) - 1) * math.sqrt(max(variance - noise, 0) + max(variance, noise) / len(values))


def unseen_outcome(spread: float, episodes: float) -> float:
    """How far an outcome too rare to have been logged may move a mean, by the rule of three."""
    return 3 * spread / episodes


def margin_of_effects(effects: np.ndarray, effective: float, spread: float = 0.0) -> float:
    """The 95% margin of a weighted mean that is worth ``effective`` episodes, whose returns span ``spread``."""
    effective = max(effective, 2)
    error = float(np.linalg.norm(effects)) * math.sqrt(effective / (effective - 1))
    return math.hypot(student(effective - 1) * error, unseen_outcome(spread, effective))


def winners_curse(options: np.ndarray, chosen: np.ndarray, visits: np.ndarray) -> float:
    """How much of a policy's estimated value may come from picking the actions that were lucky in these logs.

    The refits that favour an action are those that overrate it. A policy is charged by that covariance in each state,
    as far as it follows the favourites: nothing where the best action is beyond doubt, or if it ignores the luck.

    :param options: ``(refits, states, actions)``: Q of the logged actions.
    :param chosen: ``(refits, states)``: Q of the policy's action.
    :param visits: ``(states,)``: discounted visits.
    """
    favourites = np.concatenate([chosen[..., None], options], axis=2).argmax(2)
    overrated = ((chosen - chosen.mean(0)) * (favourites == 0)).mean(0)
    rivals = (1 / (favourites == favourites[:, None]).mean((0, 1))).clip(min=2)
    mean = options.mean(0)
    gain, best_gain = chosen.mean(0) - mean.mean(1), mean.max(1) - mean.mean(1)
    following = np.divide(gain, best_gain, out=np.zeros(len(mean)), where=best_gain > 0).clip(-1, 1)
    return max(0.0, _CURSE_FACTOR * float(visits @ (following * rivals * overrated)))
