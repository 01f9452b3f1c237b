"""Making and loading models from the command line's options."""

import inspect
from argparse import Namespace
from typing import Any

import gymnasium as gym
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space

from sb3_pcl import presets
from sb3_pcl.cli.files import existing
from sb3_pcl.episodes import Episodes
from sb3_pcl.export import lacks_its_vec_normalize
from sb3_pcl.grids import is_grid
from sb3_pcl.pcl import PCL
from sb3_pcl.reinforce import REINFORCE
from sb3_pcl.saving import saved_attributes

_ALGORITHMS: dict[str, Any] = {"pcl": PCL, "reinforce": REINFORCE}


def load_model(name: str, has_statistics: bool = False, **settings: Any) -> Any:
    """A saved model of either algorithm, ready for one environment.

    :param has_statistics: Whether the caller has the VecNormalize that the model may need.
    """
    path = existing(name)
    algorithm = saved_attributes(path).get("saved_format", {}).get("name", "").lower()
    if algorithm not in _ALGORITHMS:
        raise ValueError(f"{path} is not a PCL or REINFORCE model.")
    model = _ALGORITHMS[algorithm].load(path, n_envs=1, **settings)
    if lacks_its_vec_normalize(model) and not has_statistics:
        raise ValueError(
            f"{path} learned under VecNormalize, whose statistics it does not hold. Export it with --vec-normalize; "
            "to train or evaluate it, use Python."
        )
    return model


def settings_of(options: Namespace) -> dict[str, Any]:
    """The constructor's arguments."""
    known = {name.lower().replace("_", "-"): each for name, each in vars(presets).items() if name.isupper()}
    preset = {} if options.preset is None else known.get(options.preset.lower().replace("_", "-"))
    if preset is None:
        raise ValueError(f"--preset must be one of {', '.join(known)}, not {options.preset!r}.")
    gamma = {} if options.gamma is None else {"gamma": options.gamma}
    return preset | {"seed": options.seed} | gamma | dict(options.set)


def new_model(options: Namespace, source: Episodes | gym.Env) -> Any:
    algorithm, settings = _ALGORITHMS[options.algorithm], settings_of(options)
    if unknown := settings.keys() - (inspect.signature(algorithm).parameters.keys() - {"env"}):
        raise ValueError(f"--set: {algorithm.__name__} has no argument {', '.join(sorted(unknown))}.")
    policy = settings.pop("policy", policy_for(source.observation_space, options.memory))
    if isinstance(source, Episodes):
        return algorithm.from_episodes(policy, source, **settings)
    return algorithm(policy, source, **settings)


def policy_for(space: spaces.Space, memory: bool = False) -> str:
    """The name of the policy that suits these observations."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        kind = "MultiInput"
    else:
        kind = "Cnn" if is_image_space(space) or is_grid(space) else "Mlp"
    return f"{kind}LstmPolicy" if memory else f"{kind}Policy"
