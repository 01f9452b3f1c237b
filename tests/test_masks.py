"""Action masks: never broken, never part of a value, and kept wherever steps are kept."""

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from sb3_contrib.common.maskable.callbacks import MaskableEvalCallback
from sb3_contrib.common.maskable.distributions import make_masked_proba_distribution
from sb3_contrib.common.maskable.evaluation import evaluate_policy
from sb3_contrib.common.wrappers import ActionMasker
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import SubprocVecEnv, VecEnv, VecNormalize

from sb3_pcl import PCL, REINFORCE, Episodes, presets
from sb3_pcl.actions import ActionCodec
from sb3_pcl.distributions import Choices
from sb3_pcl.masks import carried, packed, unpacked
from tests.envs import Bandit, Tabular

SPACES = [
    spaces.Discrete(5),
    spaces.Discrete(9, start=-2),
    spaces.MultiDiscrete([3, 3]),
    spaces.MultiDiscrete([2, 5, 1, 3], start=[4, 0, -1, 0]),
    spaces.MultiDiscrete([[2, 3], [4, 2]]),
    spaces.MultiBinary(3),
]
RAGGED = SPACES[3]
SIZES = st.lists(st.integers(1, 9), min_size=1, max_size=4)
SEEDS = st.integers(0, 2**16)


def sizes_of(space):
    if isinstance(space, spaces.MultiBinary):
        return np.full(space.n, 2)
    return np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec)


def entries_of(action, space):
    """Where an action's choices are in a mask."""
    sizes = sizes_of(space)
    return np.ravel(action - getattr(space, "start", 0)) + sizes.cumsum() - sizes


def draw_mask(sizes, rng, chance=0.5):
    parts = [rng.random(size) < chance for size in sizes]
    for part in parts:
        part[rng.integers(len(part))] |= not part.any()
    return np.concatenate(parts)


class Offers(gym.Env):
    """Each choice is on offer by chance, and pays its entry of ``pay``. The observation is the mask, if ``shown``."""

    def __init__(self, action_space, pay=None, chance=0.5, shown=True, length=3, strict=True):
        self.action_space, self.sizes = action_space, sizes_of(action_space)
        self.pay = np.arange(self.sizes.sum()) if pay is None else np.array(pay)
        self.chance, self.shown, self.length, self.strict = np.array(chance), shown, length, strict
        self.observation_space = spaces.Box(0, 1, (len(self.pay) if shown else 1,))
        self.broken = 0

    def _offer(self):
        self.legal = draw_mask(self.sizes, self.np_random, self.chance)
        return np.float32(self.legal if self.shown else [1])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self._offer(), {}

    def step(self, action):
        entries = entries_of(action, self.action_space)
        self.broken += not self.legal[entries].all()
        assert not (self.strict and self.broken), f"{action} is masked by {self.legal}"
        self.t += 1
        return self._offer(), float(self.pay[entries].sum()), self.t == self.length, False, {}

    def action_masks(self):
        return self.legal


def step_observations(episodes):
    return np.delete(episodes.observations, (episodes.lengths + 1).cumsum() - 1, axis=0)


def assert_masks_are_the_observations(source, steps):
    episodes = Episodes.from_replay_buffer(source)
    assert len(episodes.rewards) == steps
    np.testing.assert_array_equal(episodes.action_masks, step_observations(episodes))


def best_legal(model, masks):
    return model.predict(np.ones((len(masks), 1)), deterministic=True, action_masks=masks)[0].tolist()


@given(SIZES, SEEDS)
def test_packing_loses_nothing(sizes, seed):
    rng, codec = np.random.default_rng(seed), ActionCodec(spaces.MultiDiscrete(sizes))
    legal = np.array([draw_mask(sizes, rng) for _ in range(5)])
    np.testing.assert_array_equal(unpacked(packed(legal), codec), legal)
    assert unpacked(packed(legal) * 0, codec).all()


@given(SIZES, SEEDS)
def test_a_carried_mask_allows_the_same_actions(sizes, seed):
    rng = np.random.default_rng(seed)
    source = spaces.MultiDiscrete(sizes, start=rng.integers(-2, 3, len(sizes)))
    target = spaces.MultiDiscrete(rng.integers(1, 12, len(sizes)), start=rng.integers(-2, 3, len(sizes)))
    old, new, legal = ActionCodec(source), ActionCodec(target), draw_mask(sizes, rng)

    def choices(space):
        ranges = map(range, space.start, space.start + space.nvec)
        return [(dimension, choice) for dimension, each in enumerate(ranges) for choice in each]

    allowed = dict(zip(choices(source), legal, strict=True))
    result = carried(legal[None], old, new, lambda levels: new.encode(old.decode(levels)))
    assert result[0].tolist() == [allowed.get(choice, False) for choice in choices(target)]


@given(st.one_of(SIZES.map(spaces.MultiDiscrete), st.integers(1, 4).map(spaces.MultiBinary)), SEEDS)
def test_the_masked_distribution_is_contribs(space, seed):
    rng, sizes = np.random.default_rng(seed), sizes_of(space)
    legal = np.array([draw_mask(sizes, rng) for _ in range(6)])
    outputs = th.tensor(rng.normal(0, 3, legal.shape), dtype=th.float32)
    ours, theirs = Choices(sizes), make_masked_proba_distribution(space).proba_distribution(outputs)
    theirs.apply_masking(legal)
    logits = ours.masked(ours.energies(outputs), th.tensor(legal))
    log_probs, actions = logits.log_softmax(2), th.tensor(ours.sample(logits.numpy().copy(), random_share=0.5))
    assert all(mask[entries_of(action, space)].all() for mask, action in zip(legal, actions.numpy(), strict=True))
    np.testing.assert_allclose(ours.log_prob(log_probs, actions), theirs.log_prob(actions), atol=1e-4)
    np.testing.assert_allclose(ours.entropy(log_probs), theirs.entropy(), atol=1e-4)
    np.testing.assert_array_equal(ours.mode(logits), theirs.mode())

    uniform = ours.entropy(ours.masked(ours.energies(outputs * 0), th.tensor(legal)).log_softmax(2)).mean().item()
    forced = legal.sum() == len(legal) * len(sizes)
    assert ours.randomness(uniform, th.tensor(legal)) == (None if forced else pytest.approx(1, abs=1e-4))


@pytest.mark.parametrize("space", SPACES, ids=str)
@pytest.mark.parametrize(
    ("algorithm", "policy", "options"),
    [(PCL, "MlpPolicy", {"random_share": 0.5}), (PCL, "MlpLstmPolicy", {}), (REINFORCE, "MlpPolicy", {})],
)
def test_a_masked_action_is_never_taken(algorithm, policy, options, space):
    env = Offers(space)
    model = algorithm(policy, env, seed=0, **options).learn(130)
    masks = np.array([env.reset()[0] for _ in range(50)])
    for deterministic in (False, True):
        actions, _ = model.predict(masks, deterministic=deterministic, action_masks=masks)
        assert all(mask[entries_of(action, space)].all() for mask, action in zip(masks, actions, strict=True))


@pytest.mark.parametrize("preset", ["PAPER", "TRUST_PCL", "ONLINE", "ONLINE_OFFLINE"])
def test_the_presets_obey_masks(preset):
    model = PCL("MlpPolicy", Offers(RAGGED), seed=0, **getattr(presets, preset)).learn(60)
    assert np.isfinite(model.logger.name_to_value["train/loss"])


def test_the_random_share_is_uniform_over_legal_actions():
    env = Offers(spaces.Discrete(4), chance=[1, 0, 1, 1])
    model = PCL("MlpPolicy", env, random_share=1.0, seed=0).learn(900)
    counts = np.bincount(Episodes.from_replay_buffer(model.replay_buffer).actions)
    np.testing.assert_allclose(counts, [300, 0, 300, 300], rtol=0.2)


def test_action_masker_is_found_beneath_other_wrappers():
    masker = ActionMasker(gym.make("Taxi-v4"), lambda env: env.unwrapped.action_mask(env.unwrapped.s))
    model = PCL("MlpPolicy", gym.wrappers.TimeLimit(masker, 30), seed=0).learn(200)
    episodes = Episodes.from_replay_buffer(model.replay_buffer)
    assert episodes.rewards.min() == -1  # an illegal pick-up or drop-off costs 10
    wanted = [masker.unwrapped.action_mask(state) for state in step_observations(episodes)]
    np.testing.assert_array_equal(episodes.action_masks, wanted)


@pytest.mark.parametrize("algorithm", [PCL, REINFORCE])
def test_subprocesses_behind_vec_normalize(algorithm):
    workers = {"vec_env_cls": SubprocVecEnv, "vec_env_kwargs": {"start_method": "fork"}}
    env = VecNormalize(make_vec_env(lambda: Offers(RAGGED, strict=False), 2, seed=0, **workers))
    try:
        model = algorithm("MlpPolicy", env, seed=0).learn(200)
        assert env.get_attr("broken") == [0, 0]
    finally:
        env.close()
    if algorithm is PCL:
        assert_masks_are_the_observations(model.replay_buffer, 200)


class MaskedTabular(Tabular):
    """The last action would pay 100 and is never legal. Three states lack their best other action too."""

    def __init__(self):
        super().__init__(stochastic=True, actions=4, limit=4)
        self.legal = np.tile([True, True, True, False], (4, 1))
        self.legal[np.arange(3), self.rewards[:3, :3].argmax(1)] = False
        self.rewards += 1
        self.rewards[:, 3] = 100

    def action_masks(self):
        return self.legal[self.state]

    def soft_optimum(self, gamma, temperature):
        values = np.zeros(self.states)
        for _ in range(300):
            q = self.rewards + gamma * self.moves[..., :-1] @ values
            odds = np.exp(np.where(self.legal, q, -np.inf) / temperature)
            values = temperature * np.log(odds.sum(1))
        return odds / odds.sum(1, keepdims=True), values


@pytest.mark.slow
@pytest.mark.parametrize("online", [True, False])
def test_pi_and_v_match_masked_soft_value_iteration(online):
    env, options = MaskedTabular(), {"ent_coef": 0.5, "gamma": 0.8, "seed": 0}
    if online:
        model = PCL("MlpPolicy", env, **options).learn(10_000)
    else:
        logs = Episodes.collect(None, env, 2000, seed=0)
        unrestrained = {"conservatism": 0, "trust": 0.0, "batch_size": 128}
        model = PCL.from_episodes("MlpPolicy", logs, **unrestrained, **options).learn_offline(1200)
    pi, values = env.soft_optimum(gamma=0.8, temperature=0.5)
    learned = model.action_probabilities(np.arange(4), env.legal)
    assert not learned[~env.legal].any()
    np.testing.assert_allclose(learned, pi, atol=0.1)
    learned_values = model.policy.predict_values(th.arange(4), action_masks=env.legal)
    np.testing.assert_allclose(learned_values.ravel(), values, rtol=0.15)


def hidden_offers():
    """The best action is seldom on offer, and then has many rivals. The second best often has none."""
    return Offers(spaces.Discrete(4), pay=[1, 0.9, 0, 0], chance=[0.2, 0.8, 0.8, 0.8], shown=False, length=1)


@pytest.mark.slow
def test_hidden_masks_still_give_the_best_legal_action():
    model = PCL("MlpPolicy", hidden_offers(), seed=0).learn(3000)
    assert best_legal(model, [[1, 1, 1, 1], [1, 1, 0, 0], [1, 0, 1, 1], [0, 1, 1, 1], [0, 1, 0, 1]]) == [0, 0, 0, 1, 1]


@pytest.mark.slow
def test_hidden_masks_give_the_softmax_of_the_legal_rewards():
    env, masks = hidden_offers(), np.array([[1, 1, 1, 1], [0, 1, 1, 0], [0, 0, 1, 1]])
    model = PCL("MlpPolicy", env, ent_coef=0.3, seed=0).learn(5000)
    odds = np.exp(env.pay / 0.3) * masks
    learned = model.action_probabilities(np.ones((3, 1)), masks)
    np.testing.assert_allclose(learned, odds / odds.sum(1, keepdims=True), atol=0.08)


@pytest.mark.slow
def test_reinforce_learns_the_best_legal_action():
    env = Offers(spaces.Discrete(4), pay=[0, 100, 1, 0], chance=[1, 0, 1, 1], shown=False, length=1)
    model = REINFORCE("MlpPolicy", env, seed=0).learn(2000)
    assert model.action_probabilities([1], [1, 0, 1, 1])[2] > 0.7


@pytest.mark.slow
def test_the_entropy_goal_counts_legal_actions_only():
    def entropy(actions):
        pay, chance = np.eye(actions)[0], np.arange(actions) < 3
        model = PCL("MlpPolicy", Offers(spaces.Discrete(actions), pay, chance, shown=False, length=1), seed=0)
        return model.learn(1500).logger.name_to_value["train/entropy"], model.policy.calibration.temperature

    # A goal in terms of all 60 would be out of reach, and heat the policy until it was uniform over the three.
    (few, cool), (many, also_cool) = entropy(3), entropy(60)
    assert many == pytest.approx(few, abs=0.2)
    assert 0.5 < also_cool / cool < 2


def test_forced_moves_leave_the_temperature_alone():
    model = PCL("MlpPolicy", Offers(RAGGED, chance=0), seed=0)
    temperature = model.policy.calibration.temperature
    log = model.learn(300).logger.name_to_value
    assert (log["train/entropy"], model.policy.calibration.temperature) == (0, temperature)
    model.learn_offline(5)
    assert all(parameter.isfinite().all() for parameter in model.policy.parameters())


@pytest.mark.parametrize("algorithm", [PCL, REINFORCE])
def test_many_actions_with_few_legal_stay_finite(algorithm):
    env = Offers(spaces.Discrete(1400), chance=0.003, shown=False)
    model = algorithm("MlpPolicy", env, seed=0).learn(200)
    assert all(parameter.isfinite().all() for parameter in model.policy.parameters())
    assert model.logger.name_to_value["train/entropy"] < np.log(10)
    assert model.action_probabilities([1], env.legal)[env.legal].sum() == pytest.approx(1)


BAD_MASKS = [
    ([0, 0, 0, 0, 0], "no legal action"),
    ([1, 1, 1, 1], "5 entries"),
    ([[1, 1], [1, 1, 1]], "5 entries"),
    ([0, -np.inf, 0, 0, 0], "True where"),
    ([1, np.nan, 0, 0, 0], "True where"),
]


@pytest.mark.parametrize(("mask", "message"), [*BAD_MASKS, (None, "True where")])
def test_a_bad_mask_stops_the_run_and_loses_nothing(mask, message):
    env = Offers(spaces.Discrete(5))
    model = PCL("MlpPolicy", env, seed=0)
    env.action_masks = lambda: mask if model.num_timesteps == 20 else env.legal
    with pytest.raises(ValueError, match=message):
        model.learn(50)
    assert_masks_are_the_observations(model.replay_buffer, 20)
    del env.action_masks
    assert_masks_are_the_observations(model.learn(30, reset_num_timesteps=False).replay_buffer, 50)


@pytest.mark.parametrize(("mask", "message"), BAD_MASKS)
def test_predict_refuses_a_bad_mask(mask, message):
    with pytest.raises(ValueError, match=message):
        PCL("MlpPolicy", Offers(spaces.Discrete(5))).predict(np.ones(5), action_masks=mask)


def test_errors_say_where_a_mask_is_wrong():
    model = PCL("MlpPolicy", Offers(spaces.MultiDiscrete([2, 3])))
    with pytest.raises(ValueError, match="dimension 1 for observation 2"):
        model.predict(np.ones((3, 5)), action_masks=[[1] * 5, [1] * 5, [1, 1, 0, 0, 0]])
    with pytest.raises(ValueError, match=r"5 entries .* \(5, 3\)"):
        model.predict(np.ones((3, 5)), action_masks=np.ones((5, 3)))
    with pytest.raises(ValueError, match="discrete actions"):
        PCL("MlpPolicy", "Pendulum-v1").predict(np.zeros(3), action_masks=[1])


@pytest.mark.parametrize("policy", ["MlpPolicy", "MlpLstmPolicy"])
def test_contribs_evaluation_tools(policy, tmp_path):
    env = make_vec_env(lambda: Offers(spaces.Discrete(3), pay=[9, 1, 1], chance=[0, 0.5, 1]), 2, seed=0)
    callback = MaskableEvalCallback(env, eval_freq=40, best_model_save_path=str(tmp_path), verbose=0)
    PCL(policy, Offers(spaces.Discrete(3)), seed=0).learn(120, callback)
    assert callback.last_mean_reward == 3
    assert evaluate_policy(PCL.load(tmp_path / "best_model"), env, 10, deterministic=False) == (3, 0)


@pytest.mark.parametrize("algorithm", [PCL, REINFORCE])
def test_masking_can_be_switched_off_and_on(algorithm):
    env = Offers(spaces.Discrete(5), strict=False)
    model = algorithm("MlpPolicy", env, seed=0).learn(60, use_masking=False)
    assert env.broken > 10
    env.broken, env.strict = 0, True
    model.learn(90, reset_num_timesteps=False)
    if algorithm is PCL:
        episodes = Episodes.from_replay_buffer(model.replay_buffer)
        assert episodes.action_masks[:60].all()
        np.testing.assert_array_equal(episodes.action_masks[60:], step_observations(episodes)[60:])


def not_implemented(*_):
    raise NotImplementedError


@pytest.mark.parametrize(
    ("get_attr", "env_method"),
    [
        (not_implemented, not_implemented),
        (lambda *_: None, lambda *_: None),
        (lambda *_: [None] * 2, lambda *_: [None] * 2),
        (lambda *_: [None] * 2, lambda *_: []),
        (lambda *_: [None] * 2, not_implemented),
        (lambda *_: [None] * 2, lambda self, name: [getattr(self, name)()] * 2),
    ],
)
def test_a_hand_written_vec_env_with_stubs_trains(get_attr, env_method):
    def constructor(self):
        self.num_envs, self.observation_space, self.action_space = 2, spaces.Box(0, 1, (1,)), spaces.Discrete(2)
        self.render_mode, self._seeds = None, [None] * 2

    observations = np.zeros((2, 1), np.float32)
    methods = dict.fromkeys(VecEnv.__abstractmethods__, lambda *_: None) | {
        "__init__": constructor,
        "reset": lambda _: observations,
        "step_wait": lambda _: (observations, np.ones(2), np.ones(2, bool), [{}, {}]),
        "get_attr": get_attr,
        "env_method": env_method,
    }
    model = PCL("MlpPolicy", type("HandWritten", (VecEnv,), methods)(), learning_starts=0).learn(48)
    assert model.logger.name_to_value["train/n_updates"] > 0
    assert Episodes.from_replay_buffer(model.replay_buffer).action_masks is None


def test_a_bug_in_action_masks_is_not_taken_for_having_none():
    env = Offers(spaces.Discrete(2), strict=False)
    env.action_masks = lambda: env.misspelt
    with pytest.raises(AttributeError, match="misspelt"):
        PCL("MlpPolicy", env).learn(10)


@pytest.mark.slow
def test_offline_an_action_that_is_rarely_on_offer_is_taken_when_it_is():
    # It is 1% of the logged actions, far below min_support unless the clone of the logger sees the masks.
    env = Offers(spaces.Discrete(3), pay=[0, 1, 2], chance=[1, 1, 0.03], shown=False)
    model = PCL.from_episodes("MlpPolicy", Episodes.collect(None, env, 700, seed=0), seed=0).learn_offline()
    assert best_legal(model, [[1, 1, 1], [1, 1, 0], [1, 0, 0]]) == [2, 1, 0]


def test_offline_a_mask_outranks_what_the_logs_support():
    space = spaces.MultiDiscrete([3, 3])
    logs = Episodes.collect(lambda _: np.full(2, np.random.randint(2)), Bandit(lambda a, *_: a[0], space), 100)
    model = PCL.from_episodes("MlpPolicy", logs, seed=0).learn_offline(60)
    for mask, wanted in [
        ([1, 0, 1, 1, 1, 1], [0, 0]),
        ([1, 0, 0, 0, 1, 0], [0, 1]),  # never logged together
        ([0, 0, 1, 0, 0, 1], [2, 2]),  # never logged at all
    ]:
        assert model.predict(np.zeros(20, int), action_masks=[mask] * 20)[0].tolist() == [wanted] * 20


@pytest.mark.parametrize("masked_env", [False, True])
@pytest.mark.parametrize("masked_logs", [False, True])
def test_demonstrations_with_and_without_masks(masked_logs, masked_env):
    logs = Episodes.collect(None, Offers(RAGGED), 10, seed=0)
    if not masked_logs:
        arrays = logs.observations, logs.actions, logs.rewards, logs.lengths, logs.terminated
        logs = Episodes(*arrays, logs.observation_space, logs.action_space)
    model = PCL("MlpPolicy", Offers(RAGGED, strict=masked_env), seed=0).add_episodes(logs)
    model.learn(120, use_masking=masked_env)
    batch = model.replay_buffer.sample(400)
    if not (masked_logs or masked_env):
        assert batch.legal is None
        return
    shown, legal = batch.observations[0][:400].bool(), batch.step_masks
    assert 0 < batch.logged < 400
    for rows, masked in ((slice(batch.logged), masked_logs), (slice(batch.logged, None), masked_env)):
        assert th.equal(legal[rows], shown[rows] | (not masked))


@pytest.mark.parametrize("n_envs", [1, 3])
def test_a_wrapped_buffer_and_its_file_keep_masks(n_envs, tmp_path):
    model = PCL("MlpPolicy", make_vec_env(lambda: Offers(RAGGED, length=7), n_envs), buffer_size=50, seed=0)
    model.add_episodes(Episodes.collect(None, Offers(RAGGED), 4, seed=0)).learn(120)
    model.save_replay_buffer(tmp_path / "buffer")
    other = PCL("MlpPolicy", Offers(RAGGED))
    other.load_replay_buffer(tmp_path / "buffer")
    for source in (model.replay_buffer, tmp_path / "buffer", other.replay_buffer):
        assert_masks_are_the_observations(source, 62)
    assert_masks_are_the_observations(other.learn(60).replay_buffer, 122)


@pytest.mark.parametrize("masked_file", [False, True])
def test_a_file_joins_demonstrations_of_the_other_kind(masked_file, tmp_path):
    def played(masked):
        return PCL("MlpPolicy", Offers(RAGGED, strict=False), seed=0).learn(30, use_masking=masked)

    played(masked_file).save_replay_buffer(tmp_path / "buffer")
    model = PCL.from_episodes("MlpPolicy", Episodes.from_replay_buffer(played(not masked_file).replay_buffer))
    model.load_replay_buffer(tmp_path / "buffer")
    masks = Episodes.from_replay_buffer(model.learn_offline(2).replay_buffer).action_masks
    assert (masks[:30].all(), masks[30:].all()) == (masked_file, not masked_file)


def test_masks_follow_into_a_wider_action_space(tmp_path):
    logs = Episodes.collect(None, Offers(spaces.Discrete(3, start=2), shown=False), 30, seed=0)
    model = PCL.from_episodes("MlpPolicy", logs, seed=0).learn_offline(30)
    model.save_replay_buffer(tmp_path / "buffer")
    before = model.action_probabilities([1], [1, 1, 0])
    model.set_env(Monitor(Offers(spaces.Discrete(9), shown=False)))
    after = model.action_probabilities([1], [0, 0, 1, 1, 0, 0, 0, 0, 0])
    np.testing.assert_allclose(after[2:5], before, atol=1e-3)

    wanted = np.pad(logs.action_masks, ((0, 0), (2, 4)))
    np.testing.assert_array_equal(Episodes.from_replay_buffer(model.replay_buffer).action_masks, wanted)
    model.load_replay_buffer(tmp_path / "buffer")
    masks = Episodes.from_replay_buffer(model.add_episodes(logs).learn(100).replay_buffer).action_masks
    np.testing.assert_array_equal(masks[:180], np.tile(wanted, (2, 1)))
    assert model.logger.name_to_value["train/loss"] < 1e3


def test_a_model_that_learned_with_masks_warns_when_it_gets_none(tmp_path):
    env = ActionMasker(Bandit(lambda action, *_: action, spaces.Discrete(3)), lambda _: [True, True, False])
    PCL("MlpPolicy", env).learn(10).save(tmp_path / "model")
    with pytest.warns(UserWarning, match="learned with action masks"):
        PCL.load(tmp_path / "model").predict(0)
    with pytest.raises(ValueError, match="True where a choice is legal"):
        PCL.load(tmp_path / "model").predict(0, action_masks=[0, 1, 2])


def test_an_attribute_that_is_no_method_masks_nothing():
    env = Bandit(lambda action, *_: action, spaces.Discrete(3))
    env.action_masks = np.array([True, True, False])
    with pytest.warns(UserWarning, match="not a method"):
        model = PCL("MlpPolicy", env, seed=0).learn(60)
    assert 2 in Episodes.from_replay_buffer(model.replay_buffer).actions
