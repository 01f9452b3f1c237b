"""The defaults that depend on the spaces and on the kind of network."""

from typing import NamedTuple

_SLOWEST_PACE, _SLOW_PACE = 4, 2.5
_LAST_GOAL = 0.07
# For one dimension, two, and more: a body of several joints settles on a poor gait if it cools far.
_LAST_GOALS_OF_BOX = (_LAST_GOAL, 0.45, 0.55)


class Recipe(NamedTuple):
    """A pace multiplies the length of a schedule."""

    pace: float
    rate_pace: float
    goal_pace: float
    curiosity_pace: float
    first_rate: float
    last_goal: float
    transitions_per_update: int
    fresh_share: float
    full_focus: float
    #: Whether the entropy goal falls sooner when T is high.
    hasty: bool


def recipe_for(
    action_dimensions: int, *, continuous: bool, many_inputs: bool, many_states: bool, convolves: bool, remembers: bool
) -> Recipe:
    # More action dimensions take longer to explore.
    pace = min(action_dimensions, _SLOWEST_PACE)
    # Q is a sum over dimensions, so choices that pay only together are judged by the company that they had. They
    # need recent data, small steps, and an early end to randomness.
    factored = action_dimensions > 1 and not continuous
    return Recipe(
        pace=pace,
        rate_pace=max(pace, _SLOW_PACE if many_inputs else 1),
        goal_pace=pace if continuous else 1,
        # One-hot states share nothing, so each has to be found on its own.
        curiosity_pace=max(pace, _SLOW_PACE if many_states else 1),
        first_rate=1e-3 if convolves or factored else 3e-3,
        last_goal=_LAST_GOALS_OF_BOX[:action_dimensions][-1] if continuous else _LAST_GOAL,
        # More inputs repay more updates, unless each one is dear.
        transitions_per_update=8 if many_inputs and not (convolves or remembers) else 16,
        fresh_share=0.75 if factored else 0.15,
        # Several joints need a fit of all that they have tried.
        full_focus=6 if action_dimensions == 1 else 0,
        hasty=factored,
    )
