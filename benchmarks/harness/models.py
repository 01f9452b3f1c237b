"""Build a setup's model and environments.

Importing rl_zoo3 replaces gymnasium's ``TimeLimit``. Every run is built here, so all algorithms get the same one.
"""

import argparse
import copy
import importlib
import os
from typing import Any

from rl_zoo3.exp_manager import ExperimentManager
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.vec_env import VecEnv

from benchmarks.harness.algorithms import ALGORITHMS, parse_arguments
from benchmarks.harness.records import Setup


def _model_class(setup: Setup) -> Any:
    algorithm = ALGORITHMS[setup.algorithm]
    return getattr(importlib.import_module(algorithm.package), algorithm.class_name)


class OurRecipe:
    """PCL or REINFORCE, as a user would call it: one bare environment, and the defaults or a preset."""

    def __init__(self, setup: Setup, seed: int) -> None:
        self.setup, self.seed = setup, seed
        self.callbacks: list[BaseCallback] = []
        preset = ALGORITHMS[setup.algorithm].preset
        preset_arguments = getattr(importlib.import_module("sb3_pcl.presets"), preset) if preset else {}
        self.arguments = copy.deepcopy({**setup.settings, **preset_arguments, **parse_arguments(setup.arguments)})
        self.demonstrations = None
        if count := ALGORITHMS[setup.algorithm].demonstrations:
            from benchmarks.envs import expert_episodes  # not before it is needed: the import registers ids

            # Played before the clock starts, and from other start states than training's.
            self.demonstrations = expert_episodes(setup.task.gym_id, count, seed + 1_000_000)

    def make_model(self) -> BaseAlgorithm:
        arguments = {"device": "cpu"} | self.arguments
        model = _model_class(self.setup)(env=self.setup.task.make_env(), seed=self.seed, **arguments)
        if self.demonstrations is not None:
            model.add_episodes(self.demonstrations)
        return model

    def make_eval_env(self, n_envs: int) -> VecEnv:
        return make_vec_env(self.setup.task.make_env, n_envs)


class ZooRecipe:
    """A peer, built from its settings by RL Zoo's own code."""

    def __init__(self, setup: Setup, seed: int, **overrides: Any) -> None:
        self.setup, self.seed = setup, seed
        self.zoo = zoo = ExperimentManager(
            argparse.Namespace(),
            ALGORITHMS[setup.algorithm].zoo_name,
            setup.task.gym_id,
            log_folder=os.devnull,
            trained_agent=f"{os.devnull}/none",  # or it looks for saved statistics in the working folder
            seed=seed,
            verbose=0,
        )
        settings = copy.deepcopy(setup.settings) | parse_arguments(setup.arguments) | overrides
        self.arguments, zoo.env_wrapper, self.callbacks, zoo.vec_env_wrapper = zoo._preprocess_hyperparams(settings)
        zoo.eval_env_kwargs = zoo.env_kwargs

    def make_model(self) -> BaseAlgorithm:
        env = self.zoo.create_envs(self.zoo.n_envs, no_log=True)
        arguments = {"device": "cpu"} | self.zoo._preprocess_action_noise(self.arguments, {}, env)
        model = _model_class(self.setup)(env=env, seed=self.seed, **arguments)
        tuned_steps = self.zoo.n_timesteps

        # Schedules were tuned over the zoo's run length: follow it whatever the budget, then hold the last value.
        def follow_tuned_length(num_timesteps: int, total_timesteps: int) -> None:
            model._current_progress_remaining = max(1.0 - num_timesteps / tuned_steps, 0.0)

        model._update_current_progress_remaining = follow_tuned_length
        return model

    def make_eval_env(self, n_envs: int) -> VecEnv:
        return self.zoo.create_envs(n_envs, eval_env=True)


def make_recipe(setup: Setup, seed: int) -> OurRecipe | ZooRecipe:
    return OurRecipe(setup, seed) if ALGORITHMS[setup.algorithm].is_ours else ZooRecipe(setup, seed)


def warm_up(setup: Setup) -> None:
    """Train a throw-away model through a few updates, so that lazy imports and first calls are not timed."""
    if ALGORITHMS[setup.algorithm].is_ours:
        model, steps = OurRecipe(setup, 0).make_model(), min(setup.task.budget, 1_000)
    elif issubclass(_model_class(setup), OnPolicyAlgorithm):
        rollout = {"n_steps": 16} | ({} if setup.algorithm == "a2c" else {"batch_size": 16})
        model, steps = ZooRecipe(setup, 0, n_envs=1, **rollout).make_model(), 32
    else:
        model, steps = ZooRecipe(setup, 0, learning_starts=28, train_freq=1, gradient_steps=1).make_model(), 32
    model.learn(steps)
    if model.env is not None:
        model.env.close()
