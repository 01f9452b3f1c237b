"""The few numbers that make one set of defaults fit every task, and the rules that move them."""

import math
from collections.abc import Callable

import numpy as np
import torch as th
from torch import nn

from sb3_pcl.curiosity import appetite, hardship, survival, unguided
from sb3_pcl.recipe import RANDOM_SHARE, Recipe

_FIRST_TEMPERATURE, _COLDEST, _HOTTEST, _STEERING_RATE = 0.01, 1e-5, 10.0, 0.4
_FIRST_GOAL, _GOAL_HALF_LIFE, _HASTY_TEMPERATURE = 0.9, 10_000, 0.3
_LAST_RATE, _RATE_HALF_LIFE = 3e-4, 12_000
_FOCUS_STEPS = 6000
_PATIENT_STEPS, _IMPATIENCE_HALF_LIFE = 3000, 60_000
_CURIOUS_STEPS, _UNGUIDED_STEPS, _CENTRED_STEPS = 8_000, 32_000, 4_000
_RANDOM_HALF_LIFE = 5000
_AVERAGING_UPDATES = 1000
_CAUTIOUS_STEPS, _MOST_DOUBT = 10_000, 10.0
_AGE_AFTER_LOGS, _WEIGHT_AFTER_LOGS = 12_000, 0.05
_OFFLINE_SHARE, _COLDEST_OFFLINE, _HOTTEST_OFFLINE = 0.03, 0.015, 0.5


class Calibration(nn.Module):
    """The temperature, the reward scale and the learner's age.

    They are part of the policy's ``state_dict``, since the weights mean nothing without them. Schedules follow the
    age, never a call's budget, so they are the same whether a run is whole, split, resumed or stopped early.
    """

    _SAVED = (
        *("temperature", "scale", "return_size", "largest_return", "steps_observed", "age", "updates", "caution"),
        *("terminations", "has_logs"),  # since model format 3
    )
    # Only numbers live here, and nn.Module's way of setting them is slow.
    __setattr__ = object.__setattr__  # type: ignore[assignment]

    def __init__(self, recipe: Recipe) -> None:
        super().__init__()
        self.recipe = recipe
        #: T, in units of ``scale``.
        self.temperature = _FIRST_TEMPERATURE
        #: Rewards are divided by this.
        self.scale = 1.0
        #: The root mean square of discounted returns, the largest of them, and how many steps they were measured on.
        self.return_size = 0.0
        self.largest_return = 0.0
        self.steps_observed = 0.0
        #: Transitions collected, and updates made, over the model's whole life.
        self.age = 0.0
        self.updates = 0.0
        #: How closely the policy keeps to logged actions: 1 on new logs, falling to 0 with experience of its own.
        self.caution = 0.0
        #: The most terminations that replay has counted, and whether logs or demonstrations were ever given.
        self.terminations = 0
        self.has_logs = False
        #: See ``curiosity``'s functions of these names. They are not saved, but measured again.
        self.appetite = 0.0
        self.hardship = 0.0
        self.survival = 0.0
        self.unguided = False

    def get_extra_state(self) -> th.Tensor:
        return th.tensor([getattr(self, name) for name in self._SAVED], dtype=th.float64)

    def set_extra_state(self, state: th.Tensor) -> None:
        values = state.tolist()
        if len(values) == len(self._SAVED) - 2:  # an earlier format: keep its entropy goal, and go by its caution
            values += [1, values[-1] > 0]
        vars(self).update(zip(self._SAVED, values, strict=True))

    def grow_older(self, steps: int) -> None:
        self.age += steps
        self.caution = max(self.caution - steps / _CAUTIOUS_STEPS, 0.0)

    def heed_logs(self) -> None:
        self.caution, self.has_logs = 1.0, True

    def start_offline(self) -> None:
        """Keep to the logs, and age the model so that it later fine-tunes gently instead of exploring afresh."""
        self.heed_logs()
        self.age = max(self.age, _AGE_AFTER_LOGS * self.recipe.pace)
        self.shorten_average()

    def shorten_average(self) -> None:
        """Before learning of another kind, or the weights of a long run would outweigh all that it brings."""
        self.updates = min(self.updates, _AVERAGING_UPDATES)

    def observe_returns(self, returns: th.Tensor, steps: int) -> None:
        """Take in returns that stand for ``steps`` new steps."""
        self.steps_observed += steps
        share = steps / self.steps_observed
        self.return_size = math.sqrt((1 - share) * self.return_size**2 + share * returns.square().mean().item())
        self.largest_return = max(self.largest_return, returns.abs().max().item())
        self.scale = self.return_size or 1.0

    def observe_rewards(self, rewards: np.ndarray, linked: np.ndarray, terminations: int) -> None:
        """Take in recent steps' rewards and links, in order, and how many stored episodes have terminated."""
        self.terminations = max(self.terminations, terminations)
        self.appetite, self.hardship = appetite(rewards, self.terminations, self.scale), hardship(rewards)
        self.survival = self.has_terminated * survival(rewards, linked)
        self.unguided = unguided(rewards, self.recipe.continuous)

    def fix_temperature(self, ent_coef: float, trust: float) -> None:
        """Set T so that the fixed point is soft-optimal for an entropy weight of ``ent_coef``, in reward units."""
        # The entropy bonus is part of the return, and may be most of it.
        self.scale = max(self.return_size, ent_coef) or 1.0
        self.temperature = max(ent_coef / ((1 - trust) * self.scale), 1e-8)  # a schedule may end at 0

    def steer_temperature(self, randomness: float | None, updates: int) -> None:
        """Move T toward the entropy goal. ``randomness`` is 1 for a uniform policy and 0 for a decided one."""
        if randomness is not None:
            steered = self.temperature * math.exp(_STEERING_RATE * updates * (self._goal - randomness))
            self.temperature = min(max(steered, _COLDEST), _HOTTEST)

    def cool(self, randomness: Callable[[], float | None]) -> None:
        """Lower T, with no learning, until the policy is no more random than the entropy goal asks."""
        while self.temperature > _COLDEST and (randomness() or 0) > self._goal:
            self.temperature *= 0.7

    def match_temperature(self, value: float) -> None:
        """Offline, move T a step toward a floor, or toward a share of how far the mean V exceeds the logs' returns.

        A policy that outlives the logger has a V that is high and flat. Only the entropy then keeps it from the edges.
        """
        wanted = min(max(_OFFLINE_SHARE * (value - 1), _COLDEST_OFFLINE), _HOTTEST_OFFLINE)
        self.temperature += 0.05 * (wanted - self.temperature)

    @property
    def has_terminated(self) -> bool:
        return self.terminations > 0

    @property
    def learning_rate(self) -> float:
        return self._falling(self.recipe.first_rate, _LAST_RATE, _RATE_HALF_LIFE * self.recipe.rate_pace)

    @property
    def fresh_weight(self) -> float:
        """What a collected step counts for in the observation statistics.

        A policy learned from logs goes to other states than its logger, and would move its own inputs out of true.
        """
        return _WEIGHT_AFTER_LOGS if self.has_logs and self.age >= _AGE_AFTER_LOGS * self.recipe.pace else 1.0

    @property
    def doubt(self) -> float:
        """How much to pull toward logged actions. Errors in Q go with the largest values, not with typical ones."""
        return self.caution * min(max(self.largest_return / self.scale, 1.0), _MOST_DOUBT)

    @property
    def curiosity(self) -> float:
        """The weight of the bonus for unusual observations. Logs take its place, and experience does so for most."""
        youth = 1 - self.age / (_UNGUIDED_STEPS if self.unguided else _CURIOUS_STEPS * self.recipe.curiosity_pace)
        early = self.appetite * max(youth, 0.0) ** 2
        # If all safe states pay alike, nothing else keeps a policy from drifting until it is too late to turn back.
        lasting = self.recipe.last_wariness * self.survival * self.unguided * min(1 - youth, 1.0)
        return 0.0 if self.has_logs else early - lasting

    @property
    def centring(self) -> float:
        """A centred wariness pays for staying put, which teaches fast but inflates V. So it soon only costs."""
        if self.curiosity >= 0 or not self.recipe.last_wariness:
            return 1.0
        return min(max(2 - self.age / _CENTRED_STEPS, 0.0), 1.0)

    @property
    def random_share(self) -> float:
        """How often to act uniformly. In a Box that can be fatal, and would hide all that comes late in an episode."""
        careful = self._falling(RANDOM_SHARE, self.recipe.last_random_share, _RANDOM_HALF_LIFE * self.recipe.pace)
        return RANDOM_SHARE + self.survival * (careful - RANDOM_SHARE)

    @property
    def lags_by_round(self) -> bool:
        """Whether the lagged network moves by ``tau`` each round, instead of each update."""
        return self.recipe.is_body and self.has_terminated

    @property
    def impatience(self) -> float:
        """What a state's entropy costs, in multiples of what its bonus pays.

        Where the choice hardly matters, the bonus and the noise in the advantages both lift V, so that dithering looks
        better than finishing. Experience removes the noise, and this fades with it.
        """
        most = self._falling(self.recipe.full_impatience, 0.0, _IMPATIENCE_HALF_LIFE * self.recipe.pace)
        return most * self.has_terminated * self.hardship * min(self.age / _PATIENT_STEPS, 1.0) ** 2

    @property
    def focus(self) -> float:
        """How far the fit of a Box's energy narrows to the actions that the policy takes: an exponent on their odds."""
        # It waits for experience of the policy's own: narrowing the fit of another's logs starves it of data.
        return self.recipe.full_focus * min(self.age / _FOCUS_STEPS, 1 - self.caution) ** 3

    def average_rate(self, averaging: float) -> float:
        """The Polyak rate that averages over that share of the updates; over less at first, when all moves fast."""
        return 1 / (1 + averaging * self.updates**2 / (self.updates + _AVERAGING_UPDATES))

    @property
    def _goal(self) -> float:
        # A high T means clear gaps between actions.
        haste = 1 + self.recipe.hasty * (self.temperature / _HASTY_TEMPERATURE) ** 2
        goal = self.recipe.goal if self.has_terminated else self.recipe.safe_goal
        return self._falling(_FIRST_GOAL, goal.last, _GOAL_HALF_LIFE * goal.pace / haste)

    def _falling(self, first: float, last: float, half_life: float) -> float:
        return last + (first - last) / (1 + (self.age / half_life) ** 1.5)
