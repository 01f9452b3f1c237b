"""Nothing is lost by saving, loading or stopping."""

import base64
import io
import pickle
import threading
import zipfile

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3 import DQN
from stable_baselines3.common.env_util import make_vec_env

from sb3_pcl import PCL, saving, trajectories
from sb3_pcl.policies import MlpPolicy
from sb3_pcl.storage import space_from_json, space_to_json
from tests.envs import Counter, mean_return
from tests.test_offline import table, train
from tests.test_sb3_contract import At, interrupt
from tests.test_spaces import ACTION_SPACES, IMAGE, OBSERVATION_SPACES

OBSERVATIONS = np.random.default_rng(0).normal(size=(20, 3)).astype(np.float32)


def answers(policy):
    values = policy.predict_values(th.as_tensor(OBSERVATIONS)).numpy()
    return np.hstack([policy.predict(OBSERVATIONS, deterministic=True)[0], values])


@pytest.fixture
def model():
    return PCL("MlpPolicy", "Pendulum-v1", policy_kwargs={"net_arch": {"pi": [16], "vf": [8]}}, seed=0).learn(400)


def test_every_way_of_copying_a_model_gives_the_same_answers(model, tmp_path):
    file, fresh = io.BytesIO(), PCL("MlpPolicy", "Pendulum-v1", policy_kwargs=model.policy_kwargs)
    model.save(file), model.save(tmp_path / "new" / "model"), model.policy.save(tmp_path / "policy")
    fresh.set_parameters(model.get_parameters())
    copies = [
        PCL.load(file).policy,
        PCL.load(tmp_path / "new" / "model").policy,
        MlpPolicy.load(tmp_path / "policy"),
        fresh.policy,
    ]
    for copy in copies:
        np.testing.assert_array_equal(answers(copy), answers(model.policy))
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["model.zip", "new", "policy"]


def test_load_takes_arguments_and_checks_them(model, tmp_path):
    model.save(tmp_path / "tau0.1")
    assert PCL.load(tmp_path / "tau0.1", "Pendulum-v1", gamma=0.5).learn(8).gamma == 0.5
    for arguments, message in [({"gama": 0.5}, "gama"), ({"gamma": 5}, "gamma")]:
        with pytest.raises(ValueError, match=message):
            PCL.load(tmp_path / "tau0.1", **arguments)
    with pytest.raises(ValueError, match="no environment"):
        PCL.load(tmp_path / "tau0.1").learn(8)


def test_a_failed_save_leaves_the_old_file(model, tmp_path, monkeypatch):
    model.save(tmp_path / "model"), model.save_replay_buffer(tmp_path / "buffer")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    model.unsaveable = threading.Lock()
    with pytest.raises(TypeError):
        model.save(tmp_path / "model")
    monkeypatch.setattr(np, "save", lambda *_, **__: interrupt(None))
    with pytest.raises(KeyboardInterrupt):
        model.save_replay_buffer(tmp_path / "buffer")
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_files_of_a_later_format_or_another_kind_are_refused(model, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(saving, "MODEL_FORMAT_VERSION", 99), patch.setattr(trajectories, "BUFFER_FORMAT_VERSION", 99)
        model.save(tmp_path / "model"), model.save_replay_buffer(tmp_path / "buffer")
    dqn = DQN("MlpPolicy", "CartPole-v1", buffer_size=9)
    dqn.save(tmp_path / "dqn"), dqn.save_replay_buffer(tmp_path / "dqn_buffer")
    for load, name, message in [
        (PCL.load, "model", "version 99"),
        (PCL.load, "dqn", "not a saved PCL model"),
        (PCL.load, "buffer.pkl", "not a saved model"),
        (model.load_replay_buffer, "buffer", "version 99"),
        (model.load_replay_buffer, "dqn_buffer", "not a replay buffer"),
    ]:
        with pytest.raises(ValueError, match=message):
            load(tmp_path / name)
    assert model.replay_buffer.size() == 400


def test_a_buffer_of_other_spaces_is_refused(model, tmp_path):
    PCL("MlpPolicy", "CartPole-v1").learn(9).save_replay_buffer(tmp_path / "buffer")
    with pytest.raises(ValueError, match="observation space"):
        model.load_replay_buffer(tmp_path / "buffer")
    assert model.replay_buffer.size() == 400


def test_a_saved_buffer_is_its_contents_and_no_pickle(model, tmp_path, monkeypatch):
    model.save_replay_buffer(tmp_path / "buffer")
    assert (tmp_path / "buffer.pkl").stat().st_size < 400 * 5 * 4 + 2500
    assert all(name.endswith((".npy", ".json")) for name in zipfile.ZipFile(tmp_path / "buffer.pkl").namelist())
    monkeypatch.delattr(pickle, "load"), monkeypatch.delattr(pickle, "loads")
    model.load_replay_buffer(tmp_path / "buffer")
    assert model.replay_buffer.trajectories().lengths.tolist() == [200, 200]


def test_an_empty_buffer_saves_and_loads(model, tmp_path):
    PCL("MlpPolicy", "Pendulum-v1").save_replay_buffer(tmp_path / "buffer")
    model.load_replay_buffer(tmp_path / "buffer")
    assert model.learn(300).replay_buffer.size() == 300


@pytest.mark.parametrize(
    "space", [*ACTION_SPACES, *OBSERVATION_SPACES, IMAGE, spaces.Box(-np.inf, np.inf, (2,))], ids=str
)
def test_spaces_survive_json(space):
    assert space_from_json(space_to_json(space)) == space


def test_ctrl_c_inside_a_write_leaves_the_buffer_whole():
    model = PCL("MlpPolicy", Counter()).learn(3)

    class Tripwire(np.ndarray):
        armed = True

        def __setitem__(self, key, value):
            super().__setitem__(key, value)
            if Tripwire.armed:
                Tripwire.armed = False
                raise KeyboardInterrupt

    model.replay_buffer.recent._episodes.last = model.replay_buffer.recent._episodes.last.view(Tripwire)
    with pytest.raises(KeyboardInterrupt):
        model.learn(1, reset_num_timesteps=False)
    stored = model.learn(2, reset_num_timesteps=False).replay_buffer.trajectories()
    assert stored.observations[:, 1].tolist() == [0, 1, 2, 3, 4, 0, 1, 2]


@pytest.mark.slow
@pytest.mark.parametrize("env", ["CartPole-v1", "Pendulum-v1"])
def test_a_stopped_or_reloaded_run_goes_on_without_a_drop(env, tmp_path):
    model = PCL("MlpPolicy", env, seed=0)
    with pytest.raises(KeyboardInterrupt):
        model.learn(10**6, At(15_000, interrupt))
    model.save(tmp_path / "model"), model.save_replay_buffer(tmp_path / "buffer")
    before = mean_return(model, env)
    assert before > {"CartPole-v1": 450, "Pendulum-v1": -250}[env]
    with_buffer = PCL.load(tmp_path / "model", make_vec_env(env, 3))
    with_buffer.load_replay_buffer(tmp_path / "buffer")
    for resumed in (model, with_buffer, PCL.load(tmp_path / "model", make_vec_env(env, 2))):
        for _ in range(3):
            assert mean_return(resumed.learn(1000, reset_num_timesteps=False), env) > before - 30
    # A second random warm-up would show in the episodes that it collects.
    reloaded = PCL.load(tmp_path / "model", env).learn(1000)
    assert (
        np.mean([episode["r"] for episode in reloaded.ep_info_buffer]) > {"CartPole-v1": 150, "Pendulum-v1": -600}[env]
    )


def test_a_model_file_holds_no_bytecode(tmp_path):
    """Bytecode would tie the file to one version of Python."""
    model = train(table(), 1)
    model.save(tmp_path / "model")
    pickled = [
        each[":serialized:"]
        for each in saving.saved_attributes(tmp_path / "model").values()
        if isinstance(each, dict) and ":serialized:" in each
    ]
    assert len(pickled) > 3
    assert not any(b"_make_function" in base64.b64decode(each) for each in pickled)


def test_ctrl_c_while_gradients_are_off_leaves_them_on():
    def interrupt_halfway(_):
        th.no_grad().__enter__()
        raise KeyboardInterrupt

    model = PCL("MlpPolicy", Counter())
    with pytest.raises(KeyboardInterrupt):
        model.learn(9, At(3, interrupt_halfway))
    assert th.is_grad_enabled()
    assert model.learn(200)._n_updates > 0
