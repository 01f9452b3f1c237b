import numpy as np
import pytest

from sb3_pcl.episodes import Episodes


@pytest.fixture
def read(tmp_path):
    """Write text to a CSV and read it. The columns are x, a and r unless the test says otherwise."""

    def write_and_read(text, name="logs.csv", **options):
        path = tmp_path / name
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return Episodes.from_table(path, **{"observation": "x", "action": "a", "reward": "r"} | options)

    return write_and_read


@pytest.fixture(scope="session")
def unpack():
    """Each episode as plain lists: (first feature of each observation, actions, rewards, terminated)."""

    def episodes_of(logs):
        episodes, step = [], 0
        for index, length in enumerate(logs.lengths):
            states = logs.observations[step + index : step + index + length + 1].reshape(length + 1, -1)[:, 0]
            actions = np.asarray(logs.labels.decode_actions(logs.actions[step : step + length]))
            rewards = logs.rewards[step : step + length]
            episodes.append((states.tolist(), actions.tolist(), rewards.tolist(), bool(logs.terminated[index])))
            step += length
        return episodes

    return episodes_of
