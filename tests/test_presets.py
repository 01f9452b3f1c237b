"""The published forms. Their gradient is checked in test_residual.py."""

import gymnasium as gym
import numpy as np
import pytest

from sb3_pcl import PCL, presets
from tests.envs import Counter, mean_return


def short_cartpole():
    return gym.make("CartPole-v1", max_episode_steps=200)


@pytest.mark.slow
@pytest.mark.parametrize(
    "preset",
    [presets.PAPER, presets.PAPER | {"policy_kwargs": {}}, presets.TRUST_PCL],
    ids=["paper", "unified", "trust"],
)
def test_it_learns_short_cartpole(preset):
    assert mean_return(PCL("MlpPolicy", short_cartpole(), **preset, seed=0).learn(20_000), short_cartpole) >= 190


@pytest.mark.parametrize(("preset", "sizes"), [(presets.ONLINE, [10]), (presets.ONLINE_OFFLINE, [10, 200])])
def test_each_episode_brings_a_fresh_update_and_then_the_replayed_one(preset, sizes):
    model, batches = PCL("MlpPolicy", Counter(), **preset), []
    model._learn_from = lambda batch, *_: batches.append(batch.observations[0][: len(batch.rewards), 0].numpy())
    model.learn(30)
    assert [len(batch) for batch in batches] == sizes * 3
    fresh_episodes = [np.unique(batch).item() for batch in batches[:: len(sizes)]]
    assert np.diff(fresh_episodes).tolist() == [1, 1]


@pytest.mark.slow
def test_a_new_model_learns_from_a_saved_buffer_alone(tmp_path):
    PCL("MlpPolicy", short_cartpole(), **presets.ONLINE_OFFLINE, seed=0).learn(15_000).save_replay_buffer(
        tmp_path / "buffer"
    )
    model = PCL("MlpPolicy", short_cartpole(), **presets.ONLINE_OFFLINE, seed=1)
    model.load_replay_buffer(tmp_path / "buffer")
    assert mean_return(model.learn_offline(300), short_cartpole) >= 150
    assert model.replay_buffer.size() == 15_000
