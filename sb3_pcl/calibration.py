"""The few numbers that make one set of defaults fit every task, and the rules that move them."""

import math
import os

import torch as th
from torch import nn

X = lambda name, default: float(os.environ.get(name, default))

_TEMPERATURE_START, _TEMPERATURE_LIMITS, _TEMPERATURE_RATE = 0.01, (1e-5, X("TMAX", 10.0)), X("TRATE", 0.4)
_GOAL_START, _GOAL_END, _GOAL_HALF_LIFE = X("G0", 0.9), X("G1", 0.07), X("GH", 10_000)
_RATE_START, _RATE_END, _RATE_HALF_LIFE = X("L0", 3e-3), X("L1", 3e-4), X("LH", 12_000)
_COLDEST = 1e-8
_FOCUS_STEPS = X("FS", 6000)
_OFFLINE_TEMPERATURE, _OFFLINE_AGE, _CAUTIOUS_STEPS = X("OT", 0.01), X("OAGE", 30_000), X("CS", 10_000)


class Calibration(nn.Module):
    """The temperature, the reward scale and the learner's age.

    They are part of the policy's ``state_dict``, since the weights mean nothing without them. Schedules follow the
    age, never a call's budget, so a run is the same whether it is whole, split, resumed or stopped early.
    """

    def __init__(self) -> None:
        super().__init__()
        #: T, in units of ``scale``.
        self.temperature = _TEMPERATURE_START
        #: Rewards are divided by this.
        self.scale = 1.0
        #: The root mean square of discounted returns, and how many steps it was measured on.
        self.return_size = 0.0
        self.steps_observed = 0.0
        #: Transitions collected, and updates made, over the model's whole life.
        self.age = 0.0
        self.updates = 0.0
        #: How closely the policy keeps to logged actions: 1 on new logs, falling to 0 with experience of its own.
        self.caution = 0.0

    _SAVED = ("temperature", "scale", "return_size", "steps_observed", "age", "updates", "caution")
    __setattr__ = object.__setattr__  # type: ignore[assignment]  # only floats live here; nn.Module's is slow

    def get_extra_state(self) -> th.Tensor:
        return th.tensor([getattr(self, name) for name in self._SAVED], dtype=th.float64)

    def set_extra_state(self, state: th.Tensor) -> None:
        vars(self).update(zip(self._SAVED, state.tolist(), strict=True))

    def grow_older(self, steps: int) -> None:
        self.age += steps
        self.caution = max(self.caution - steps / _CAUTIOUS_STEPS, 0.0)

    def start_offline(self) -> None:
        """Fix the temperature, and age the model so that it later fine-tunes gently instead of exploring afresh."""
        self.caution, self.temperature, self.age = 1.0, _OFFLINE_TEMPERATURE, max(self.age, _OFFLINE_AGE)

    def observe_returns(self, returns: th.Tensor, steps: int) -> None:
        """Take in returns that stand for ``steps`` new steps."""
        self.steps_observed += steps
        share = steps / self.steps_observed
        self.return_size = math.sqrt((1 - share) * self.return_size**2 + share * returns.square().mean().item())
        self.scale = self.return_size or 1.0

    def fix_temperature(self, ent_coef: float, trust: float) -> None:
        """Set T so that the fixed point is soft-optimal for an entropy weight of ``ent_coef``, in reward units."""
        # The entropy bonus is part of the return, and may be most of it.
        self.scale = max(self.return_size, ent_coef) or 1.0
        self.temperature = max(ent_coef / ((1 - trust) * self.scale), _COLDEST)  # a schedule may end at 0

    def steer_temperature(self, randomness: float) -> None:
        """Move T a step toward the entropy goal. ``randomness`` is 1 for a uniform policy and 0 for a decided one."""
        low, high = _TEMPERATURE_LIMITS
        step = math.exp(_TEMPERATURE_RATE * (self.entropy_goal - randomness))
        self.temperature = min(max(self.temperature * step, low), high)

    @property
    def entropy_goal(self) -> float:
        return _GOAL_END + (_GOAL_START - _GOAL_END) / (1 + (self.age / _GOAL_HALF_LIFE) ** 1.5)

    @property
    def focus(self) -> float:
        """How far the fit of a Box's energy narrows to the actions that the policy takes: an exponent on their odds."""
        return X("FQ", 5) * min(self.age / _FOCUS_STEPS, 1.0) ** 3

    def average_rate(self, averaging: float) -> float:
        """The Polyak rate that averages over that share of the updates; over less at first, when all moves fast."""
        return 1 / (1 + averaging * self.updates**2 / (self.updates + X("AU", 1000)))

    @property
    def learning_rate(self) -> float:
        return _RATE_END + (_RATE_START - _RATE_END) / (1 + (self.age / _RATE_HALF_LIFE) ** 1.5)
