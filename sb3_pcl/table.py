"""Named columns that take memory only as they fill."""

import numpy as np


class Table:
    """Arrays with the same number of rows: a list of observation parts, and columns declared by a subclass."""

    def __init__(self, observations: list[np.ndarray]) -> None:
        self.observations = observations

    def __len__(self) -> int:
        return len(self.observations[0])

    def resize(self, rows: int, keep: np.ndarray | slice = slice(None)) -> None:
        """Move the rows in ``keep`` to the top of a table of ``rows`` rows."""

        def moved(column: np.ndarray) -> np.ndarray:
            kept = column[keep]
            fresh = np.zeros((rows, *column.shape[1:]), column.dtype)
            fresh[: len(kept)] = kept
            return fresh

        columns = {name: moved(column) for name, column in vars(self).items() if name != "observations"}
        # One assignment, so that Ctrl-C cannot leave columns of different lengths.
        vars(self).update(columns, observations=[moved(part) for part in self.observations])


class StepTable(Table):
    """One row a step: the observation it started from, its mask, action and reward, and its episode's row."""

    def __init__(self, observations: list[np.ndarray], actions: np.ndarray) -> None:
        super().__init__(observations)
        self.actions = actions
        self.illegal = np.zeros((0, 0), np.uint8)  # packed masks; no bytes wide until the first one comes
        self.rewards = np.zeros(0, np.float32)
        self.episodes = np.zeros(0, np.int64)


class EpisodeTable(Table):
    """One row an episode, finished or not. Its steps are numbered ``first, first + stride, ..., last``.

    ``observations`` holds the one that followed the last step.
    """

    def __init__(self, observations: list[np.ndarray]) -> None:
        super().__init__(observations)
        self.first = np.zeros(0, np.int64)
        self.last = np.zeros(0, np.int64)
        self.stride = np.zeros(0, np.int64)
        self.returns = np.zeros(0, np.float64)
        self.terminated = np.zeros(0, bool)
