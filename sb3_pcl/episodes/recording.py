"""Records episodes by running a policy in an environment."""

import inspect
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from copy import deepcopy
from typing import Any

import gymnasium as gym
import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3 import DQN
from stable_baselines3.common.policies import ActorCriticPolicy

from sb3_pcl.episodes.parts import Caution, Fields, counted, join, keyed, map_parts
from sb3_pcl.episodes.validation import choices_of, supported_space
from sb3_pcl.episodes.walking import abreast, remembers_actions, told_of

_BATCH = 512


def collect(
    policy: Any,
    env: gym.Env | str,
    n_episodes: int = 100,
    seed: int | None = 0,
    *,
    deterministic: bool = False,
    max_episode_steps: int = 100_000,
) -> Fields:
    """Run a policy and keep what happens, with action probabilities and masks where they can be had.

    :param policy: Anything with SB3's ``predict``, a function from observation to action, or None to act at random.
    :param env: A Gymnasium environment or its id. If it has ``action_masks()``, the masks are used and recorded.
    :param seed: Seeds the environment and the policy's sampling. The global generators are left as they were.
    :param deterministic: Passed to ``predict``.
    :param max_episode_steps: An episode that has not ended by then is cut off.
    """
    if n_episodes < 1 or max_episode_steps < 1:
        raise ValueError(f"n_episodes and max_episode_steps must be at least 1, not {n_episodes}, {max_episode_steps}.")
    if not isinstance(env, gym.Env | str):
        raise ValueError(f"env must be one Gymnasium environment or its id, not a {type(env).__name__}.")
    if not (policy is None or hasattr(policy, "predict") or callable(policy)):
        raise ValueError(f"policy must have predict(), or be a function or None, not a {type(policy).__name__}.")
    with ExitStack() as stack:
        env = stack.enter_context(gym.make(env)) if isinstance(env, str) else env
        observation_space = supported_space(env.observation_space, "observation")
        actor = Actor(policy, supported_space(env.action_space, "action"), deterministic)
        stack.enter_context(seeded(seed, policy.action_space if isinstance(policy, DQN) else None))
        log, unfinished = _run(actor, env, n_episodes, seed, max_episode_steps)
        fields: Fields = {name: join(values, np.stack) for name, values in log.items()}
        probabilities = actor.probabilities(fields)
    notes = [] if probabilities is not None else ["This policy's action probabilities are not known."]
    if unfinished:
        notes.append(Caution(f"Cut off {counted(unfinished, 'episode')} at max_episode_steps={max_episode_steps}."))
    return fields | {
        "observation_space": observation_space,
        "action_space": env.action_space,
        "action_probabilities": probabilities,
        "notes": notes,
    }


@contextmanager
def seeded(seed: int | None, policy_space: spaces.Space | None) -> Iterator[None]:
    """Policies sample from the global generators, so seed those for a while."""
    if seed is None:
        yield
        return
    if policy_space is not None:
        policy_space.seed(seed)  # DQN explores by sampling it
    state = np.random.get_state()
    with th.random.fork_rng():
        np.random.seed(seed)
        th.manual_seed(seed)
        try:
            yield
        finally:
            np.random.set_state(state)


def _run(actor: "Actor", env: gym.Env, episodes: int, seed: int | None, limit: int) -> tuple[dict[str, list], int]:
    """The entries of each array of ``Episodes``, and how many episodes reached ``limit``."""
    log: dict[str, list] = defaultdict(list)
    offers_masks = env.has_wrapper_attr("action_masks") and not isinstance(env.action_space, spaces.Box)
    get_masks = env.get_wrapper_attr("action_masks") if offers_masks else lambda: None
    is_tuple, unfinished = isinstance(env.observation_space, spaces.Tuple), 0

    def keep(observation: Any) -> None:  # a copy, since an environment may reuse its array
        log["observations"].append(map_parts(np.array, keyed(observation) if is_tuple else observation))

    for episode in range(episodes):
        observation, _ = env.reset(seed=None if episode else seed)
        keep(observation)
        length, terminated, truncated = 0, False, False
        while not (terminated or truncated or length == limit):
            mask = None if (legal := get_masks()) is None else np.array(legal, dtype=bool).ravel()
            action = actor.act(observation, mask, is_first=length == 0)
            log["actions"].append(np.array(action))
            if mask is not None:
                log["action_masks"].append(mask)
            observation, reward, terminated, truncated, _ = env.step(action)
            keep(observation)
            log["rewards"].append(np.array(reward))
            length += 1
        log["lengths"].append(length)
        log["terminated"].append(bool(terminated))
        unfinished += not (terminated or truncated)
    return log, unfinished


def _accepts_masks(method: Any) -> bool:
    return "action_masks" in inspect.signature(method).parameters


class Actor:
    """Chooses actions, and afterwards says how likely they were."""

    def __init__(self, policy: Any, space: spaces.Space, deterministic: bool) -> None:
        self.policy, self.space, self.deterministic = policy, space, deterministic
        self._uses_masks = hasattr(policy, "predict") and _accepts_masks(policy.predict)
        self._state: Any = None
        self._sampler: spaces.Space | None = None

    def act(self, observation: Any, mask: np.ndarray | None, is_first: bool) -> Any:
        if self.policy is None:
            return self._act_at_random(mask)
        if not hasattr(self.policy, "predict"):
            return self.policy(observation)
        options: dict[str, Any] = {"action_masks": mask} if self._uses_masks and mask is not None else {}
        if self._state is not None:
            options |= {"state": self._state, "episode_start": np.array([is_first])}
        action, self._state = self.policy.predict(observation, deterministic=self.deterministic, **options)
        return np.asarray(action)[()]  # a scalar for Discrete: some environments use it as a key

    def _act_at_random(self, mask: np.ndarray | None) -> Any:
        if mask is None:
            if self._sampler is None:
                self._sampler = deepcopy(self.space)
                self._sampler.seed(int(np.random.randint(2**31)))
            return self._sampler.sample()
        starts, _ = choices_of(self.space)
        choices = [np.random.choice(np.flatnonzero(legal)) for legal in self._by_dimension(mask)]
        return (starts + choices).astype(self.space.dtype).reshape(self.space.shape or ())[()]

    def _by_dimension(self, masks: np.ndarray) -> list[np.ndarray]:
        return np.split(masks, choices_of(self.space)[1].cumsum()[:-1], axis=-1)

    def probabilities(self, fields: Fields) -> np.ndarray | None:
        """The probability, or density, of each recorded action. None unless it is exact."""
        actions, masks, space = fields["actions"], fields.get("action_masks"), self.space
        if self.policy is None:
            return self._uniform(len(actions), masks)
        if self.deterministic and hasattr(self.policy, "predict"):
            return None if isinstance(space, spaces.Box) else np.ones(len(actions))
        network = getattr(self.policy, "policy", self.policy)
        labels = getattr(self.policy, "labels", None)
        if (
            (self._state is not None and not remembers_actions(network))
            or getattr(network, "action_space", None) != space
            or getattr(labels, "categories", None)
        ):
            return None
        rows = np.delete(np.arange(len(actions) + len(fields["lengths"])), (fields["lengths"] + 1).cumsum() - 1)
        if remembers_actions(network):
            return self._along_episodes(network, fields, rows, masks if self._uses_masks else None)
        batches = [slice(start, start + _BATCH) for start in range(0, len(actions), _BATCH)]
        states = (map_parts(lambda part, at=rows[batch]: part[at], fields["observations"]) for batch in batches)
        if isinstance(self.policy, DQN):
            greedy = np.concatenate([network.predict(state, deterministic=True)[0] for state in states])
            rate = self.policy.exploration_rate
            return rate * self._uniform(len(actions), None) + (1 - rate) * (actions == greedy)  # type: ignore[operator]
        masked = self._uses_masks and masks is not None
        if not self._can_evaluate(network, actions, masked):
            return None
        log_probabilities = []
        for batch, state in zip(batches, states, strict=True):
            dtype = th.float32 if isinstance(space, spaces.MultiBinary) else None  # as SB3's Bernoulli needs
            taken = th.as_tensor(actions[batch], dtype=dtype, device=network.device)
            options = {"action_masks": fields["action_masks"][batch]} if masked else {}
            with th.no_grad():
                log_probabilities.append(network.evaluate_actions(network.obs_to_tensor(state)[0], taken, **options)[1])
        return th.cat(log_probabilities).cpu().double().exp().numpy()

    def _along_episodes(self, network: Any, fields: Fields, rows: np.ndarray, masks: np.ndarray | None) -> np.ndarray:
        """:param rows: The observation that each step leaves."""
        log_probabilities, state = np.zeros(len(rows)), None
        for time, steps, going in abreast(fields["lengths"], _BATCH):
            seen = map_parts(lambda part, at=rows[steps]: part[at], fields["observations"])
            taken, state = fields["actions"][steps], state if time else None
            with th.no_grad():
                inputs = network.obs_to_tensor(seen)[0], th.from_numpy(taken), None if masks is None else masks[steps]
                log_probabilities[steps[going]] = network.evaluate_actions(*inputs, state)[1].cpu().numpy()[going]
            state = told_of(network, network.predict(seen, state, deterministic=True)[1], taken)
        return np.exp(log_probabilities)

    def _can_evaluate(self, network: Any, actions: np.ndarray, masked: bool) -> bool:
        if not hasattr(network, "evaluate_actions") or (masked and not _accepts_masks(network.evaluate_actions)):
            return False
        if isinstance(network, ActorCriticPolicy) and isinstance(self.space, spaces.Box):
            # A clipped sample has no density, and gSDE's noise is not drawn afresh at each step.
            clipped = ((actions == self.space.low) | (actions == self.space.high)).any()
            return not (clipped or network.use_sde or actions.ndim > 2)
        return True

    def _uniform(self, steps: int, masks: np.ndarray | None) -> np.ndarray | None:
        if isinstance(self.space, spaces.Box):
            volume = np.prod(self.space.high.astype(np.float64) - self.space.low)
            has_density = 0 < volume < np.inf and np.issubdtype(self.space.dtype, np.floating)
            return np.full(steps, 1 / volume) if has_density else None
        if masks is None:
            return np.full(steps, 1 / np.prod(choices_of(self.space)[1], dtype=np.float64))
        return 1 / np.prod([legal.sum(axis=1) for legal in self._by_dimension(masks)], axis=0, dtype=np.float64)
