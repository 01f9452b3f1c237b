"""Train on CartPole, evaluate, save, reload, and draw the learning curve. The files go to out/demo."""

from pathlib import Path

import gymnasium as gym
import numpy as np
from matplotlib.figure import Figure
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor

from sb3_pcl import PCL

ENV, FOLDER = "CartPole-v1", Path("out/demo")


def score(model: PCL) -> str:
    mean, deviation = evaluate_policy(model, make_vec_env(ENV, 10, seed=1), n_eval_episodes=10)
    return f"{mean:.0f} ± {deviation:.0f} of 500"


def main() -> None:
    env: Monitor = Monitor(gym.make(ENV))
    model = PCL("MlpPolicy", env, seed=0).learn(progress_bar=True)
    print(f"Trained:  {score(model)}")
    model.save(FOLDER / "model")
    print(f"Reloaded: {score(PCL.load(FOLDER / 'model'))}, from {FOLDER / 'model.zip'}")

    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    axes.plot(np.cumsum(env.get_episode_lengths()), env.get_episode_rewards(), ".-", linewidth=0.5)
    axes.set(title=f"PCL on {ENV}", xlabel="Steps", ylabel="Return while exploring")
    figure.savefig(FOLDER / "curve.png")
    print(f"Curve:    {FOLDER / 'curve.png'}")


if __name__ == "__main__":
    main()
