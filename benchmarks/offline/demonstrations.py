"""Steps to solve MountainCar, with and without ten good episodes."""

from functools import cache

from benchmarks.offline.scoring import deterministic, make_env, score
from benchmarks.offline.store import Result
from sb3_pcl import PCL, Episodes

ENV_ID = "MountainCar-v0"
SOLVED, EVERY, BUDGET = -110, 2000, 100_000
_TEACHER_SEED = 200


def _learn(model: PCL) -> list[float]:
    """The return after every ``EVERY`` steps, until the task is solved or the budget is spent."""
    curve: list[float] = []
    while model.num_timesteps < BUDGET and not (curve and curve[-1] >= SOLVED):
        curve.append(score(deterministic(model.learn(EVERY, reset_num_timesteps=False)), ENV_ID))
    return curve


@cache
def _good_episodes() -> Episodes:
    teacher = PCL("MlpPolicy", make_env(ENV_ID), seed=_TEACHER_SEED)
    _learn(teacher)
    return Episodes.collect(teacher, make_env(ENV_ID), 10, _TEACHER_SEED, deterministic=True)


def alone(seed: int) -> Result:
    return {"curve": _learn(PCL("MlpPolicy", make_env(ENV_ID), seed=seed))}


def shown(seed: int) -> Result:
    episodes = _good_episodes()
    model = PCL("MlpPolicy", make_env(ENV_ID), seed=seed).add_episodes(episodes)
    return {"demonstrated": round(float(episodes.returns.mean()), 1), "curve": _learn(model)}
