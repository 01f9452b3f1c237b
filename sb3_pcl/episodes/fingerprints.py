"""Recognising an episode again, to tell whether a model has learned from it."""

import numpy as np

from sb3_pcl.episodes.core import Episodes
from sb3_pcl.episodes.parts import parts_of

_NUMBERS_AT_ONCE = 1 << 20


def fingerprints(episodes: Episodes) -> np.ndarray:
    """A uint64 for each episode, from the observations, actions and rewards of its steps, as float32.

    It does not depend on the other episodes, on dtypes or on how a Dict divides the numbers. The final observation and
    the kind of ending are left out, since readers may infer them. This is no defence against deliberate collisions.
    """
    lengths = episodes.lengths
    first_steps = lengths.cumsum() - lengths
    steps = np.arange(episodes.n_steps)
    states = steps + np.repeat(np.arange(len(lengths)), lengths)
    hashes = _scrambled((steps - np.repeat(first_steps, lengths) + 1).astype(np.uint64))
    sources = [(episodes.rewards, steps), (episodes.actions, steps)]
    sources += [(part, states) for part in parts_of(episodes.observations)]
    columns_done = 0
    for array, rows in sources:
        table = array.reshape(len(array), -1)
        width = table.shape[1]
        salts = _scrambled(np.arange(columns_done + 1, columns_done + 1 + width, dtype=np.uint64) << np.uint64(32))
        batch = max(1, _NUMBERS_AT_ONCE // max(width, 1))
        for start in range(0, len(rows), batch):
            numbers = table[rows[start : start + batch]].astype(np.float32) + np.float32(0)  # -0.0 becomes 0.0
            hashes[start : start + batch] += _scrambled(numbers.view(np.uint32) + salts).sum(axis=1)
        columns_done += width
    return np.add.reduceat(_scrambled(hashes), first_steps)


def _scrambled(bits: np.ndarray) -> np.ndarray:
    """SplitMix64's finaliser: every input bit moves every output bit."""
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))
