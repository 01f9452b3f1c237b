"""The one mapping between a user's actions and the network's."""

import numpy as np
from gymnasium import spaces


class ActionCodec:
    """Converts batches of actions between their space and the network's flat form ``(batch, dimensions)``.

    In the network's form a discrete dimension is an index from zero, and a Box dimension lies in [-1, 1].
    """

    def __init__(self, space: spaces.Space) -> None:
        if not isinstance(space, spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
            raise ValueError(f"Actions must be Box, Discrete, MultiDiscrete or MultiBinary, not {space}.")
        self.space = space
        self.dimensions = int(np.prod(space.shape or ()))
        self._batch_shape = (-1, *(space.shape or ()))
        #: How many choices each dimension has; None for a Box.
        self.choices: np.ndarray | None = None
        if isinstance(space, spaces.Box):
            if not np.issubdtype(space.dtype, np.floating):
                raise ValueError(f"A Box of actions must hold floats, not {space.dtype}: use MultiDiscrete instead.")
            if not space.is_bounded():
                raise ValueError(f"A Box of actions needs a finite lower and upper bound, but it is {space}.")
            self._low, self._high = (bound.ravel().astype(np.float64) for bound in (space.low, space.high))
            self._origin = self._low / 2 + self._high / 2
            #: The size of one network unit in the user's units. It is 1 for a dimension fixed at one value.
            self.unit = np.where(self._high > self._low, self._high / 2 - self._low / 2, 1.0)
        elif isinstance(space, spaces.MultiBinary):
            self.choices, self._origin = np.full(self.dimensions, 2), np.zeros(self.dimensions, np.int64)
        else:
            self.choices = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec).astype(np.int64)
            self._origin = np.ravel(space.start).astype(np.int64)
        self.dtype = np.dtype(np.float32 if self.choices is None else np.int64)
        counts = np.zeros(0, np.int64) if self.choices is None else self.choices
        #: How many entries a mask has, and where each dimension's begin.
        self.mask_width, self.mask_starts = int(counts.sum()), counts.cumsum() - counts

    def encode(self, actions: np.ndarray) -> np.ndarray:
        """From the user's units to the network's."""
        shifted = np.reshape(actions, (-1, self.dimensions)) - self._origin
        return (shifted / self.unit if self.choices is None else shifted).astype(self.dtype)

    def ends(self) -> np.ndarray:
        """The least and the greatest action, ``(2, dimensions)``, in float32."""
        low, high = (self._low, self._high) if self.choices is None else (self._origin, self._origin + self.choices - 1)
        return np.array([low, high], np.float32)

    def every_level(self) -> np.ndarray:
        """Discrete actions, in the network's units, of which row n takes each dimension's choice n, or its last."""
        assert self.choices is not None
        return np.minimum(np.arange(self.choices.max())[:, None], self.choices - 1)

    def decode(self, actions: np.ndarray) -> np.ndarray:
        """From the network's units to members of the space."""
        if self.choices is None:
            actions = np.minimum(np.maximum(self._origin + actions * self.unit, self._low), self._high)
        else:
            actions = self._origin + actions
        return actions.astype(self.space.dtype, copy=False).reshape(self._batch_shape)
