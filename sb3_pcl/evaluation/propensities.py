"""Each step's importance ratio, from logged action probabilities or from a clone of the logger."""

from typing import NamedTuple

import numpy as np

from sb3_pcl.evaluation.fitted_q import Table
from sb3_pcl.evaluation.regression import MOST_STEPS, Geometry, Kernel, Ridge, at_most, in_batches, predicted
from sb3_pcl.evaluation.steps import Steps

_LEAST_CLONED = 0.02
_LIKE_ACTION = 0.25
_REACH = 1.5


class Ratios(NamedTuple):
    """Two sets of ``(N,)`` ratios, which are the same unless actions are continuous.

    :param sharp: For the policy, blurred over a small window if actions are continuous.
    :param blurred: With a window twice as wide. What changes between the two shows what blurring does.
    :param support: The share of the policy's actions in logged states that the logger takes too, at its most hopeful.
    """

    sharp: np.ndarray
    blurred: np.ndarray
    support: float


def importance_ratios(
    steps: Steps,
    space: Table | Geometry,
    logger: np.ndarray | None,
    policy: np.ndarray | None,
    rng: np.random.Generator,
) -> Ratios:
    """A step counts if the logger did what the policy does, by one over the chance of that.

    :param logger: The logger's probability or density for each logged action, if it is known.
    :param policy: The policy's probability for each, if it samples and can say. Otherwise one draw stands for it.
    """
    logged, chosen = steps.actions[: len(steps.rows)], steps.actions[steps.chosen(steps.rows)]
    window = 0.5 * len(logged) ** (-1 / (3 + logged.shape[1]))
    windows = np.array([window, 2 * window, _LIKE_ACTION] if steps.continuous else [0.0])
    matches = (np.abs(logged - chosen).max(1, keepdims=True) <= windows).astype(np.float64)
    if logger is not None and not steps.continuous:
        ratios = ((matches[:, 0] if policy is None else policy) / logger)[:, None]
    else:
        ratios = matches / cloned_chances(steps, space, matches, rng)
    if logger is not None and steps.continuous:
        for column, width in enumerate(windows[:2]):
            volumes = ((chosen + width).clip(max=1) - (chosen - width).clip(min=-1)).clip(min=1e-6).prod(1)
            ratios[:, column] = matches[:, column] / (volumes * logger)
    support = ratios[:, -1].mean() + 2 * ratios[:, -1].std() / len(ratios) ** 0.5
    return Ratios(ratios[:, 0], ratios[:, 1 if steps.continuous else 0], float(min(support, 1)))


def cloned_chances(steps: Steps, space: Table | Geometry, matches: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """How likely the logger was to take the policy's action at each step: a regression of ``matches``, ``(N, k)``."""
    rows, actions = steps.rows, steps.chosen(steps.rows)
    if isinstance(space, Table):
        cells = space.cells(rows, actions)
        return (np.bincount(cells, matches[:, 0]).clip(min=1)[cells] / np.bincount(cells)[cells])[:, None]
    fitted = at_most(MOST_STEPS, np.arange(len(rows)), rng)
    points = space.points(rows[fitted], actions[fitted])
    kernel = Kernel(points, _REACH, rng)
    weights = Ridge(kernel, kernel(points)).weights(matches[fitted])

    def chances(part: slice) -> np.ndarray:
        return predicted(kernel(space.points(rows[part], actions[part])), weights)

    return in_batches(chances, len(rows), kernel.width).clip(_LEAST_CLONED, 1)
