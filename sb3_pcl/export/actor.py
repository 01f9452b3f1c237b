"""What an exported file computes: the way from raw observations to a user's actions, in tensors to trace."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.preprocessing import is_image_space, is_image_space_channels_first
from stable_baselines3.common.vec_env import VecNormalize

from sb3_pcl.base_policy import LevelsPolicy
from sb3_pcl.episodes.labels import Labels
from sb3_pcl.memory import Memory
from sb3_pcl.storage import space_to_json

_VERSION = 1
_STATE = ("hidden", "cell", "cues")


@dataclass(frozen=True)
class Actor:
    """Takes each part of an observation, then any masks, then any state. Gives the action, then any new state."""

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

    @property
    def state_names(self) -> tuple[str, ...]:
        return () if self.policy.recall(1) is None else _STATE

    @property
    def batch_axes(self) -> list[int]:
        """For each input. The state is laid out as ``predict`` has it."""
        return [0] * (len(self.policy.layout.spaces) + self.masks) + [1] * len(self.state_names)

    def act(self, inputs: tuple[th.Tensor, ...]) -> th.Tensor | tuple[th.Tensor, ...]:
        policy, count = self.policy, len(self.policy.layout.spaces)
        parts = [self._as_policy_sees(part, inputs[part]) for part in range(count)]
        state = inputs[count + self.masks :]
        memory = Memory(policy.distribution, *state) if state else None
        logits = policy.logits(policy.encode(policy.layout.join(parts), memory), inputs[count] if self.masks else None)
        chosen = policy.distribution.mode(policy.jointly(logits))
        actions = self._decode(chosen).reshape(-1, *(policy.action_space.shape or ()))
        if memory is None:
            return actions
        memory.follow(chosen)
        return actions, *memory.tensors()

    def _as_policy_sees(self, part: int, values: th.Tensor) -> th.Tensor:
        if self.is_transposed(part):
            return values.permute(0, 3, 1, 2)
        if self.normalizer is None or (statistics := self.outer_statistics(part)) is None:
            return values
        mean, deviation = map(th.tensor, statistics)
        return ((values.double() - mean) / deviation).clamp(-self.normalizer.clip_obs, self.normalizer.clip_obs).float()

    def is_transposed(self, part: int) -> bool:
        space = self.policy.layout.spaces[part]
        return self.channels_last and is_image_space(space) and is_image_space_channels_first(space)

    def outer_statistics(self, part: int) -> tuple[np.ndarray, np.ndarray] | None:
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
            return th.tensor(self.with_number_labels(codec.decode(levels)).reshape(levels.shape)).gather(0, actions)
        low, high = (bound.ravel() for bound in (codec.space.low, codec.space.high))  # type: ignore[union-attr]
        wide = np.promote_types(low.dtype, np.float32)
        centre, unit, least, most = (th.tensor(each.astype(wide)) for each in (low + codec.unit, codec.unit, low, high))
        return (centre + actions.to(unit.dtype) * unit).clamp(least, most).to(getattr(th, low.dtype.name))

    def _text_labels(self) -> dict[str, list[Any]]:
        """The action columns whose labels a tensor cannot hold. Their answer stays a position."""
        labels = {name: self.labels.categories.get(name, ()) for name in self.labels.action_columns}
        return {name: list(each) for name, each in labels.items() if any(isinstance(label, str) for label in each)}

    def with_number_labels(self, actions: np.ndarray) -> np.ndarray:
        numbers = {name: each for name, each in self.labels.categories.items() if name not in self._text_labels()}
        decoded = replace(self.labels, categories=numbers).decode_actions(actions)
        return decoded.astype(np.float64) if decoded.dtype == object else decoded

    def describe(self, inputs: list[np.ndarray], actions: np.ndarray) -> dict[str, Any]:
        labels, keys = self.labels, self.policy.layout.keys
        names = ["observation"] if keys is None else [f"observation.{key}" for key in keys]
        names += ["action_masks"] if self.masks else []
        names += [f"state.{name}" for name in self.state_names]

        def tensor(name: str, batch: np.ndarray, axis: int = 0) -> dict[str, Any]:
            shape = [*batch.shape[:axis], "batch", *batch.shape[axis + 1 :]]
            return {"name": name, "dtype": batch.dtype.name, "shape": shape}

        described = list(map(tensor, names, inputs, self.batch_axes))
        state = described[len(described) - len(self.state_names) :]
        return {
            "version": _VERSION,
            "inputs": described,
            "output": tensor("action", actions),
            "state": [each | {"output": f"next_{each['name']}"} for each in state],
            "observation_columns": list(labels.observation_columns),
            "action_columns": list(labels.action_columns),
            "categories": labels.to_json()["categories"],
            "action_labels": self._text_labels(),
            "action_space": space_to_json(self.policy.action_space),
            "vec_normalize": self.normalizer is not None and bool(self.normalizer.norm_obs),
        }
