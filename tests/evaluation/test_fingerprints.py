import io
from dataclasses import replace

import numpy as np
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

from sb3_pcl.episodes import Episodes
from sb3_pcl.episodes.fingerprints import fingerprints

LOGS = Episodes.collect(None, "CartPole-v1", 12)


@given(st.lists(st.integers(0, 11), min_size=1, max_size=20))
def test_an_episode_keeps_its_fingerprint_in_any_company(chosen):
    assert (fingerprints(LOGS[chosen]) == fingerprints(LOGS)[chosen]).all()


def test_saving_and_the_form_of_the_numbers_change_nothing():
    LOGS.save(file := io.BytesIO())
    file.seek(0)
    half = spaces.Box(-np.inf, np.inf, (2,), np.float64)
    parts = {"a": LOGS.observations[:, :2], "b": LOGS.observations[:, 2:]}
    divided = replace(LOGS, observations=parts, observation_space=spaces.Dict(a=half, b=half))
    assert fingerprints(LOGS).dtype == np.uint64
    assert fingerprints(Episodes.load(file)).tolist() == fingerprints(divided).tolist() == fingerprints(LOGS).tolist()


def test_any_change_or_swap_shows_but_the_sign_of_zero_does_not():
    def fingerprint(states=((0, 1), (2, 3)), actions=(0, 1), rewards=(0.0, 1.0)):
        spaces_ = spaces.Box(-9, 9, (2,)), spaces.Discrete(2)
        return fingerprints(Episodes([*states, (0, 0)], actions, rewards, [2], [True], *spaces_)).item()

    variants = [
        fingerprint(),
        fingerprint(states=((1, 0), (2, 3))),
        fingerprint(actions=(1, 0)),
        fingerprint(rewards=(0.0, 1.001)),
        fingerprint(((2, 3), (0, 1)), (1, 0), (1.0, 0.0)),
    ]
    assert len(set(variants)) == len(variants)
    assert fingerprint(rewards=(-0.0, 1.0)) == fingerprint()
