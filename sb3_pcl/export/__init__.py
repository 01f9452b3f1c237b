"""A model's deterministic policy as one file that runs without this package: ONNX, or a ``torch.export`` program."""

import os
import warnings
from copy import deepcopy
from pathlib import Path
from typing import Any

import torch as th
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecNormalize, VecTransposeImage, unwrap_vec_wrapper

from sb3_pcl.base_policy import LevelsPolicy
from sb3_pcl.episodes.labels import Labels
from sb3_pcl.export.actor import Actor
from sb3_pcl.export.formats import METADATA_KEY, as_onnx, as_program, quiet_exporters
from sb3_pcl.export.probes import Probes
from sb3_pcl.storage import atomic_write

__all__ = ["METADATA_KEY", "export_policy", "lacks_its_vec_normalize"]


def export_policy(
    model: BaseAlgorithm,
    path: str | os.PathLike[str],
    *,
    masks: bool | None = None,
    vec_normalize: VecNormalize | None = None,
    channels_last: bool | None = None,
) -> dict[str, Any]:
    """Write ``predict(deterministic=True)`` for raw observations to a file, and return the file's metadata.

    The file appears only after it has been read back and has given the same actions as ``predict``. A policy with
    memory also takes and returns its state, which is zeros at an episode's start.

    :param model: A PCL or REINFORCE model.
    :param path: Ends in ``.onnx``, or in ``.pt2`` for a ``torch.export`` program.
    :param masks: Add the input ``action_masks``: true for each legal choice, in sb3-contrib's layout. By default
        there is none, with a warning if the model learned with masks.
    :param vec_normalize: The statistics to build in. By default those of the model's environment, if it has any.
    :param channels_last: Whether images arrive as (height, width, channels). By default as the model's environment
        gives them, and if it has none, True.
    """
    write = {".onnx": as_onnx, ".pt2": as_program}.get(Path(path).suffix.lower())
    if write is None:
        raise ValueError(f"Cannot export to {path}: end the name with .onnx, or with .pt2 for torch.export.")
    if not isinstance(getattr(model, "policy", None), LevelsPolicy):
        raise ValueError(f"Only PCL and REINFORCE models can be exported, not a {type(model).__name__}.")
    if vec_normalize is None and lacks_its_vec_normalize(model):
        warnings.warn(
            "This model seems to have learned under VecNormalize, whose statistics are not in a model's file. "
            "Pass vec_normalize, or the export will need normalised observations.",
            stacklevel=2,
        )
    if masks is None and getattr(model, "used_masks", False):
        warnings.warn(
            "This model learned with action masks, and without them the file may choose an illegal action. "
            "Pass masks=True to add their input, or masks=False to do without.",
            stacklevel=2,
        )
    actor = Actor(
        deepcopy(model.policy).cpu().eval().requires_grad_(False),  # type: ignore[arg-type]
        getattr(model, "labels", Labels()),
        bool(masks),
        vec_normalize or model.get_vec_normalize_env(),
        _gives_channels_last(model) if channels_last is None else channels_last,
    )
    probes = Probes(actor)
    examples = probes.examples()
    metadata = actor.describe(examples, probes.answers(probes.blank_state())[0])
    with quiet_exporters():
        content, run = write(actor, tuple(map(th.from_numpy, examples)), metadata)
        probes.check(run)
    with atomic_write(path, "") as file:
        file.write(content)
    return metadata


def lacks_its_vec_normalize(model: BaseAlgorithm) -> bool:
    """Whether a model learned from normalised observations, and no longer has the statistics."""
    return model.env is None and getattr(model, "used_vec_normalize", False)


def _gives_channels_last(model: BaseAlgorithm) -> bool:
    if model.env is None:
        return True  # SB3 does not save this, and it is Gymnasium's convention
    transposer = unwrap_vec_wrapper(model.env, VecTransposeImage)
    return transposer is not None and not transposer.skip
