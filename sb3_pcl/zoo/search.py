"""Optuna's search spaces. They leave ``policy_kwargs`` alone, since a trial's would replace the user's."""

from typing import Any

from optuna import Trial


def sample_pcl(trial: Trial, n_actions: int, n_envs: int, additional_args: dict[str, Any]) -> dict[str, Any]:
    """The learning rate and the temperature are left to tune themselves."""
    trial.suggest_float("one_minus_gamma", 0.001, 0.05, log=True)
    trial.suggest_int("batch_size_pow", 6, 9)
    trial.suggest_int("path_length_pow", 1, 5)
    trial.suggest_int("gradient_steps", 1, 4)
    trial.suggest_float("tau", 0.02, 0.5, log=True)
    trial.suggest_float("trace_decay", 0.7, 1.0)
    trial.suggest_float("trust", 0.5, 0.95)
    trial.suggest_float("fresh_share", 0.0, 0.5)
    trial.suggest_float("random_share", 0.0, 0.2)
    return _sampled(trial)


def sample_reinforce(trial: Trial, n_actions: int, n_envs: int, additional_args: dict[str, Any]) -> dict[str, Any]:
    trial.suggest_float("one_minus_gamma", 0.001, 0.05, log=True)
    trial.suggest_float("learning_rate", 1e-4, 3e-2, log=True)
    trial.suggest_int("n_steps_pow", 4, 11)
    trial.suggest_int("n_episodes", 1, 16, log=True)
    return _sampled(trial)


def _sampled(trial: Trial) -> dict[str, Any]:
    arguments = to_arguments(trial.params)
    for name in sorted(arguments.keys() - trial.params.keys()):  # the zoo prints these with the best trial
        trial.set_user_attr(name, arguments[name])
    return arguments


def to_arguments(sampled_params: dict[str, Any]) -> dict[str, Any]:
    """A trial's parameters, which are named as in the zoo's own spaces, as constructor arguments."""
    arguments = {}
    for name, value in sampled_params.items():
        if name.startswith("one_minus_"):
            arguments[name.removeprefix("one_minus_")] = 1 - value
        elif name.endswith("_pow"):
            arguments[name.removesuffix("_pow")] = 2**value
        else:
            arguments[name] = value
    return arguments
