"""A model's deterministic policy as one file that runs without this package: ONNX, or a ``torch.export`` program."""

import io
import json
import logging
import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass, replace
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.preprocessing import is_image_space, is_image_space_channels_first
from stable_baselines3.common.vec_env import VecNormalize, VecTransposeImage, unwrap_vec_wrapper
from torch import nn

from sb3_pcl.actions import ActionCodec
from sb3_pcl.base_policy import LevelsPolicy
from sb3_pcl.encoder import Standardize
from sb3_pcl.episodes.labels import Labels
from sb3_pcl.storage import atomic_write, space_to_json

METADATA_KEY = "sb3_pcl"
_VERSION = 1
_OPSET = 18
_PROBES = 200
# Runtimes round differently: a Box action may move by this share of its range, and a near tie may fall the other way.
_TOLERANCE, _TIES = 1e-3, 0.01

_Run = Callable[[list[np.ndarray]], np.ndarray]


def export_policy(
    model: BaseAlgorithm,
    path: str | os.PathLike[str],
    *,
    masks: bool = False,
    vec_normalize: VecNormalize | None = None,
    channels_last: bool | None = None,
) -> dict[str, Any]:
    """Write ``predict(deterministic=True)`` for raw observations to a file, and return the file's metadata.

    The file appears only after it has been read back and has given the same actions as ``predict``.

    :param model: A PCL or REINFORCE model.
    :param path: Ends in ``.onnx``, or in ``.pt2`` for a ``torch.export`` program.
    :param masks: Add the input ``action_masks``: true for each legal choice, in sb3-contrib's layout.
    :param vec_normalize: The statistics to build in. By default those of the model's environment, if it has any.
    :param channels_last: Whether images arrive as (height, width, channels). By default as the model's environment
        gives them, and if it has none, True.
    """
    write = {".onnx": _as_onnx, ".pt2": _as_program}.get(Path(path).suffix.lower())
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
    actor = _Actor(
        deepcopy(model.policy).cpu().eval().requires_grad_(False),  # type: ignore[arg-type]
        getattr(model, "labels", Labels()),
        masks,
        vec_normalize or model.get_vec_normalize_env(),
        _gives_channels_last(model) if channels_last is None else channels_last,
    )
    inputs, expected = actor.probes()
    metadata = actor.describe(inputs, expected)
    with _quiet_exporters():
        content, run = write(actor, tuple(th.from_numpy(array[:2].copy()) for array in inputs), metadata)
        _check(run, inputs, expected, actor.policy.codec)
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


@dataclass(frozen=True)
class _Actor:
    """The way from raw observations to a user's actions twice over: in tensors to trace, and through ``predict``."""

    policy: LevelsPolicy
    labels: Labels
    masks: bool
    normalizer: VecNormalize | None
    channels_last: bool

    def __post_init__(self) -> None:
        if self.masks and self.policy.codec.choices is None:
            raise ValueError("masks need discrete actions, not a Box.")
        if self.normalizer is not None and self.normalizer.norm_obs:
            layout, running = self.policy.layout, self.normalizer.obs_rms
            ours = set(zip(layout.keys or [None], (space.shape for space in layout.spaces), strict=True))
            by_key: dict[Any, Any] = running if isinstance(running, dict) else {None: running}
            if any((key, each.mean.shape) not in ours for key, each in by_key.items()):
                raise ValueError(f"vec_normalize is for {self.normalizer.observation_space}, not for {layout.space}.")

    def act(self, inputs: tuple[th.Tensor, ...]) -> th.Tensor:
        policy = self.policy
        parts = [self._as_policy_sees(part, inputs[part]) for part in range(len(policy.layout.spaces))]
        logits = policy.logits(policy.encoder.forward(parts), inputs[-1] if self.masks else None)
        return self._decode(policy.distribution.mode(policy.jointly(logits))).reshape(
            -1, *(policy.action_space.shape or ())
        )

    def _as_policy_sees(self, part: int, values: th.Tensor) -> th.Tensor:
        if self._is_transposed(part):
            return values.permute(0, 3, 1, 2)
        if self.normalizer is None or (statistics := self._outer_statistics(part)) is None:
            return values
        mean, deviation = map(th.tensor, statistics)
        return ((values.double() - mean) / deviation).clamp(-self.normalizer.clip_obs, self.normalizer.clip_obs).float()

    def _is_transposed(self, part: int) -> bool:
        space = self.policy.layout.spaces[part]
        return self.channels_last and is_image_space(space) and is_image_space_channels_first(space)

    def _outer_statistics(self, part: int) -> tuple[np.ndarray, np.ndarray] | None:
        """The mean and deviation by which VecNormalize scales a part, if it does."""
        normalizer, keys = self.normalizer, self.policy.layout.keys
        if normalizer is None or not normalizer.norm_obs:
            return None
        running: Any = normalizer.obs_rms
        running = running if keys is None else running.get(keys[part])
        return running and (running.mean, np.sqrt(running.var + normalizer.epsilon))

    def _decode(self, actions: th.Tensor) -> th.Tensor:
        codec = self.policy.codec
        if codec.choices is not None:
            levels = codec.every_level()
            return th.tensor(self._with_number_labels(codec.decode(levels)).reshape(levels.shape)).gather(0, actions)
        low, high = (bound.ravel() for bound in (codec.space.low, codec.space.high))  # type: ignore[union-attr]
        wide = np.promote_types(low.dtype, np.float32)
        centre, unit, least, most = (th.tensor(each.astype(wide)) for each in (low + codec.unit, codec.unit, low, high))
        return (centre + actions.to(unit.dtype) * unit).clamp(least, most).to(getattr(th, low.dtype.name))

    def _text_labels(self) -> dict[str, list[Any]]:
        """The action columns whose labels a tensor cannot hold. Their answer stays a position."""
        labels = {name: self.labels.categories.get(name, ()) for name in self.labels.action_columns}
        return {name: list(each) for name, each in labels.items() if any(isinstance(label, str) for label in each)}

    def _with_number_labels(self, actions: np.ndarray) -> np.ndarray:
        numbers = {name: each for name, each in self.labels.categories.items() if name not in self._text_labels()}
        decoded = replace(self.labels, categories=numbers).decode_actions(actions)
        return decoded.astype(np.float64) if decoded.dtype == object else decoded

    def probes(self) -> tuple[list[np.ndarray], np.ndarray]:
        """Inputs for the file, and what ``predict`` answers to them."""
        policy, rng = self.policy, np.random.default_rng(0)
        parts = [self._draw(part, rng) for part in range(len(policy.layout.spaces))]
        observation = policy.layout.join(parts)
        if self.normalizer is not None:
            observation = self.normalizer.normalize_obs(observation)
        legal = [_draw_masks(policy.codec, rng)] if self.masks else []
        actions, state = policy.predict(observation, deterministic=True, action_masks=legal[0] if legal else None)
        if state is not None:
            raise ValueError("A recurrent policy cannot be exported.")
        raw = [np.moveaxis(each, 1, 3) if self._is_transposed(part) else each for part, each in enumerate(parts)]
        return [np.ascontiguousarray(each) for each in raw + legal], self._with_number_labels(actions)

    def _draw(self, part: int, rng: np.random.Generator) -> np.ndarray:
        """Values spread like those the model has met: far from them, clipping would hide a fault."""
        space, encoder = deepcopy(self.policy.layout.spaces[part]), self.policy.encoder.parts[part]
        statistics = self._outer_statistics(part)
        if statistics is None and isinstance(encoder, Standardize) and encoder.count:
            statistics = encoder.mean.numpy(), encoder.deviation.numpy()
        if statistics is not None:
            values = rng.normal(*statistics, size=(_PROBES, *statistics[0].shape)).reshape(_PROBES, *space.shape)
            return values.astype(space.dtype)
        space.seed(part)
        samples = np.stack([space.sample() for _ in range(_PROBES)])
        return samples.clip(-1e4, 1e4) if samples.dtype.kind == "f" else samples  # some bounds stand for infinity

    def describe(self, inputs: list[np.ndarray], actions: np.ndarray) -> dict[str, Any]:
        labels, keys = self.labels, self.policy.layout.keys
        names = ["observation"] if keys is None else [f"observation.{key}" for key in keys]
        names += ["action_masks"] if self.masks else []

        def tensor(name: str, batch: np.ndarray) -> dict[str, Any]:
            return {"name": name, "dtype": batch.dtype.name, "shape": ["batch", *batch.shape[1:]]}

        return {
            "version": _VERSION,
            "inputs": list(map(tensor, names, inputs)),
            "output": tensor("action", actions),
            "observation_columns": list(labels.observation_columns),
            "action_columns": list(labels.action_columns),
            "categories": labels.to_json()["categories"],
            "action_labels": self._text_labels(),
            "action_space": space_to_json(self.policy.action_space),
            "vec_normalize": self.normalizer is not None and bool(self.normalizer.norm_obs),
        }


def _draw_masks(codec: ActionCodec, rng: np.random.Generator) -> np.ndarray:
    assert codec.choices is not None
    scores = [rng.random((_PROBES, count)) for count in codec.choices]
    return np.hstack([score >= score.max(1, keepdims=True) / 2 for score in scores])


def _trace(actor: _Actor, examples: tuple[th.Tensor, ...]) -> th.export.ExportedProgram:
    class Policy(nn.Module):
        # The policy is no submodule, so only the weights that acting reads are kept: not the copies that train.
        def forward(self, *inputs: th.Tensor) -> th.Tensor:
            return actor.act(inputs)

    batch = {0: th.export.Dim("batch")}
    program = th.export.export(Policy().eval(), examples, dynamic_shapes=((batch,) * len(examples),), strict=False)
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # it names folders on this machine
    return program


def _as_program(actor: _Actor, examples: tuple[th.Tensor, ...], metadata: dict[str, Any]) -> tuple[bytes, _Run]:
    file = io.BytesIO()
    th.export.save(_trace(actor, examples), file, extra_files={METADATA_KEY: json.dumps(metadata)})
    module = th.export.load(io.BytesIO(file.getvalue())).module()
    return file.getvalue(), lambda inputs: module(*map(th.from_numpy, inputs)).numpy()


def _as_onnx(actor: _Actor, examples: tuple[th.Tensor, ...], metadata: dict[str, Any]) -> tuple[bytes, _Run]:
    try:
        import_module("onnxscript")
        runtime = import_module("onnxruntime")
    except ImportError as error:
        raise ImportError(f"ONNX export needs: pip install onnx onnxscript onnxruntime ({error}).") from error
    names = [each["name"] for each in metadata["inputs"]]
    program = th.onnx.export(
        _trace(actor, examples), input_names=names, output_names=["action"], opset_version=_OPSET, verbose=False
    )
    assert program is not None
    proto = program.model_proto
    for value in (*proto.graph.input, *proto.graph.output):
        value.type.tensor_type.shape.dim[0].dim_param = "batch"
    proto.graph.ClearField("value_info")  # it holds the tracer's own name for that axis
    for node in proto.graph.node:
        node.ClearField("metadata_props")  # notes for debugging, larger than a small network's weights
    proto.metadata_props.add(key=METADATA_KEY, value=json.dumps(metadata, ensure_ascii=False))
    content = proto.SerializeToString()
    session = runtime.InferenceSession(content, providers=["CPUExecutionProvider"])
    return content, lambda inputs: session.run(None, dict(zip(names, inputs, strict=True)))[0]


def _check(run: _Run, inputs: list[np.ndarray], expected: np.ndarray, codec: ActionCodec) -> None:
    """Compare the file's actions with ``predict``'s, for a batch of one and a batch of many."""
    actions = np.concatenate([run([each[batch] for each in inputs]) for batch in (slice(1), slice(1, None))])
    differing = len(expected)
    if (actions.shape, actions.dtype) == (expected.shape, expected.dtype):
        allowed = 2 * codec.unit * _TOLERANCE if codec.choices is None else 0
        rows = (len(expected), -1)
        close = np.isclose(actions.reshape(rows), expected.reshape(rows), rtol=0, atol=allowed)
        differing = int((~close.all(1)).sum())
    if differing > _TIES * len(expected):
        raise ValueError(
            f"Nothing was written: the export disagrees with predict on {differing} of {len(expected)} observations. "
            "A custom network must be deterministic, and compute with torch alone."
        )


@contextmanager
def _quiet_exporters() -> Iterator[None]:
    """Torch's exporters remark on their own internals, such as a missing torchvision. The check is what counts."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)
