"""RL Zoo's commands. Importing the zoo patches Gymnasium, so they run in another process: one, as imports are slow."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import optuna
import pytest

from sb3_pcl import PCL, REINFORCE

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[1]

DRIVER = """
import contextlib, io, json, runpy, shlex, sys, traceback
import gymnasium as gym
import numpy as np
import sb3_pcl.zoo
from sb3_pcl import PCL, REINFORCE

for algorithm in (PCL, REINFORCE):
    algorithm("MlpPolicy", "CartPole-v1").learn(120)
results = {"imported": "rl_zoo3" in sys.modules}


class Toy(gym.Env):
    action_space = gym.spaces.Discrete(5)

    def __init__(self, space):
        self.observation_space = space

    def reset(self, seed=None, options=None):
        self.steps = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        reward = self.reward(action)
        self.steps += 1
        return self.observation_space.sample(), reward, self.steps == 10, False, {}

    def reward(self, action):
        return float(action == 0)


class Masked(Toy):
    # The observation is noise, so only a policy that is given the masks can score 10.
    def action_masks(self):
        return np.arange(5) == self.steps % 5

    def reward(self, action):
        return float(self.action_masks()[action])


class Cued(gym.Env):
    # Shows a cue, then a blank, and pays for naming the cue then.
    observation_space, action_space = gym.spaces.Discrete(3), gym.spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.asked = int(self.np_random.integers(2)), False
        return self.cue, {}

    def step(self, action):
        over, self.asked = self.asked, True
        return 2, float(over and action == self.cue), over, False, {}

    def action_masks(self):
        return [True, True]


gym.register("Cued-v0", Cued)
vector = gym.spaces.Box(-1, 1, (2,))
gym.register("Masked-v0", lambda: Masked(vector))
gym.register("Dict-v0", lambda: Toy(gym.spaces.Dict(a=vector, b=gym.spaces.Discrete(3))))
gym.register("Image-v0", lambda: Toy(gym.spaces.Box(0, 255, (36, 36, 3), np.uint8)))
gym.register("Tiny-v0", lambda: Toy(gym.spaces.Box(0, 255, (7, 7, 3), np.uint8)))

for name, command in json.load(sys.stdin).items():
    sys.argv, output, error = ["zoo", *shlex.split(command)], io.StringIO(), None
    try:
        with contextlib.redirect_stdout(output):
            runpy.run_module("sb3_pcl.zoo", run_name="__main__")
    except (Exception, SystemExit):
        error = traceback.format_exc()
    results[name] = output.getvalue(), error
with open("results.json", "w") as file:
    json.dump(results, file)
"""

OWN_FILE = "CartPole-v1: {policy: MlpPolicy, n_timesteps: 32, gamma: 0.5, learning_rate: auto}"
ALGORITHMS = {"pcl": PCL, "reinforce": REINFORCE}
POLICIES = {"Dict-v0": "MultiInputPolicy", "Image-v0": "CnnPolicy", "Tiny-v0": "CnnPolicy"}
PLAYED = ["", "--load-best", "--load-checkpoint 100", "--load-last-checkpoint"]


def commands():
    for algo in ALGORITHMS:
        train, enjoy = f"train --algo {algo} --seed 0 --eval-episodes 1", f"enjoy --algo {algo} --no-render -n 20"
        saving = "--eval-freq 100 --save-freq 100 --save-replay-buffer"
        options = """-params n_envs:2 normalize:True learning_rate:"'lin_0.001'" """
        yield f"{algo} train", f"{train} -f first -n 200 {saving} {options}"
        for which in PLAYED:
            yield f"{algo} enjoy {which}", f"{enjoy} -f first {which}"
        run = f"first/{algo}/CartPole-v1_1"
        yield f"{algo} resume", f"{train} -f resumed -n 64 -i {run}/CartPole-v1.zip -params normalize:True"
        study = f"--storage {algo}.log --study-name study"
        yield f"{algo} tune", f"{train} -f tuned -n 120 {study} -optimize --n-trials 2 --no-optim-plots"
        yield f"{algo} trial", f"{train} -f trial -n 16 {study} --trial-id 1"
        for env in POLICIES:
            yield f"{algo} {env}", f"{train} -f spaces -n 16 --env {env}"
    yield "plain", "train --algo pcl -f plain -n 16"
    yield "no buffer", "train --algo pcl -f plain -n 120 -i plain/pcl/CartPole-v1_1/CartPole-v1.zip"
    yield "own file", """train --algo pcl -f own --conf-file own.yml -params ent_coef:"'lin_0.1'" """
    with_memory = re.search(r"zoo (train .*\n.*MlpLstmPolicy.*)", (ROOT / "docs" / "zoo.md").read_text())[1]
    yield "memory", with_memory.replace("\\\n", "").replace("-n 2000", "-n 120 -f memory")
    yield "memory enjoy", "enjoy --algo pcl --env Pendulum-v1 -f memory --no-render -n 200"
    yield "a2c", "train --algo a2c --env Masked-v0 -f masked -n 20 --eval-freq 10 --eval-episodes 1"
    cued = """--env Cued-v0 -n 800 --eval-freq 800 --eval-episodes 30 -params policy:"'MlpLstmPolicy'" batch_size:64"""
    yield "cued", f"train --algo pcl -f cued --seed 0 {cued}"
    masked = "--algo pcl --env Masked-v0 -f masked -n 20"
    yield "masked train", f"train {masked} --eval-freq 10"
    yield "masked tune", f"train {masked} -optimize --n-trials 1 --no-optim-plots"
    yield "masked enjoy", f"enjoy {masked} --exp-id 1 --no-render"  # last: it ties PCL to this environment


def python(*arguments, **options):
    env = os.environ | {"PYTHONPATH": str(ROOT), "OMP_NUM_THREADS": "1"}
    return subprocess.run([sys.executable, *arguments], env=env, capture_output=True, text=True, timeout=300, **options)


class Runs:
    def __init__(self, folder):
        self.folder, self.results = folder, json.loads((folder / "results.json").read_text())

    def output(self, name):
        output, error = self.results[name]
        assert error is None, error
        return output

    def model(self, name, algo="pcl"):
        run = self.folder / self.output(name).split("Saving to ")[-1].splitlines()[0]
        return ALGORITHMS[algo].load(run / f"{run.name.rpartition('_')[0]}.zip")


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("zoo")
    (folder / "own.yml").write_text(OWN_FILE)
    done = python("-c", DRIVER, input=json.dumps(dict(commands())), cwd=folder)
    assert done.returncode == 0, done.stderr
    return Runs(folder)


def test_the_library_does_not_import_the_zoo(runs):
    assert runs.results["imported"] is False


def test_the_entries_are_the_defaults(runs):
    model, fresh = runs.model("plain"), PCL("MlpPolicy", "CartPole-v1")
    for name in ("learning_rate", "ent_coef", "gamma", "batch_size", "buffer_size", "policy_class"):
        assert getattr(model, name) == getattr(fresh, name)


def test_overrides_reach_the_model_and_it_plays(runs):
    for algo in ALGORITHMS:
        model = runs.model(f"{algo} train", algo)
        assert (model.n_envs, model.used_vec_normalize, model.lr_schedule(0.5)) == (2, True, 0.0005)
        for which in PLAYED:
            assert "Loading running average" in runs.output(f"{algo} enjoy {which}")


def test_resuming_learns_on(runs):
    for algo in ALGORITHMS:
        assert runs.model(f"{algo} resume", algo)._n_updates > runs.model(f"{algo} train", algo)._n_updates
    assert "Loading replay buffer" in runs.output("pcl resume")
    assert "Loading replay buffer" not in runs.output("no buffer")
    assert runs.model("no buffer")._n_updates > 0


def test_a_reloaded_trial_has_its_values(runs):
    for algo in ALGORITHMS:
        runs.output(f"{algo} tune")
        storage = optuna.storages.JournalStorage(
            optuna.storages.journal.JournalFileBackend(str(runs.folder / f"{algo}.log"))
        )
        trials = optuna.load_study(study_name="study", storage=storage).trials
        assert [trial.state.name for trial in trials] == ["COMPLETE"] * 2
        model, params = runs.model(f"{algo} trial", algo), trials[1].params
        size = "batch_size" if algo == "pcl" else "n_steps"
        assert (model.gamma, getattr(model, size)) == (1 - params["one_minus_gamma"], 2 ** params[f"{size}_pow"])


def test_the_policy_suits_the_observations(runs):
    for algo, algorithm in ALGORITHMS.items():
        for env, policy in POLICIES.items():
            assert runs.model(f"{algo} {env}", algo).policy_class is algorithm.policy_aliases[policy]


def test_the_documented_policy_with_memory_learns_and_plays(runs):
    assert runs.model("memory").policy_class is PCL.policy_aliases["MlpLstmPolicy"]
    assert "Episode Length 200" in runs.output("memory enjoy")


def test_the_users_file_wins(runs):
    model = runs.model("own file")
    assert (model.num_timesteps, model.gamma, model.learning_rate, model.ent_coef) == (32, 0.5, "auto", "lin_0.1")


def test_evaluation_and_playback_are_masked(runs):
    runs.output("masked train")
    assert (np.load(runs.folder / "masked/pcl/Masked-v0_1/evaluations.npz")["results"] == 10).all()
    assert "Value:  10.0" in runs.output("masked tune")
    assert "Mean reward: 10.00" in runs.output("masked enjoy")


def test_a_masked_evaluation_keeps_the_memory(runs):
    assert "episode_reward=1.00" in runs.output("cued")


def test_the_zoos_own_algorithms_still_run(runs):
    assert "Eval num_timesteps" in runs.output("a2c")


def test_a_missing_zoo_is_named_with_its_cure():
    code = "import sys; sys.modules['rl_zoo3'] = None; from sb3_pcl.zoo.__main__ import main; main()"
    done = python("-c", code, "train")
    assert done.returncode == 1
    assert "pip install rl_zoo3" in done.stderr
    assert "Traceback" not in done.stderr


def test_an_unknown_command_lists_the_known_ones():
    done = python("-m", "sb3_pcl.zoo", "fly")
    assert done.returncode == 2
    assert "enjoy" in done.stderr
