"""Action masks, in sb3-contrib's layout: each dimension's choices in turn, two for a bit, and True where legal."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv

from sb3_pcl.actions import ActionCodec

_METHOD = "action_masks"


def offers_masks(env: VecEnv) -> bool:
    """Whether these environments, which have been reset, have ``action_masks()``."""
    if isinstance(env.unwrapped, DummyVecEnv) and env.has_attr(_METHOD) and not callable(env.get_attr(_METHOD)[0]):
        warnings.warn("The environment's action_masks is not a method, so no action is masked.", stacklevel=2)
        return False
    # A hand-written VecEnv often leaves these two methods as stubs.
    try:
        answers = env.env_method(_METHOD) if env.has_attr(_METHOD) else None
    except NotImplementedError:
        return False
    except AttributeError as error:
        if error.name != _METHOD:
            raise
        return False
    return answers is not None and any(masks is not None for masks in answers)


def current_masks(env: VecEnv, codec: ActionCodec) -> np.ndarray:
    return checked_masks(env.env_method(_METHOD), env.num_envs, codec)


def checked_masks(masks: Any, rows: int, codec: ActionCodec) -> np.ndarray:
    """A user's masks as ``(rows, choices)``."""
    if codec.choices is None:
        raise ValueError("action_masks need discrete actions, not a Box.")
    try:
        given = np.asarray(masks)
    except ValueError:
        raise ValueError(f"action_masks must be one flat array of {codec.mask_width} entries, not ragged.") from None
    # Read as booleans, an additive mask or a list of legal choices would mean something else.
    if given.dtype != bool and np.count_nonzero((given != 0) & (given != 1)):
        raise ValueError(f"action_masks must be True where a choice is legal and False elsewhere, not {masks}.")
    if given.size != rows * codec.mask_width or (rows > 1 and given.ndim > 1 and len(given) != rows):
        raise ValueError(
            f"action_masks must have {codec.mask_width} entries for each observation, not shape {given.shape}."
        )
    legal = given.astype(bool).reshape(rows, -1)
    possible = np.logical_or.reduceat(legal, codec.mask_starts, axis=1)
    if not possible.all():
        row, dimension = np.argwhere(~possible)[0]
        where = f" in action dimension {dimension}" * (codec.dimensions > 1) + f" for observation {row}" * (rows > 1)
        raise ValueError(f"action_masks leaves no legal action{where}: at least one entry must be True.")
    return legal


def packed(legal: np.ndarray) -> np.ndarray:
    """Masks as stored: a bit is set for each illegal choice, so that a row of zeros stands for no mask."""
    return np.packbits(~legal, axis=1)


def unpacked(illegal: np.ndarray, codec: ActionCodec) -> np.ndarray:
    return np.unpackbits(~illegal, axis=1, count=codec.mask_width).view(bool)


def carried(
    legal: np.ndarray, source: ActionCodec, target: ActionCodec, convert: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray:
    """Masks for another action space. A choice that the source lacks was not on offer, so it is illegal.

    :param convert: From the source's actions to the target's, both in the network's units.
    """
    assert source.choices is not None and target.choices is not None
    levels = source.every_level()
    places = convert(levels)
    fits = (places >= 0) & (places < target.choices)
    result = np.zeros((len(legal), target.mask_width), bool)
    result[:, (places + target.mask_starts)[fits]] = legal[:, (levels + source.mask_starts)[fits]]
    return result
