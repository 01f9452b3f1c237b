"""What the rewards say of how a young learner should explore."""

import numpy as np

# Rewards count as smooth if neighbours differ by less than this share of what distant ones do.
_SMOOTH = 0.75
# This many terminations halve the appetite.
_TELLING_ENDINGS = 6
_MOST, _WARINESS = 0.01, 1.5
# How far a normal distribution's first decile is from its last, in standard deviations.
_DECILES_APART = 2.56
# Between these shares, what is true of some steps comes to be true of nearly all.
_MOST_STEPS = (0.6, 0.9)


def appetite(rewards: np.ndarray, terminations: int, scale: float) -> float:
    """The bonus for a unit of surprise, in units of ``scale``.

    It is positive where nothing in the task shows the way, 0 where something does, and negative where it pays to stay.
    Rewards that change smoothly with the state show the way, and so do terminations. Constant rewards do not, and nor
    do ones that jump about with each action, such as a cost of effort.

    :param rewards: Those of recent steps, in order.
    """
    near, far = (np.abs(rewards - np.roll(rewards, lag)).mean(dtype=float) for lag in (1, len(rewards) // 2))
    roughness = float(np.interp(near / far, (_SMOOTH, 1), (0, 1))) if far else 1.0
    unknown = 1 / (1 + (terminations / _TELLING_ENDINGS) ** 2)
    # Where every step pays and only the end hurts, all safe states look alike, and the familiar ones are safest.
    wariness = _WARINESS * (1 - unknown) if rewards.min() > 0 else 0.0
    # An offset swells the scale, and the bonus must not swamp the differences that everyday rewards do have.
    spread = float(np.ptp(np.quantile(rewards, (0.1, 0.9)))) / _DECILES_APART / scale
    return min(_MOST, spread or _MOST) * roughness**2 * (unknown - wariness)


def unguided(rewards: np.ndarray, continuous: bool) -> bool:
    """Whether the bonus should last: the rewards have no gaps for it to blur, or may be only a cost of effort."""
    return bool(rewards.min() == rewards.max() or (continuous and rewards.max() <= 0))


def survival(rewards: np.ndarray, linked: np.ndarray) -> float:
    """1 where nearly every step pays and leads on to another, so that the task is to last; 0 where many do not."""
    return float(np.interp(np.mean((rewards > 0) * linked), _MOST_STEPS, (0, 1)))


def hardship(rewards: np.ndarray) -> float:
    """1 where rewards show the way and lingering does not pay, falling to 0 where either fails.

    Without such rewards, the states that a learner is undecided about are the ones that it has to explore.
    """
    shaped = np.interp(np.mean(rewards != np.roll(rewards, 1)), _MOST_STEPS, (0, 1))
    return float(shaped * np.interp(np.mean(rewards > 0), _MOST_STEPS, (1, 0)))
