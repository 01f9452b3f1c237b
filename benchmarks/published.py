"""The published forms, beside the defaults: ``python -m benchmarks.published``.

Each result is stored as it finishes, and only missing ones are run. The figure and the tables come from the store.
"""

import argparse
import json
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import torch as th
from matplotlib.figure import Figure
from stable_baselines3.common.callbacks import StopTrainingOnMaxEpisodes
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor

from benchmarks.gamble import GAMBLE, START, Gamble
from sb3_pcl import PCL, REINFORCE, presets

EPISODES, OFFLINE_UPDATES, POINT = 600, 300, 20
UNLIMITED = 10**9
FORMS = {"PAPER": presets.PAPER, "Unified": presets.PAPER | {"policy_kwargs": {}}, "TRUST_PCL": presets.TRUST_PCL}
GAMBLES = {"10 with chance 0.05 (mean 0.5)": (10, 0.05), "10 with chance 0.2 (mean 2)": (10, 0.2)}


def short_cartpole() -> gym.Env:
    return gym.make("CartPole-v1", max_episode_steps=200)


def score(model: Any, make_env: Callable[[], gym.Env], deterministic: bool) -> float:
    return round(float(np.mean(evaluate_policy(model, make_vec_env(make_env, 10), 10, deterministic)[0])), 1)


def three_modes(seed: int) -> dict[str, list[float]]:
    """Mean training return of every 20 episodes; offline, that of 10 sampled episodes after every 20 updates."""
    curves, models = {}, {}
    for name, algorithm, arguments in [
        ("online", PCL, presets.ONLINE),
        ("online-offline", PCL, presets.ONLINE_OFFLINE),
        ("REINFORCE", REINFORCE, {}),
        ("PCL defaults", PCL, {}),
    ]:
        env: Monitor = Monitor(short_cartpole())
        models[name] = algorithm("MlpPolicy", env, seed=seed, **arguments)
        models[name].learn(UNLIMITED, StopTrainingOnMaxEpisodes(EPISODES))
        curves[name] = np.reshape(env.get_episode_rewards(), (-1, POINT)).mean(1).round(1).tolist()

    offline = PCL("MlpPolicy", short_cartpole(), seed=seed + 1000, **presets.ONLINE_OFFLINE)
    with tempfile.TemporaryDirectory() as folder:
        models["online-offline"].save_replay_buffer(Path(folder, "buffer"))
        offline.load_replay_buffer(Path(folder, "buffer"))
    rounds = range(OFFLINE_UPDATES // POINT)
    curves["offline"] = [score(offline.learn_offline(POINT), short_cartpole, deterministic=False) for _ in rounds]
    return curves


def forms(seed: int) -> dict[str, float]:
    """The first multiple of 2,000 steps at which each form scores 195 on 200-step CartPole; 40,000 at the most."""
    return {
        name: steps_to(195, PCL("MlpPolicy", short_cartpole(), seed=seed, **form), short_cartpole, 40_000)
        for name, form in FORMS.items()
    }


def steps_to(goal: float, model: Any, make_env: Callable[[], gym.Env], budget: int) -> float:
    while model.learn(2000, reset_num_timesteps=False).num_timesteps <= budget:
        if score(model, make_env, deterministic=True) >= goal:
            return model.num_timesteps
    return np.inf


def gambles(seed: int) -> dict[str, float]:
    """1 where the deterministic policy gambles after 4,000 steps."""
    return {
        f"{name}: {offer}": float(
            PCL("MlpPolicy", Gamble(*odds), seed=seed, **form).learn(4000).predict(START, deterministic=True)[0]
            == GAMBLE
        )
        for name, form in {"PAPER": presets.PAPER, "defaults": {}}.items()
        for offer, odds in GAMBLES.items()
    }


def reinforce(seed: int) -> dict[str, float]:
    """The classic example's episodes until its running return passes 475, and the defaults' steps to score 475."""
    env: Monitor = Monitor(gym.make("CartPole-v1"))
    running = [10.0]

    def unsolved(local_variables: dict[str, Any], _: dict[str, Any]) -> bool:
        if local_variables["dones"][0]:
            running.append(0.95 * running[-1] + 0.05 * env.get_episode_rewards()[-1])
        return running[-1] <= 475 and len(running) <= 2000

    REINFORCE("MlpPolicy", env, seed=seed, **presets.CLASSIC_REINFORCE).learn(UNLIMITED, unsolved)
    defaults = REINFORCE("MlpPolicy", "CartPole-v1", seed=seed)
    return {
        "classic, episodes": len(running) - 1 if running[-1] > 475 else np.inf,
        "defaults, steps": steps_to(475, defaults, lambda: gym.make("CartPole-v1"), 60_000),
    }


EXPERIMENTS: dict[str, Callable[[int], dict[str, Any]]] = {
    run.__name__: run for run in (three_modes, forms, gambles, reinforce)
}


def draw(runs: list[dict[str, list[float]]], path: Path) -> None:
    figure = Figure(figsize=(8, 4.5), layout="constrained")
    axes = figure.subplots()
    for name in runs[0]:
        low, median, high = np.percentile([run[name] for run in runs], [25, 50, 75], axis=0)
        episodes = POINT * np.arange(1, len(median) + 1)
        (line,) = axes.plot(episodes, median, label=name)
        axes.fill_between(episodes, low, high, color=line.get_color(), alpha=0.15)
    title = f"200-step CartPole: median and quartiles of {len(runs)} seeds"
    axes.set(title=title, xlabel="Episodes (offline: updates on 20 stored episodes)", ylabel="Return, sampling actions")
    axes.legend(loc="lower right")
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=EXPERIMENTS, default=list(EXPERIMENTS))
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--results", type=Path, default=Path("benchmarks/published-results"))
    parser.add_argument("--figure", type=Path, default=Path("docs/three-modes.png"))
    options = parser.parse_args()
    th.set_num_threads(1)
    for name in options.only:
        runs = []
        for seed in range(100, 100 + options.seeds):
            path = options.results / f"{name}-{seed}.json"
            if not path.exists():
                result = json.dumps(EXPERIMENTS[name](seed))
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_text(result + "\n")
            runs.append(json.loads(path.read_text()))
        if name == "three_modes":
            draw(runs, options.figure)
        for key in runs[0]:
            values = [run[key][-1] if name == "three_modes" else run[key] for run in runs]
            print(f"{name}, {key}: median {np.median(values):g} of {sorted(values)}", flush=True)


if __name__ == "__main__":
    main()
