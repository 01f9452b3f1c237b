"""The command line, called in this process except where the process itself is the subject."""

import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
from PIL import Image
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from sb3_pcl import PCL, REINFORCE, Episodes
from sb3_pcl.cli import commands, main
from sb3_pcl.cli.parser import parse

PAGE = (Path(__file__).parents[1] / "docs" / "cli.md").read_text()
COLUMNS = "--observation 'x*' mode --action valve --reward pay --episode run --step t --time-limit 9"
QUICK = "--set batch_size=8 --set min_support=0 --updates 2"
LOGS = "run,t,x_low,x_high,mode,valve,pay\n" + "".join(
    f"{run},{t},{run},{t / 2},{'eco' if run % 2 else 'boost'},{'open' if t else 'shut'},{run + t}\n"
    for run in range(5)
    for t in range(2)
)


@pytest.fixture(autouse=True)
def _in_a_folder_with_logs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("logs.csv").write_text(LOGS)


@pytest.fixture
def run(capsys):
    """Runs a command that must succeed, and gives its output: parsed, if it is JSON."""

    def run(line):
        status = main(shlex.split(line))
        out, err = capsys.readouterr()
        assert status == 0, err
        return json.loads(out) if "--json" in line else out

    return run


@pytest.fixture
def fail(capsys):
    """Runs a command that must fail in one line and change no file, and gives that line."""

    def fail(line):
        def files():
            return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}

        before = files()
        try:
            status = main(shlex.split(line))
        except SystemExit as stop:
            status = stop.code
        out, err = capsys.readouterr()
        assert status in (1, 2) and not out and files() == before
        assert re.fullmatch(r"sb3-pcl: error: .+\n", err) and "--traceback" not in err, err
        return err

    return fail


@pytest.fixture
def judged(monkeypatch):
    """The episodes of each verdict, which is not worked out."""
    seen = []

    class Report(str):
        def to_json(self):
            return {}

    monkeypatch.setattr(commands, "evaluate_offline", lambda _, logs, **options: seen.append(logs) or Report())
    return seen


@pytest.mark.slow
def test_the_documented_commands_run(run):
    exec(re.search(r"```python\n(.*?)```", PAGE, re.DOTALL)[1], {})
    lines = re.findall(r"^sb3-pcl (.*)", PAGE, re.MULTILINE)
    shortened = [re.sub(r"--timesteps \d+", "--timesteps 32", line) for line in lines]
    outputs = [run(line + " --updates 100" * line.startswith("train logs")) for line in shortened]
    summary, training, verdict, _, _, _, played = outputs

    assert summary.startswith("60 episodes, 300 steps")
    assert "48 episodes, and held out 12" in training and "Verdict: " in training.split("Saved the model")[1]
    assert "Verdict: " in verdict and "Verdict: worse" not in verdict
    assert Image.open("verdict.png").format == "PNG"
    actions = onnxruntime.InferenceSession("policy.onnx").run(None, {"observation": np.float32([[18, 0], [22, 0]])})
    assert actions[0].tolist() == [0, 1]  # close, open
    assert PCL.load("longer.zip").batch_size == 128
    with Image.open("cartpole.gif") as gif:
        milliseconds = sum(gif.seek(frame) or gif.info["duration"] for frame in range(gif.n_frames))
    assert milliseconds == 20 * (played["env"]["returns"][0] + 1)  # CartPole pays 1 a step, at 50 frames a second


def test_the_examples_in_help_are_valid(capsys):
    for command in ("", "inspect", "train", "evaluate", "export"):
        with pytest.raises(SystemExit, match="0"):
            main([*command.split(), "--help"])
        examples = re.findall(r"^  sb3-pcl (.*)", capsys.readouterr().out, re.MULTILINE)
        assert examples and all(parse(shlex.split(example)) for example in examples)


def test_inspect_counts_and_saves(run):
    found = run(f"inspect logs.csv {COLUMNS} --out saved --json")
    assert (found["episodes"], found["steps"], found["returns"]["mean"]) == (5, 10, 5.0)
    assert found["action_counts"] == {"valve": {"open": 5, "shut": 5}}
    assert found["observation_columns"] == ["x_low", "x_high", "mode"]
    assert run("inspect saved.zip --json")["returns"] == found["returns"]


@pytest.mark.parametrize(
    ("options", "actions", "terminated"),
    [
        ("--action t --action-range -2 2 --all-terminated", "Box(-2.0, 2.0, (1,), float32)", 10),
        ("--action t --action-count 4 --episode run --never-terminated", "Discrete(4)", 0),
        ("--action valve t --category valve a open shut --category t 1 0 --all-terminated", "MultiDiscrete([3 2])", 10),
    ],
)
def test_options_that_differ_from_the_python_arguments(run, options, actions, terminated):
    found = run(f"inspect logs.csv --observation x_low --reward pay {options} --json")
    assert (found["action_space"], found["terminated"]) == (actions, terminated)


def test_names_and_paths_stay_text(run):
    Path("it's [1] 100%.csv").write_text('"a,b",1e3,"\'); --[red]",-cost\n1,2,{x},3\n4,5,%s,6\n')
    found = run(
        """inspect "it's [1] 100%.csv" --observation a,b 1e3 --action "'); --[red]" --reward=-cost """
        "--all-terminated --json"
    )
    assert found["observation_columns"] == ["a,b", "1e3"]
    assert found["action_counts"] == {"'); --[red]": {"%s": 1, "{x}": 1}}


def test_the_verdict_is_on_episodes_that_training_never_saw(run, judged, monkeypatch):
    trained = []
    add_episodes = PCL.add_episodes
    monkeypatch.setattr(PCL, "add_episodes", lambda model, logs: trained.append(logs) or add_episodes(model, logs))
    found = run(f"train logs.csv {COLUMNS} {QUICK} --held-out 0.4 --out model --json --progress")
    assert (found["training_episodes"], found["held_out_episodes"], found["out"]) == (3, 2, "model.zip")
    assert sorted([*trained[0].returns, *judged[0].returns]) == [1, 3, 5, 7, 9]
    assert "report" not in run(f"train logs.csv --from model {QUICK} --held-out 0 --out all.zip --json")
    assert len(trained[1]) == 5


def test_new_logs_are_encoded_as_the_models_were(run, fail, judged):
    run(f"train logs.csv {COLUMNS} {QUICK} --held-out 0 --out model.zip")
    Path("new.csv").write_text("run,t,x_low,x_high,mode,valve,pay\n0,0,1,2,eco,shut,1\n")
    run("evaluate model.zip new.csv")
    assert (judged[0].observations[0].tolist(), judged[0].actions.tolist()) == ([1, 2, 0, 1], [1])

    Path("new.csv").write_text("run,t,x_high,x_low,mode,valve,pay\n0,0,2,1,eco,shut,1\n")
    assert "the model's order" in fail("evaluate model.zip new.csv")
    run("evaluate model.zip new.csv --observation x_low x_high mode")
    assert judged[1].observations[0].tolist() == [1, 2, 0, 1]


def test_the_model_survives_a_failed_verdict(monkeypatch, capsys):
    monkeypatch.setattr(commands, "evaluate_offline", lambda *_, **__: 1 / 0)
    assert main(shlex.split(f"train logs.csv {COLUMNS} {QUICK} --out model.zip")) == 1
    assert capsys.readouterr().err.startswith("Saved the model to model.zip.\nsb3-pcl: error: ZeroDivisionError")
    assert PCL.load("model.zip").labels.action_columns == ("valve",)


def test_returns_are_those_of_a_plain_loop(run):
    run("train CartPole-v1 --algorithm reinforce --timesteps 1 --episodes 1 --out model.zip")
    model, env, returns = REINFORCE.load("model.zip"), gym.make("CartPole-v1"), []
    for seed in (7, None):
        (observation, _), over = env.reset(seed=seed), False
        returns.append(0)
        while not over:
            observation, reward, *ends, _ = env.step(model.predict(observation, deterministic=True)[0])
            returns[-1], over = returns[-1] + reward, any(ends)
    assert run("evaluate model.zip CartPole-v1 --episodes 2 --seed 7 --json")["env"]["returns"] == returns


class Board(gym.Env):
    """Shows noise on a small board, and allows one action at a time."""

    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012
    observation_space, action_space = gym.spaces.Box(0, 1, (5, 5, 2), bool), gym.spaces.Discrete(4)

    def __init__(self, render_mode=None):
        self.render_mode = render_mode

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.observation_space.sample(), {}

    def action_masks(self):
        return np.arange(4) == self.steps % 4

    def step(self, action):
        assert self.action_masks()[action]
        self.steps += 1
        return self.observation_space.sample(), 1.0, self.steps == 4, False, {}

    def render(self):
        return np.full((4, 4, 3), 50 * self.steps, np.uint8)


gym.register("Board-v0", Board)


def test_a_masked_board_with_memory_is_played_filmed_and_exported(run, capsys):
    found = run("train Board-v0 --memory --timesteps 16 --episodes 2 --gif board.gif --out model.zip --json")
    assert (found["env"]["returns"], Image.open("board.gif").n_frames) == ([4, 4], 5)
    assert PCL.load("model.zip").policy_class is PCL.policy_aliases["CnnLstmPolicy"]
    assert run("evaluate model.zip Board-v0 --stochastic --episodes 2 --json")["env"]["returns"] == [4, 4]
    assert main(["export", "model.zip", "--out", "policy.pt2"]) == 0
    out, err = capsys.readouterr()
    assert "Output next_state.cell" in out and "masks=True is --masks; masks=False is --no-masks" in err


def test_memory_from_logs(run):
    assert "Verdict: " in run(f"train logs.csv {COLUMNS} {QUICK} --memory --out model.zip")
    assert PCL.load("model.zip").policy_class is PCL.policy_aliases["MlpLstmPolicy"]


def test_logs_then_an_environment(run):
    Episodes.collect(None, "CartPole-v1", 3).save("random.zip")
    found = run(f"train random.zip --env CartPole-v1 {QUICK} --timesteps 16 --episodes 1 --out model.zip --json")
    assert (found["training_episodes"], found["timesteps"], len(found["env"]["returns"])) == (3, 16, 1)


def test_a_model_is_not_used_without_its_vec_normalize(run, fail):
    env = VecNormalize(make_vec_env("CartPole-v1", 2))
    PCL("MlpPolicy", env).learn(16).save("model.zip")
    env.save("statistics.pkl")
    assert "--vec-normalize" in fail("export model.zip --out policy.pt2")
    assert "VecNormalize" in fail("evaluate model.zip --env CartPole-v1")
    assert "not a saved VecNormalize" in fail("export model.zip --out policy.pt2 --vec-normalize logs.csv")
    assert run("export model.zip --out policy.pt2 --vec-normalize statistics.pkl --json")["vec_normalize"]


@pytest.mark.parametrize(
    "line",
    [
        f"train logs.csv {COLUMNS} --out logs.csv",
        f"train 'lo*.csv' {COLUMNS} --out link.zip",
        "train saved.zip --out ./saved",
        "train --from saved --env CartPole-v1 --out saved.zip",
        "inspect saved.zip --out saved.zip",
        "export saved.zip --out saved.zip",
    ],
)
def test_no_input_is_overwritten(fail, line):
    Path("saved.zip").write_text("never read")
    Path("link.zip").symlink_to("logs.csv")
    assert "would overwrite an input" in fail(line)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("", "COMMAND"),
        ("train --out m.zip", "give logs, or an environment"),
        (f"inspect gone.csv {COLUMNS}", "No file matches gone.csv"),
        ("inspect gone.zip", "gone.zip: No such file"),
        ("inspect logs.csv --action valve", "--observation, --reward"),
        (f"inspect logs.csv {COLUMNS} --reward pai", "Did you mean 'pay'"),
        ("inspect logs.csv --observation t --action valve --reward pay", "terminated=True is --all-terminated"),
        (f"inspect logs.csv {COLUMNS} --action-range 2 -2", "the lower one first"),
        (f"train logs.csv {COLUMNS} --out .", "is a folder"),
        (f"train logs.csv {COLUMNS} --out other.csv", "must end in .zip"),
        (f"train logs.csv {COLUMNS} --out logs.csv/m.zip", "cannot be written"),
        (f"train logs.csv {COLUMNS} --out m.zip --held-out 20", "a share such as 0.2"),
        (f"train logs.csv {COLUMNS} --out m.zip --timesteps 5", "use --updates"),
        (f"train logs.csv {COLUMNS} --out m.zip --algorithm reinforce", "REINFORCE cannot learn from logs"),
        (f"train logs.csv {COLUMNS} --out m.zip --set colour=red", "no argument colour"),
        (f"train logs.csv {COLUMNS} --out m.zip --gamma 2", "gamma"),
        (f"train logs.csv {COLUMNS} --out m.zip --preset best", "trust-pcl"),
        ("train CartPole-v1 --out m.zip --memory --algorithm reinforce", "--memory needs --algorithm pcl"),
        ("train CartPole-v1 --out m.zip --memory --from old.zip", "so does --from"),
        ("train --env CartPol-v1 --out m.zip", "CartPol"),
        ("evaluate gone.zip --env CartPole-v1", "no file gone.zip"),
        ("evaluate logs.csv --env CartPole-v1", "not a saved model"),
        ("evaluate m.zip logs.csv --gif m.gif", "--gif needs --env"),
    ],
)
def test_mistakes_get_one_line(fail, line, cause):
    assert cause in fail(line)


def test_a_missing_extra_is_named_before_training(fail, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert "pip install matplotlib" in fail(f"train logs.csv {COLUMNS} --out m.zip --plot verdict.png")


def test_the_process_exits_with_the_status():
    done = subprocess.run([sys.executable, "-m", "sb3_pcl", "inspect", "logs.csv"], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1)


def test_new_logs_may_bring_a_new_action_or_whole_amounts(run, fail, judged):
    columns = "--observation x --action a --reward r --episode run --time-limit 9"
    for first, then, option in [(("on", "off"), ("on", "auto"), "--category a off on auto"), ((1.5, 8.5), (2, 7), "")]:
        for name, actions in [("first.csv", first), ("then.csv", then)]:
            Path(name).write_text(f"run,x,a,r\n0,1,{actions[0]},1\n1,2,{actions[1]},0\n")
        run(f"train first.csv {columns} {QUICK} --held-out 0 --out model.zip")
        run(f"evaluate model.zip then.csv {option}")
    assert [logs.actions.ravel().tolist() for logs in judged] == [[1, 2], [2, 7]]
    Path("wide.csv").write_text("run,x,a,r\n0,1,0.5,1\n1,2,9.5,0\n")
    assert "wider action_space" in fail(f"train wide.csv --from model.zip {QUICK} --held-out 0 --out wider.zip")
