"""Checks of constructor arguments, so that an impossible one fails at once and by name."""

import math
import re
from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any

from stable_baselines3.common.type_aliases import Schedule, TrainFreq, TrainFrequencyUnit
from stable_baselines3.common.utils import FloatSchedule, LinearSchedule


def whole_number(name: str, value: Any, least: int) -> int:
    """``value`` as an int. People write 1e6 for a million."""
    is_whole = isinstance(value, Integral) or (isinstance(value, Real) and float(value).is_integer())
    if not is_whole or value < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    return int(value)


def number_in(name: str, value: Any, interval: str) -> float:
    """``value`` as a float, if it lies in an interval written like ``"(0, 1]"``."""
    low, high = map(float, interval[1:-1].split(","))
    number = float(value) if isinstance(value, Real) else math.nan
    if low < number < high or (number == low and interval[0] == "[") or (number == high and interval[-1] == "]"):
        return number
    raise ValueError(f"{name} must be a number in {interval}, not {value!r}.")


def check_whole_numbers(model: object, least: Mapping[str, int], optional: Mapping[str, int]) -> None:
    """Check and coerce these attributes of a model. The optional ones may be None."""
    for name, bound in {**least, **optional}.items():
        if name in least or getattr(model, name) is not None:
            setattr(model, name, whole_number(name, getattr(model, name), bound))


def check_numbers(model: object, intervals: Mapping[str, str], optional: Mapping[str, str]) -> None:
    """Like :func:`check_whole_numbers`, for floats."""
    for name, interval in {**intervals, **optional}.items():
        if name in intervals or getattr(model, name) is not None:
            setattr(model, name, number_in(name, getattr(model, name), interval))


def check_subclass(name: str, value: Any, parent: type) -> None:
    if not (isinstance(value, type) and issubclass(value, parent)):
        raise ValueError(f"{name} must be {parent.__name__} or a subclass of it, not {value!r}.")


def schedule(name: str, value: Any, interval: str) -> Schedule:
    """A number, a function of the remaining progress or RL Zoo's ``"lin_0.1"`` as a schedule."""
    if isinstance(value, str) and re.fullmatch(r"lin_(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", value):
        value = LinearSchedule(number_in(name, float(value.removeprefix("lin_")), interval), 0.0, 1.0)
    elif isinstance(value, str):
        raise ValueError(f"{name} must be a number, a schedule or 'lin_<number>', not {value!r}.")
    result = FloatSchedule(value if callable(value) else number_in(name, value, interval))
    number_in(name, result(1.0), interval)
    return result


def train_frequency(value: Any) -> TrainFreq:
    count, unit = value if isinstance(value, tuple | list) and len(value) == 2 else (value, "step")
    if unit not in ("step", "episode", *TrainFrequencyUnit):
        raise ValueError(f"The unit of the `train_freq` must be either 'step' or 'episode' not {unit!r}!")
    return TrainFreq(whole_number("train_freq", count, 1), TrainFrequencyUnit(unit))
