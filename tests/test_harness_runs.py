"""The command line end to end: real worker processes, on toy environments that this module registers."""

import multiprocessing
import os
import random
import signal
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
import torch as th

from benchmarks.harness.cli import main
from benchmarks.harness.isolation import run_isolated
from benchmarks.harness.setups import make_setup
from benchmarks.harness.store import Store
from benchmarks.harness.tasks import load_task

pytestmark = pytest.mark.slow


class Toy(gym.Env):
    """Pays 2 a step whatever the action, so that every episode of 3 steps returns 6."""

    observation_space = gym.spaces.Box(-1, 1, (1,))
    action_space = gym.spaces.Discrete(2)

    def __init__(self, on_seed_101=None):
        self.on_seed_101 = on_seed_101

    def reset(self, *, seed=None, options=None):
        if seed == 101 and self.on_seed_101:
            self.on_seed_101()
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return np.zeros(1, np.float32), 2.0, False, False, {}


class NoisyToy(Toy):
    def step(self, action):
        noise = random.random() + np.random.random() + th.rand(1).item()
        return np.float32([noise / 3]), noise, False, False, {}


class MaskedToy(Toy):
    """Pays only for the legal action, which changes at every step and cannot be observed."""

    legal = 0

    def action_masks(self):
        return np.arange(2) == self.legal

    def step(self, action):
        reward, self.legal = 2.0 * (action == self.legal), 1 - self.legal
        return np.zeros(1, np.float32), reward, False, False, {}


def _raise():
    raise RuntimeError("the <b>motor</b>\nburned out")


def _die():
    os.kill(os.getpid(), signal.SIGKILL)


def _hang_if_asked():
    if "TOY_HANGS" in os.environ:
        time.sleep(60)


for name, hook in {"Toy": None, "Raises": _raise, "Dies": _die, "Hangs": _hang_if_asked}.items():
    gym.register(f"Harness{name}-v0", Toy, max_episode_steps=3, reward_threshold=6, kwargs={"on_seed_101": hook})
gym.register("HarnessNoisy-v0", NoisyToy, max_episode_steps=3)
gym.register("HarnessMasked-v0", MaskedToy, max_episode_steps=3)


def toy(name):
    return f"{__name__}:Harness{name}-v0"


def command(results, *extra, algos=("a2c",), envs=("Toy",), seeds=1):
    sizes = f"--seeds {seeds} --budget 45 --eval-every 10".split()
    return ["run", "--results", str(results), "--algos", *algos, "--envs", *map(toy, envs), *sizes, *extra]


def stored(results):
    return [run for runs in Store(results).load_all() for run in runs]


def setup_for(algorithm, env_id, arguments="", **task):
    return make_setup(algorithm, arguments, *load_task(env_id, **task), stop_when_solved=False)


def in_child(function, *arguments):
    """Importing rl_zoo3 patches gymnasium, which must not reach the other tests."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
        return pool.submit(function, *arguments).result()


def test_a_users_environment_is_evaluated_on_schedule_and_an_unsupported_pair_is_reported(tmp_path):
    assert main(command(tmp_path, algos=("a2c", "sac"))) == 0
    a2c, sac = stored(tmp_path)
    assert [(point.steps, point.mean_return) for point in a2c.curve] == [(10, 6), (20, 6), (30, 6), (40, 6), (45, 6)]
    assert a2c.solved.steps == 10
    assert a2c.peak_memory_mb > 50  # torch alone needs more
    assert sac.status == "unsupported"
    report = (tmp_path / "report.md").read_text()
    assert "SAC does not take Discrete actions" in report
    assert "| A2C | defaults | 100 |" in report


def test_pcl_gets_its_arguments_and_is_raced_against_a_peer(tmp_path):
    assert main(command(tmp_path, algos=("pcl", "pcl:no_such_argument=1", "a2c"))) == 1
    _, pcl, misspelled = stored(tmp_path)
    assert pcl.curve[-1].steps == 45
    assert "no_such_argument" in misspelled.reason
    assert "| PCL: 10 steps" in (tmp_path / "report.md").read_text()


def test_masks_reach_the_evaluation_of_the_algorithms_that_take_them(tmp_path):
    assert main(command(tmp_path, algos=("a2c", "pcl", "ppo-mask"), envs=("Masked",))) == 0
    blind, *masked = ({point.mean_return for point in run.curve} for run in stored(tmp_path))
    assert masked == [{6}, {6}]
    assert max(blind) <= 4  # one action throughout is legal at two steps of three, at best


def test_pairs_that_lack_masks_or_an_expert_are_not_run(tmp_path):
    assert main(command(tmp_path, algos=("pcl-demos", "ppo-mask"))) == 0
    assert [run.reason.split()[-1] for run in stored(tmp_path)] == ["expert_action()", "action_masks()"]


@pytest.mark.parametrize(
    ("algorithm", "env_id"),
    [("ppo-mask", "MaskedTaxi-v0"), ("ppo-lstm", "Recall-v0"), ("dqn", "MinAtarBreakout-v0")],
)
def test_our_entries_for_peers_run(algorithm, env_id):
    run = run_isolated(setup_for(algorithm, env_id, budget=32, eval_episodes=1), 0)
    assert (run.status, run.setup.origin) == ("finished", "benchmarks/peers.yml"), run.reason


def _model_summary(setup):
    from benchmarks.harness.models import make_recipe

    setup.task.make_env()
    model = make_recipe(setup, seed=1).make_model()
    return len(_weights(model)), len(getattr(model, "logged_episodes", []))


def test_dqn_gets_the_minatar_papers_network():
    convolution, hidden, output = 16 * (4 * 3 * 3 + 1), 128 * (16 * 8 * 8 + 1), 3 * (128 + 1)
    weights, _ = in_child(_model_summary, setup_for("dqn", "MinAtarBreakout-v0"))
    assert weights == 2 * (convolution + hidden + output)  # with the target network


def test_only_pcl_demos_gets_ten_expert_episodes():
    setups = (setup_for(name, "Copy-v0", 'policy="MlpPolicy"') for name in ("pcl", "pcl-demos"))
    assert [in_child(_model_summary, setup)[1] for setup in setups] == [0, 10]


def test_a_run_can_stop_once_solved(tmp_path):
    main(command(tmp_path, "--stop-when-solved"))
    assert [point.steps for point in stored(tmp_path)[0].curve] == [10, 20, 30]


def test_crashes_are_recorded_spare_the_other_runs_and_are_retried(tmp_path, capsys):
    arguments = command(tmp_path, "--workers", "2", envs=("Dies", "Raises"), seeds=3)
    assert main(arguments) == 1
    runs = stored(tmp_path)
    assert [run.status for run in runs] == ["finished", "crashed", "finished"] * 2
    assert "exit code -9" in runs[1].reason
    assert runs[4].reason == "RuntimeError: the <b>motor</b> burned out"
    assert (tmp_path / "report.md").read_text().count("| A2C | 2/3 |") == 2
    main(arguments)
    assert "2 runs to do, 4 already stored" in capsys.readouterr().out


def test_a_killed_benchmark_resumes_without_redoing_runs(tmp_path, capsys):
    arguments = command(tmp_path, envs=("Hangs",), seeds=3)
    environment = os.environ | {"TOY_HANGS": "1", "PYTHONPATH": os.pathsep.join(sys.path)}
    process = subprocess.Popen(
        [sys.executable, "-m", "benchmarks", *arguments], stdout=subprocess.PIPE, env=environment
    )
    assert any(b"seed 100" in line for line in process.stdout)
    process.kill()
    process.communicate(timeout=50)  # the pipe closes only when the orphaned worker has gone too
    (first,) = stored(tmp_path)

    assert main(arguments) == 0
    assert "2 runs to do, 1 already stored" in capsys.readouterr().out
    assert [run.seed for run in stored(tmp_path)] == [100, 101, 102]
    assert stored(tmp_path)[0] == first


def test_runs_with_other_settings_are_never_mixed_in(tmp_path, capsys):
    main(command(tmp_path, seeds=2))
    before = stored(tmp_path)
    assert main(command(tmp_path, "--budget", "20")) == 2
    assert "differ from these in" in capsys.readouterr().err
    assert stored(tmp_path) == before
    assert main(command(tmp_path, "--budget", "20", "--replace")) == 0
    assert [(run.seed, run.curve[-1].steps) for run in stored(tmp_path)] == [(100, 20)]


def test_a_worker_with_other_versions_refuses_the_run():
    setup = setup_for("a2c", toy("Toy"))
    run = run_isolated(replace(setup, versions=setup.versions | {"torch": "0.1"}), 0)
    assert run.status == "crashed"
    assert "torch" in run.reason


def _train_with_recorder(setup):
    from benchmarks.harness.evaluation import CurveRecorder
    from benchmarks.harness.models import make_recipe

    recipe = make_recipe(setup, seed=1)
    recorder = CurveRecorder(setup.task, recipe.make_eval_env(2), seed=1, stop_when_solved=False)
    return recipe.make_model().learn(setup.task.budget, callback=recorder), recorder


def _weights(model):
    return th.nn.utils.parameters_to_vector(model.policy.parameters()).tolist()


def _trained_weights(setup):
    return _weights(_train_with_recorder(setup)[0])


def test_evaluation_does_not_change_the_training():
    often, once = (setup_for("a2c", toy("Noisy"), budget=60, eval_every=every) for every in (7, 60))
    assert in_child(_trained_weights, often) == in_child(_trained_weights, once)


def _weights_from_the_zoo_itself(log_folder, steps):
    from argparse import Namespace

    from rl_zoo3.exp_manager import ExperimentManager

    zoo = ExperimentManager(Namespace(), "ppo", "CartPole-v1", log_folder, eval_freq=0, seed=1, verbose=0, device="cpu")
    model, _ = zoo.setup_experiment()
    return _weights(model.learn(zoo.n_timesteps, callback=lambda *_: model.num_timesteps < steps))


def test_a_short_run_is_the_start_of_the_zoos_own_run(tmp_path):
    # The zoo's PPO anneals its rate and clip range over 100,000 steps.
    setup = setup_for("ppo", "CartPole-v1", budget=600, eval_episodes=2)
    assert setup.tuned
    assert in_child(_trained_weights, setup) == in_child(_weights_from_the_zoo_itself, str(tmp_path), 600)


def _observation_means(setup):
    model, recorder = _train_with_recorder(setup)
    return model.env.obs_rms.mean.item(), recorder.eval_env.obs_rms.mean.item()


def test_evaluation_normalizes_observations_as_training_does_and_reports_raw_returns():
    training, evaluation = in_child(_observation_means, setup_for("a2c", toy("Noisy"), "normalize=True", budget=200))
    assert training == evaluation == pytest.approx(0.5 * 2 / 3, abs=0.05)  # every third observation is a reset's 0
    assert run_isolated(setup_for("a2c", toy("Toy"), "normalize=True", budget=20), 0).curve[-1].mean_return == 6


def _seconds_on_a_clock_that_counts_env_steps(setup):
    ticks = [0]
    step = Toy.step

    def counted_step(env, action):
        ticks[0] += 1
        return step(env, action)

    Toy.step, time.process_time = counted_step, lambda: ticks[0]
    return [point.cpu_seconds for point in _train_with_recorder(setup)[1].curve]


def test_evaluation_is_not_timed():
    setup = setup_for("a2c", toy("Toy"), budget=30, eval_every=10)
    assert in_child(_seconds_on_a_clock_that_counts_env_steps, setup) == [10, 20, 30]


@pytest.mark.parametrize(
    ("extra", "cause"),
    [
        (["--algos", "alphago"], "Unknown algorithm 'alphago'"),
        (["--algos", "ppo:gamma=print(1)"], "Python literals"),
        (["--algos", "ppo:a=1)(b=2"], "name=value pairs"),
        (["--envs", "Nowhere-v0"], "Nowhere"),
        (["--envs", "no_such_module:Env-v0"], "No module named 'no_such_module'"),
        (["--threshold", "nan"], "finite"),
    ],
)
def test_bad_input_gets_one_line_and_writes_nothing(tmp_path, capsys, extra, cause):
    assert main(command(tmp_path, *extra)) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line
    assert not list(tmp_path.iterdir())
