"""The defaults that depend on the spaces and on the kind of network."""

from typing import NamedTuple

RANDOM_SHARE = 0.05
_SLOWEST_PACE, _SLOW_PACE = 4, 2.5
_MANY_STATES = 8
_LAST_GOAL = 0.07
# For one dimension, two, and more: a body of several joints settles on a poor gait if it cools far.
_LAST_GOALS_OF_BOX = (_LAST_GOAL, 0.45, 0.55)
# Unless it cannot fall: then nothing is lost by precision.
_SAFE_GOAL, _SLOWEST_SAFE_PACE = 0.1, 2


class Goal(NamedTuple):
    """Where the entropy goal ends, and its pace."""

    last: float
    pace: float


class Recipe(NamedTuple):
    """A pace multiplies the length of a schedule."""

    continuous: bool
    pace: float
    rate_pace: float
    curiosity_pace: float
    first_rate: float
    goal: Goal
    #: The goal while no episode has terminated.
    safe_goal: Goal
    transitions_per_update: int
    #: How many updates share one draw from replay, and one pass of the lagged network.
    updates_per_round: int
    #: Whether the actions are a Box of three dimensions or more.
    is_body: bool
    fresh_share: float
    full_focus: float
    full_impatience: float
    #: Where the task is to last: the share of uniform actions, and the cost of a unit of surprise, in the long run.
    last_random_share: float
    last_wariness: float
    #: Whether the entropy goal falls sooner when T is high.
    hasty: bool


def recipe_for(
    action_dimensions: int, *, continuous: bool, many_inputs: bool, states: int, convolves: bool, remembers: bool
) -> Recipe:
    """:param states: How many categories the discrete observations have in all."""
    # More action dimensions take longer to explore.
    pace = min(action_dimensions, _SLOWEST_PACE)
    # Q is a sum over dimensions, so choices that pay only together are judged by the company that they had. They
    # need recent data, small steps, and an early end to randomness.
    factored = action_dimensions > 1 and not continuous
    dear, is_body = convolves or remembers, continuous and action_dimensions > 2
    goal = Goal(_LAST_GOALS_OF_BOX[:action_dimensions][-1], pace) if continuous else Goal(_LAST_GOAL, 1)
    return Recipe(
        continuous=continuous,
        pace=pace,
        rate_pace=max(pace, _SLOW_PACE if many_inputs else 1),
        # One-hot states share nothing, so each has to be found on its own.
        curiosity_pace=max(pace, _SLOW_PACE if states >= _MANY_STATES else 1),
        first_rate=1e-3 if convolves or factored else 3.5e-3,
        goal=goal,
        safe_goal=Goal(min(goal.last, _SAFE_GOAL), min(goal.pace, _SLOWEST_SAFE_PACE)),
        # A body of several joints repays more updates, unless each one is dear.
        transitions_per_update=16 if dear else 8 if is_body else 12,
        # A small network's update is mostly overhead, which a round pays once.
        updates_per_round=1 if dear else 4,
        is_body=is_body,
        fresh_share=0.75 if factored else 0.15,
        # Several joints need a fit of all that they have tried.
        full_focus=6 if action_dimensions == 1 else 0,
        # A body needs long to find a gait, and would rather fall than dither.
        full_impatience=0 if is_body else 2.8,
        last_random_share=0.005 if continuous else RANDOM_SHARE,
        # Among discrete states, it would favour whichever safe one was found first.
        last_wariness=0 if states else 1e-3,
        hasty=factored,
    )
