"""Pairs of logs and a policy, with the true values of both. What is slow to make is cached."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from benchmarks.calibration.policies import Scripted, luckiest_nearby
from benchmarks.calibration.tasks import Task, Truth, make_tasks
from sb3_pcl import PCL, Episodes

#: Each logger's rule and noise. The first two try every action everywhere.
LOGGERS = {"random": ("fair", 1.0), "wide": ("fair", 0.5), "narrow": ("good", 0.05)}
TRAINED = "trained on these logs"


@dataclass
class Case:
    task: str
    seed: int
    logs: str
    policy: str
    model: Any
    deterministic: bool
    episodes: Episodes
    gamma: float
    truth: Truth
    logger_truth: Truth
    #: The good rule's true value less the bad rule's.
    task_range: float


class Cache:
    """One task's logs, models and true values."""

    def __init__(self, folder: Path, task: Task, seed: int) -> None:
        self.folder, self.task, self.seed = folder / f"{task.name}-{seed}", task, seed
        self.folder.mkdir(parents=True, exist_ok=True)

    def truth(self, name: str, policy: Any, deterministic: bool = True) -> Truth:
        path = self.folder / f"{name}.json"
        if not path.exists():
            np.random.seed(self.seed)
            path.write_text(json.dumps(self.task.true_value(policy, deterministic)))
        value, error = json.loads(path.read_text())
        return value, error

    def logs(self, name: str, logger: Scripted) -> Episodes:
        path = self.folder / f"{name}.zip"
        if not path.exists():
            env = self.task.make_env()
            length = Episodes.collect(logger, env, 8, self.seed).lengths.mean()
            episodes = Episodes.collect(logger, env, round(self.task.steps / length), self.seed + 1)
            # Odd seeds leave the probabilities out, so that the logger must be cloned.
            if isinstance(env.action_space, spaces.Discrete) and self.seed % 2 == 0:
                probabilities = logger.probabilities(_acted_on(episodes), episodes.actions)
                episodes = replace(episodes, action_probabilities=probabilities)
            episodes.save(path)
        return Episodes.load(path)

    def model(self, name: str, train: Callable[[], PCL]) -> PCL:
        path = self.folder / f"{name}.model.zip"
        if not path.exists():
            train().save(path)
        return PCL.load(path)

    def trained_on(self, name: str, episodes: Episodes) -> PCL:
        def train() -> PCL:
            return PCL.from_episodes("MlpPolicy", episodes, gamma=self.task.gamma, seed=self.seed).learn_offline()

        return self.model(name, train)


def _without_history(model: PCL) -> Scripted:
    """The same decisions from an object that does not say what it learned from."""
    return Scripted(
        lambda rows: model.predict(rows, deterministic=True)[0], model.observation_space, model.action_space
    )


def simulated_cases(folder: Path, seed: int, wanted: Callable[[str], bool]) -> Iterator[Case]:
    for task in make_tasks(seed):
        if not wanted(task.name):
            continue
        cache = Cache(folder, task, seed)
        for logs, (rule, noise) in LOGGERS.items():
            logger = task.scripted(rule, noise)
            episodes, logger_truth = cache.logs(logs, logger), cache.truth(logs, logger, deterministic=False)
            candidates: dict[str, Any] = {quality: task.scripted(quality) for quality in task.rules}
            if logs == "wide":
                candidates[TRAINED] = _without_history(cache.trained_on("trained", episodes))
            truths = {name: cache.truth(name, model) for name, model in candidates.items()} | {"equal": logger_truth}
            task_range = truths["good"][0] - truths["bad"][0]
            for name, model in (candidates | {"equal": logger}).items():
                known = truths[name], logger_truth, task_range
                yield Case(task.name, seed, logs, name, model, name != "equal", episodes, task.gamma, *known)


def lucky_cases(seed: int, rows: int = 2_000) -> Iterator[Case]:
    """Tasks in which no action matters, and policies fitted to the very logs that judge them."""
    rng, actions, plane = np.random.default_rng(seed), spaces.Discrete(4), spaces.Box(-np.inf, np.inf, (2,))

    def case(name: str, episodes: Episodes, luck: np.ndarray, neighbours: int, value: float) -> Case:
        rule = luckiest_nearby(_acted_on(episodes), episodes.actions, luck, neighbours)
        policy = Scripted(rule, episodes.observation_space, actions)
        return Case("pure luck", seed, name, TRAINED, policy, True, episodes, 1.0, (value, 0.0), (value, 0.0), 0.0)

    def on_plane(lengths: np.ndarray, terminated: np.ndarray, rewards: np.ndarray) -> Episodes:
        states, taken = rng.normal(size=(len(rewards) + len(lengths), 2)), rng.integers(4, size=len(rewards))
        return Episodes(states, taken, rewards, lengths, terminated, plane, actions)

    for contexts in (5, 20, 100):
        means, states, ones = rng.normal(size=contexts), rng.integers(contexts, size=rows), np.ones(rows, int)
        steps = states.repeat(2), rng.integers(4, size=rows), rng.normal(means[states])
        episodes = Episodes(*steps, ones, ones == 1, spaces.Discrete(contexts), actions)
        yield case(f"{contexts} contexts", episodes, episodes.rewards, rows, means.mean())
    for neighbours in (4, 100):
        for length in (1, 10):
            lengths = np.full(rows // length, length)
            episodes = on_plane(lengths, lengths == 1, rng.normal(size=rows))
            yield case(
                f"rewards of {length} steps by {neighbours} neighbours", episodes, episodes.rewards, neighbours, 0
            )
        lifetimes = rng.geometric(0.1, rows // 8)
        lengths = lifetimes.clip(max=20)
        episodes = on_plane(lengths, lifetimes <= 20, np.ones(lengths.sum()))
        survived = ~np.isin(np.arange(1, lengths.sum() + 1), lengths.cumsum()[episodes.terminated])
        yield case(f"endings by {neighbours} neighbours", episodes, survived, neighbours, (1 - 0.9**20) / 0.1)


def _acted_on(episodes: Episodes) -> np.ndarray:
    return np.delete(np.asarray(episodes.observations), (episodes.lengths + 1).cumsum() - 1, axis=0)


def recorded_cases(folder: Path, data: Path) -> Iterator[Case]:
    """Other people's logs. Their loggers cannot be run, so a logger's mean return stands for its true value."""
    tasks = {task.name: task for task in make_tasks(0)}
    for name, (task_name, episodes) in _read_recorded(data).items():
        task = replace(tasks[task_name], limit=200) if "cartpole" in name else tasks[task_name]
        cache = Cache(folder / "recorded", task, 0)
        candidates = {"good": task.scripted("good"), "bad": task.scripted("bad")}
        truths = {quality: cache.truth(quality, model) for quality, model in candidates.items()}
        model = cache.trained_on(name, episodes)
        truths[TRAINED] = cache.truth(name, model)
        returns = [task.gamma ** np.arange(episode.n_steps) @ episode.rewards for episode in episodes]
        known = (float(np.mean(returns)), 0.0), truths["good"][0] - truths["bad"][0]
        for quality, policy in (candidates | {TRAINED: model}).items():
            yield Case("recorded logs", 0, name, quality, policy, True, episodes, task.gamma, truths[quality], *known)


def _read_recorded(data: Path) -> dict[str, tuple[str, Episodes]]:
    def rllib(name: str, **options: Any) -> Episodes:
        columns: dict[str, Any] = {"observation": "obs_*", "next_observation": "new_obs_*", "episode": "eps_id"}
        columns |= {"action": "actions", "reward": "rewards", "action_probability": "action_prob"}
        return Episodes.from_table(data / "rllib" / f"{name}.csv", time_limit=200, **columns, **options)

    acrobot = Episodes.from_table(
        data / "coach" / "acrobot_dataset.csv",
        observation="state_feature_*",
        action="action",
        reward="reward",
        episode="episode_id",
        action_probability="all_action_probabilities",
        time_limit=500,
    )
    found = {"acrobot_dataset": ("Acrobot-v1", acrobot)}
    found |= {name: ("CartPole-v1", rllib(name)) for name in ("cartpole_large", "cartpole_small")}
    for name in ("pendulum_medium_sac_50eps", "pendulum_expert_sac_50eps"):
        halved = rllib(name, action_space=spaces.Box(-1, 1, (1,)))  # the torque applied was twice the one logged
        assert halved.action_probabilities is not None
        torques = {"actions": 2 * halved.actions, "action_probabilities": halved.action_probabilities / 2}
        found[name] = "Pendulum-v1", replace(halved, action_space=spaces.Box(-2, 2, (1,)), **torques)
    return found
