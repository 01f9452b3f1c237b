"""The check of an exported file against ``predict``."""

from copy import deepcopy

import numpy as np

from sb3_pcl.actions import ActionCodec
from sb3_pcl.encoder import Standardize
from sb3_pcl.export.actor import Actor
from sb3_pcl.export.formats import Run

_PROBES = 200
_STEPS_WITH_MEMORY = 5
# Runtimes round differently: a Box action may move by this share of its range, and a near tie may fall the other way.
_TOLERANCE, _TIES = 1e-3, 0.01


class Probes:
    """Inputs for a file, and what ``predict`` answers to them."""

    def __init__(self, actor: Actor) -> None:
        self._actor, policy, rng = actor, actor.policy, np.random.default_rng(0)
        self._parts = [self._draw(part, rng) for part in range(len(policy.layout.spaces))]
        self._legal = [_draw_masks(policy.codec, rng)] if actor.masks else []

    def _draw(self, part: int, rng: np.random.Generator) -> np.ndarray:
        """Values spread like those the model has met: far from them, clipping would hide a fault."""
        policy = self._actor.policy
        space, encoder = deepcopy(policy.layout.spaces[part]), policy.encoder.parts[part]
        statistics = self._actor.outer_statistics(part)
        if statistics is None and isinstance(encoder, Standardize) and encoder.count:
            statistics = encoder.mean.numpy(), encoder.deviation.numpy()
        if statistics is not None:
            values = rng.normal(*statistics, size=(_PROBES, *statistics[0].shape)).reshape(_PROBES, *space.shape)
            return values.astype(space.dtype)
        space.seed(part)
        samples = np.stack([space.sample() for _ in range(_PROBES)])
        return samples.clip(-1e4, 1e4) if samples.dtype.kind == "f" else samples  # some bounds stand for infinity

    def blank_state(self) -> list[np.ndarray]:
        memory = self._actor.policy.recall(_PROBES)
        return [] if memory is None else [each.numpy() for each in memory.tensors()]

    def examples(self) -> list[np.ndarray]:
        """A batch to trace with. The tracer would take a size of 1 for a constant."""
        return self._inputs(np.arange(2), self.blank_state(), 0)

    def _inputs(self, rows: np.ndarray, state: list[np.ndarray], step: int) -> list[np.ndarray]:
        """At each step, a row meets the next probe."""
        transposed = self._actor.is_transposed
        raw = [np.moveaxis(each, 1, 3) if transposed(part) else each for part, each in enumerate(self._parts)]
        seen = [each[(rows + step) % _PROBES] for each in raw + self._legal]
        return [np.ascontiguousarray(each) for each in seen + [each[:, rows] for each in state]]

    def answers(self, state: list[np.ndarray], step: int = 0) -> list[np.ndarray]:
        """``predict``'s actions, then its new state."""
        actor, policy = self._actor, self._actor.policy
        observation = policy.layout.join([np.roll(each, -step, 0) for each in self._parts])
        if actor.normalizer is not None:
            observation = actor.normalizer.normalize_obs(observation)
        legal = np.roll(self._legal[0], -step, 0) if self._legal else None
        actions, after = policy.predict(observation, tuple(state) or None, deterministic=True, action_masks=legal)
        return [actor.with_number_labels(actions), *(after or ())]

    def check(self, run: Run) -> None:
        """Compare the file's answers with ``predict``'s, for a batch of one and a batch of many.

        Both go on from the file's state, or one near tie would part them for good.
        """
        state = self.blank_state()
        steps, differing = _STEPS_WITH_MEMORY if state else 1, 0
        for step in range(steps):
            expected = self.answers(state, step)
            one, many = (run(self._inputs(rows, state, step)) for rows in np.split(np.arange(_PROBES), [1]))
            actions = np.concatenate([one[0], many[0]])
            state = [np.concatenate(pair, 1) for pair in zip(one[1:], many[1:], strict=True)]
            differing += self._count_differing([actions, *state], expected)
            if differing > _TIES * _PROBES * steps:
                raise ValueError(
                    f"Nothing was written: the export disagrees with predict on {differing} of {_PROBES * (step + 1)} "
                    "observations. A custom network must be deterministic, and compute with torch alone."
                )

    def _count_differing(self, found: list[np.ndarray], expected: list[np.ndarray]) -> int:
        if [(each.shape, each.dtype) for each in found] != [(each.shape, each.dtype) for each in expected]:
            return _PROBES
        codec = self._actor.policy.codec
        allowed = 2 * codec.unit * _TOLERANCE if codec.choices is None else 0
        close = np.isclose(found[0].reshape(_PROBES, -1), expected[0].reshape(_PROBES, -1), rtol=0, atol=allowed).all(1)
        for ours, theirs in zip(found[1:], expected[1:], strict=True):
            close &= np.isclose(ours, theirs, rtol=_TOLERANCE, atol=2 * _TOLERANCE).all((0, 2))
        return int((~close).sum())


def _draw_masks(codec: ActionCodec, rng: np.random.Generator) -> np.ndarray:
    assert codec.choices is not None
    scores = [rng.random((_PROBES, count)) for count in codec.choices]
    return np.hstack([score >= score.max(1, keepdims=True) / 2 for score in scores])
