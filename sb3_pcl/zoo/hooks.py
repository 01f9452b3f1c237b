"""What is put into ``rl_zoo3``, which has no plug-in mechanism. Its own algorithms behave as before."""

from pathlib import Path
from typing import Any

import rl_zoo3
from rl_zoo3 import exp_manager, hyperparams_opt, train, utils
from rl_zoo3.callbacks import TrialEvalCallback
from sb3_contrib.common.maskable.callbacks import MaskableEvalCallback
from sb3_contrib.common.maskable.utils import get_action_masks, is_masking_supported
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.vec_env import VecEnv

from sb3_pcl import PCL, REINFORCE
from sb3_pcl.cli.models import policy_for
from sb3_pcl.zoo import search

ALGORITHMS: dict[str, Any] = {"pcl": PCL, "reinforce": REINFORCE}


def install() -> None:
    rl_zoo3.ALGOS.update(ALGORITHMS)
    hyperparams_opt.HYPERPARAMS_SAMPLER.update(pcl=search.sample_pcl, reinforce=search.sample_reinforce)
    hyperparams_opt.HYPERPARAMS_CONVERTER.update(dict.fromkeys(ALGORITHMS, search.to_arguments))
    vars(train).update(ExperimentManager=Manager)
    vars(exp_manager).update(ExperimentManager=Manager, EvalCallback=Evaluation, TrialEvalCallback=TrialEvaluation)


class Manager(exp_manager.ExperimentManager):
    """Finds our hyperparameter files, and lets ``policy`` and ``learning_rate`` be "auto"."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if self.algo in ALGORITHMS and not kwargs.get("config"):
            self.config = str(Path(__file__).with_name(f"{self.algo}.yml"))

    def _preprocess_schedules(self, hyperparams: dict[str, Any]) -> dict[str, Any]:  # type: ignore[override]
        # The zoo takes every string for a schedule.
        is_auto = self.algo in ALGORITHMS and hyperparams.get("learning_rate") == "auto"
        kept = {"learning_rate": hyperparams.pop("learning_rate")} if is_auto else {}
        return super()._preprocess_schedules(hyperparams) | kept

    def _preprocess_action_noise(
        self, hyperparams: dict[str, Any], saved_hyperparams: dict[str, Any], env: VecEnv
    ) -> dict[str, Any]:
        # The only step that sees both the hyperparameters and the wrapped environment.
        if self.algo in ALGORITHMS and hyperparams.get("policy") == "auto":
            hyperparams["policy"] = saved_hyperparams["policy"] = policy_for(env.observation_space)
        return super()._preprocess_action_noise(hyperparams, saved_hyperparams, env)


class Evaluation(MaskableEvalCallback):
    """Masks where training does. Illegal actions are never trained, so a score without masks would mean nothing."""

    def _init_callback(self) -> None:
        super()._init_callback()
        self.use_masking = isinstance(self.model, PCL | REINFORCE) and is_masking_supported(self.eval_env)

    def _on_step(self) -> bool:
        if not self.use_masking:
            return EvalCallback._on_step(self)
        model, self.model = self.model, _KeepingState(self.model)  # type: ignore[assignment]
        try:
            return super()._on_step()
        finally:
            self.model = model


class _KeepingState:
    """A model that threads its own recurrent state, which sb3-contrib's masked evaluation drops."""

    def __init__(self, model: Any) -> None:
        self._model, self._state = model, None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._model, name)

    def predict(self, observation: Any, state: Any = None, **options: Any) -> Any:
        actions, self._state = self._model.predict(observation, self._state, **options)
        return actions, self._state


class TrialEvaluation(TrialEvalCallback, Evaluation):
    """The same for Optuna's trials."""


def mask_playback() -> None:
    """Pass masks in ``enjoy`` and ``record_video``, which make their environment first and then load the model.

    This ties the algorithms to that environment, so it is only for a process that does nothing else.
    """
    create = utils.create_test_env

    def create_test_env(*args: Any, **kwargs: Any) -> VecEnv:
        env = create(*args, **kwargs)
        if is_masking_supported(env):
            rl_zoo3.ALGOS.update({name: _masked_by(env, algorithm) for name, algorithm in ALGORITHMS.items()})
        return env

    rl_zoo3.create_test_env = utils.create_test_env = create_test_env


def _masked_by(env: VecEnv, algorithm: Any) -> Any:
    class Masked(algorithm):
        def predict(self, *args: Any, **kwargs: Any) -> Any:
            return super().predict(*args, action_masks=get_action_masks(env), **kwargs)

    return Masked
