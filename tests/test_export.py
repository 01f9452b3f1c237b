"""Exported files against ``predict``, and against answers that are known without it."""

import json
import subprocess
import sys
import warnings
from pathlib import Path

import gymnasium as gym
import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3 import A2C
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from sb3_pcl import PCL, REINFORCE, Episodes
from sb3_pcl.export import export_policy
from sb3_pcl.export.actor import Actor
from tests.envs import Bandit

SMALL = {"policy_kwargs": {"net_arch": [8]}, "seed": 0}
IMAGE = spaces.Box(0, 255, (36, 40, 3), np.uint8)
ODD_NAME = 'it\'s "x"]; größe/{0}'


def bandit(observation_space, action_space):
    return Bandit(lambda action, observation, rng: rng.random(), action_space, observation_space)


def opinionated(model):
    """A model whose actions vary with the observation, without the cost of learning."""
    for layer in model.policy.modules():
        if isinstance(layer, th.nn.Linear):
            th.nn.init.normal_(layer.weight, std=3 / layer.in_features**0.5)
            th.nn.init.zeros_(layer.bias)
    return model


def draw(space, count=40):
    """A batch of observations, and the same as a list of the file's inputs."""
    batched = gym.vector.utils.batch_space(space, count)
    batched.seed(1)
    batch = batched.sample()
    return batch, list(batch.values() if isinstance(batch, dict) else batch if isinstance(batch, tuple) else [batch])


def opened(path):
    """The file as a function of arrays, and its metadata."""
    if path.suffix == ".pt2":
        extra = {"sb3_pcl": ""}
        module = th.export.load(path, extra_files=extra).module()
        metadata = json.loads(extra["sb3_pcl"])
        if metadata["state"]:
            return lambda *inputs: [each.numpy() for each in module(*map(th.tensor, inputs))], metadata
        return lambda *inputs: module(*map(th.tensor, inputs)).numpy(), metadata
    session = onnxruntime.InferenceSession(path)
    names = [each.name for each in session.get_inputs()]
    metadata = json.loads(session.get_modelmeta().custom_metadata_map["sb3_pcl"])
    declared = [{"name": each.name, "shape": each.shape} for each in session.get_inputs() + session.get_outputs()]
    outputs = [metadata["output"], *(each | {"name": each["output"]} for each in metadata["state"])]
    assert declared == [{key: each[key] for key in ("name", "shape")} for each in metadata["inputs"] + outputs]
    wanted = slice(None) if metadata["state"] else 0
    return lambda *inputs: session.run(None, dict(zip(names, inputs, strict=True)))[wanted], metadata


def assert_same(actions, expected):
    assert (actions.shape, actions.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_allclose(actions, expected, rtol=0, atol=2e-3)
    assert len(np.unique(expected, axis=0)) > 1, "a constant policy would prove nothing"


MIXED = spaces.Dict(
    {
        ODD_NAME: spaces.Discrete(3, start=-1),
        "action": spaces.MultiBinary(2),
        "clock": spaces.Box(1e9, 1e9 + 1, (2,), np.float64),
        "counts": spaces.Box(0, 9, (2, 2), np.int32),
        "grid": spaces.MultiDiscrete([[2, 3], [4, 2]], start=[[0, 5], [-2, 1]]),
        "level": spaces.Box(-3, 3, ()),
    }
)
CASES = {
    "dict-box": (
        PCL,
        "MultiInputPolicy",
        MIXED,
        spaces.Box(np.float32([[0, 5], [-9, 2]]), np.float32([[1, 8], [9, 2]])),
    ),
    "tuple-multidiscrete": (
        PCL,
        "MlpPolicy",
        spaces.Tuple([spaces.Discrete(4), spaces.Box(-1, 1, (2,))]),
        spaces.MultiDiscrete([2, 5, 3], start=[1, -2, 0]),
    ),
    "discrete-multibinary": (REINFORCE, "MlpPolicy", spaces.Discrete(6, start=10), spaces.MultiBinary(3)),
    "float64-box": (REINFORCE, "MlpPolicy", MIXED["clock"], spaces.Box(1e9, 1e9 + 2, (2,), np.float64)),
    "image-discrete": (PCL, "CnnPolicy", IMAGE, spaces.Discrete(9, start=-4)),
    "bool-grid": (PCL, "CnnPolicy", spaces.Box(0, 1, (10, 9, 4), bool), spaces.Discrete(9)),
    "float-grid-channels-first": (REINFORCE, "CnnPolicy", spaces.Box(-1, 1, (2, 20, 20)), spaces.Discrete(9)),
}


@pytest.mark.parametrize(
    ("case", "suffix"),
    [*((case, ".onnx") for case in CASES), *((case, ".pt2") for case in ("dict-box", "image-discrete", "bool-grid"))],
)
def test_file_acts_as_predict_does_for_any_batch_size(case, suffix, tmp_path):
    algorithm, policy, observation_space, action_space = CASES[case]
    model = opinionated(algorithm(policy, bandit(observation_space, action_space), **SMALL))
    observations, inputs = draw(observation_space)
    if observation_space is IMAGE:  # noise looks alike to a network, and plain colours do not
        observations[:] = observations[:, :1, :1]
    else:
        model.policy.encoder.observe(list(map(th.tensor, inputs)))
    export_policy(model, tmp_path / f"policy{suffix}")

    run, _ = opened(tmp_path / f"policy{suffix}")
    assert_same(run(*inputs), model.predict(observations, deterministic=True)[0])
    assert run(*(each[:1] for each in inputs))[0] in action_space
    assert len(run(*(each.repeat(30, 0) for each in inputs))) == 1200
    assert str(Path(__file__).parents[1]).encode() not in (tmp_path / f"policy{suffix}").read_bytes()


def assert_same_over_episodes(model, path, space, mask_width=0):
    """The file and ``predict`` each carry their own state, and some episodes end on the way."""
    run, metadata = opened(path)
    batched, rng = gym.vector.utils.batch_space(space, 7), np.random.default_rng(0)
    batched.seed(0)
    theirs, found, expected = None, [], []
    state = [np.zeros([7 if n == "batch" else n for n in each["shape"]], each["dtype"]) for each in metadata["state"]]
    for step in range(6):
        observations, starts = batched.sample(), np.arange(7) == step
        masks = [(rng.random((7, mask_width)) < 0.5) | (np.arange(mask_width) % 2 == step % 2)] * bool(mask_width)
        inputs = list(observations.values()) if isinstance(observations, dict) else [observations]
        actions, *state = run(*inputs, *masks, *(each * ~starts[:, None] for each in state))
        wanted, theirs = model.predict(observations, theirs, starts, True, *masks)
        found.append(actions)
        expected.append(wanted)
    assert_same(np.concatenate(found), np.concatenate(expected))
    for ours, each in zip(state, theirs, strict=True):
        np.testing.assert_allclose(ours, each, atol=2e-3)
    return metadata


@pytest.mark.parametrize(
    ("policy", "space", "actions", "mask_width", "suffix"),
    [
        ("MlpLstmPolicy", spaces.Discrete(5), CASES["dict-box"][3], 0, ".onnx"),
        ("MultiInputLstmPolicy", MIXED, CASES["tuple-multidiscrete"][3], 10, ".onnx"),
        ("CnnLstmPolicy", spaces.Box(0, 255, (7, 6, 3), np.uint8), spaces.Discrete(4, start=2), 4, ".onnx"),
        ("MlpLstmPolicy", spaces.Box(-1, 1, (2,)), spaces.MultiBinary(3), 6, ".pt2"),
        ("MlpLstmPolicy", spaces.Box(-1, 1, (2,)), spaces.Box(0, 3, (2,)), 0, ".pt2"),
    ],
)
def test_memory_goes_in_and_out(policy, space, actions, mask_width, suffix, tmp_path):
    sizes = {"net_arch": [8], "lstm_hidden_size": 5, "n_lstm_layers": 2}
    model = opinionated(PCL(policy, bandit(space, actions), policy_kwargs=sizes, seed=0))
    export_policy(model, tmp_path / f"policy{suffix}", masks=bool(mask_width))
    metadata = assert_same_over_episodes(model, tmp_path / f"policy{suffix}", space, mask_width)
    hidden = {"name": "state.hidden", "dtype": "float32", "shape": [2, "batch", 5], "output": "next_state.hidden"}
    assert metadata["state"][0] == hidden


def test_the_clone_of_a_logger_keeps_its_memory_too(tmp_path):
    space = spaces.Box(-1, 1, (2,))
    logs = Episodes.collect(None, bandit(space, spaces.Discrete(4)), 30)
    model = PCL.from_episodes("MlpLstmPolicy", logs, **SMALL)
    model.policy.support = model.policy.make_support()
    model.policy.support.logged.fill_(1)
    model.policy.support.threshold.fill_(-1)
    export_policy(opinionated(model), tmp_path / "policy.onnx")
    assert assert_same_over_episodes(model, tmp_path / "policy.onnx", space)["state"][0]["shape"][0] == 2


def test_a_file_that_forgets_never_appears(tmp_path, monkeypatch):
    """From an empty memory it is right, so only a later step can show the fault."""
    act = Actor.act
    monkeypatch.setattr(Actor, "act", lambda actor, inputs: act(actor, (inputs[0], *(0 * each for each in inputs[1:]))))
    with pytest.raises(ValueError, match="disagrees with predict on 200 of 400"):
        export_policy(PCL("MlpLstmPolicy", "CartPole-v1", **SMALL), tmp_path / "policy.pt2")
    assert not list(tmp_path.iterdir())


def test_leaving_out_masks_that_were_learned_with_is_warned_of(tmp_path):
    env = bandit(spaces.Box(-1, 1, (2,)), spaces.Discrete(3))
    env.action_masks = lambda: [True, False, True]
    from_logs = PCL.from_episodes("MlpPolicy", Episodes.collect(None, env, 3))
    for model in (REINFORCE("MlpPolicy", env).learn(2), from_logs):
        with pytest.warns(UserWarning, match="masks=True"):
            metadata = export_policy(model, tmp_path / "policy.pt2")
        assert ([each["name"] for each in metadata["inputs"]], metadata["state"]) == (["observation"], [])
    with warnings.catch_warnings(action="error"):
        export_policy(from_logs, tmp_path / "policy.pt2", masks=False)


def test_images_come_as_the_environment_gave_them(tmp_path):
    def shape(model, **options):
        return export_policy(model, tmp_path / "policy.pt2", **options)["inputs"][0]["shape"]

    model = PCL("MlpPolicy", bandit(spaces.Box(0, 255, (3, 5, 6), np.uint8), spaces.Discrete(2)), **SMALL)
    assert shape(model) == ["batch", 3, 5, 6]
    model.env = None
    assert shape(model) == ["batch", 5, 6, 3]
    assert shape(model, channels_last=False) == ["batch", 3, 5, 6]


def test_masks_leave_only_legal_actions(tmp_path):
    space = spaces.Box(-1, 1, (2,))
    model = opinionated(PCL("MlpPolicy", bandit(space, spaces.MultiDiscrete([2, 3], start=[0, 7])), **SMALL))
    export_policy(model, tmp_path / "policy.onnx", masks=True)
    run, _ = opened(tmp_path / "policy.onnx")
    observations, _ = draw(space)
    assert (run(observations, np.tile([False, True, False, False, True], (40, 1))) == [1, 9]).all()
    assert_same(run(observations, np.ones((40, 5), bool)), model.predict(observations, deterministic=True)[0])


@pytest.mark.parametrize("is_dict", [False, True])
def test_vec_normalize_goes_inside(is_dict, tmp_path):
    box = spaces.Box(100, 300, (3,))
    space = spaces.Dict({"plain": spaces.Box(-1, 1, (1,)), "scaled": box}) if is_dict else box
    keys = ["scaled"] if is_dict else None
    env = VecNormalize(DummyVecEnv([lambda: bandit(space, spaces.Box(-1, 1))]), clip_obs=1.0, norm_obs_keys=keys)
    model = opinionated(PCL("MultiInputPolicy" if is_dict else "MlpPolicy", env, **SMALL).learn(32))
    observations, inputs = draw(space)
    expected, _ = model.predict(env.normalize_obs(observations), deterministic=True)
    if is_dict:
        model.save(tmp_path / "model")
        env.save(tmp_path / "statistics.pkl")
        model = PCL.load(tmp_path / "model")
        with pytest.warns(UserWarning, match="VecNormalize"):
            export_policy(model, tmp_path / "policy.pt2")
        env = VecNormalize.load(tmp_path / "statistics.pkl", env.venv)
    assert export_policy(model, tmp_path / "policy.onnx", vec_normalize=env if is_dict else None)["vec_normalize"]
    assert_same(opened(tmp_path / "policy.onnx")[0](*inputs), expected)


def test_policy_from_a_table_runs_without_torch(tmp_path):
    """The valve should follow the mode and the dose the sign of x. The network loves "vent", which no log holds."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame({ODD_NAME: rng.choice([990.0, 1010.0], 400), "mode": rng.choice(["eco", "boost"], 400)})
    table["valve"], table["dose"] = rng.choice(["open", "shut"], 400), rng.choice([25, 70], 400)
    table["pay"] = 1.0 * ((table.valve == "open") == (table["mode"] == "eco"))
    table["pay"] += (table.dose == 70) == (table[ODD_NAME] > 1000)
    logs = Episodes.from_table(
        table,
        observation=[ODD_NAME, "mode"],
        action=["valve", "dose"],
        reward="pay",
        terminated=True,
        categories={"valve": ["vent", "open", "shut"]},
    )
    model = PCL.from_episodes("MlpPolicy", logs, policy_kwargs={"net_arch": [32]}, batch_size=64, seed=0)
    model.learn_offline(300).policy.average.tower.head.bias.data[0] += 100
    export_policy(model, tmp_path / "policy.onnx")

    script = """
import json, sys
import numpy as np, onnxruntime

session = onnxruntime.InferenceSession(sys.argv[1])
about = json.loads(session.get_modelmeta().custom_metadata_map["sb3_pcl"])
rows = [[x, *(mode == each for each in about["categories"]["mode"])] for x, mode in [(990, "eco"), (1010, "boost")]]
actions = session.run(None, {"observation": np.float32(rows)})[0].tolist()
assert "torch" not in sys.modules and "sb3_pcl" not in sys.modules
print(json.dumps([about, [[about["action_labels"]["valve"][valve], dose] for valve, dose in actions]]))
"""
    printed = subprocess.run([sys.executable, "-c", script, tmp_path / "policy.onnx"], capture_output=True, check=True)
    about, actions = json.loads(printed.stdout)
    assert actions == [["open", 25], ["shut", 70]]
    assert (about["observation_columns"], about["action_columns"]) == ([ODD_NAME, "mode"], ["valve", "dose"])


def test_continuous_actions_keep_to_the_logged_range(tmp_path):
    rng = np.random.default_rng(0)
    states, actions = rng.normal(size=(100, 2)), rng.uniform(2, 8, (100, 1))
    logs = Episodes.from_arrays(
        states, actions, actions[:, 0], np.ones(100, bool), np.zeros(100, bool), action_space=spaces.Box(-16, 16)
    )
    model = PCL.from_episodes("MlpPolicy", logs, batch_size=8, **SMALL).learn_offline(0)
    export_policy(opinionated(model), tmp_path / "policy.onnx")
    exported = opened(tmp_path / "policy.onnx")[0](states.astype(logs.observation_space.dtype))
    assert exported.min() >= 2 and exported.max() <= 8
    assert_same(exported, model.predict(states, deterministic=True)[0])


class Drifting(BaseFeaturesExtractor):
    """Counts its calls in Python, which no trace can follow."""

    def __init__(self, space):
        super().__init__(space, 2)
        self.calls = 0

    def forward(self, observations):
        self.calls += 1
        return observations * (-1) ** self.calls


def test_a_file_that_disagrees_with_predict_never_appears(tmp_path):
    env = bandit(spaces.Box(-1, 1, (2,)), spaces.Discrete(4))
    model = opinionated(PCL("MlpPolicy", env, policy_kwargs={"features_extractor_class": Drifting}))
    (tmp_path / "policy.pt2").write_text("the earlier export")
    with pytest.raises(ValueError, match="disagrees with predict"):
        export_policy(model, tmp_path / "policy.pt2")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["the earlier export"]


def test_only_the_acting_weights_are_kept_and_the_model_learns_on(tmp_path):
    model = PCL("MlpPolicy", "CartPole-v1", policy_kwargs={"net_arch": [256, 256]}, learning_starts=0, batch_size=8)
    opinionated(model)
    export_policy(model, tmp_path / "policy.pt2")
    assert (tmp_path / "policy.pt2").stat().st_size < 1.5 * 4 * 256**2
    model.learn(32)


def test_refusals_name_the_cause(tmp_path, monkeypatch):
    model = PCL("MlpPolicy", "Pendulum-v1", **SMALL)
    with pytest.raises(ValueError, match=r"\.onnx.*\.pt2"):
        export_policy(model, tmp_path / "policy.zip")
    with pytest.raises(ValueError, match="discrete actions"):
        export_policy(model, tmp_path / "policy.onnx", masks=True)
    with pytest.raises(ValueError, match="vec_normalize is for"):
        other = VecNormalize(DummyVecEnv([lambda: gym.make("CartPole-v1")]))
        export_policy(model, tmp_path / "policy.onnx", vec_normalize=other)
    with pytest.raises(ValueError, match="not a A2C"):
        export_policy(A2C("MlpPolicy", "CartPole-v1"), tmp_path / "policy.onnx")
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(ImportError, match="pip install onnx onnxscript onnxruntime"):
        export_policy(model, tmp_path / "policy.onnx")
    assert not list(tmp_path.iterdir())
