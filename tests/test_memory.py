"""LSTM policies: replay must remember what acting did, and nothing from another episode."""

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

from sb3_pcl import PCL, Episodes, presets
from tests.envs import Bandit, mean_return
from tests.test_buffer import Feeder
from tests.test_masks import Offers, entries_of, sizes_of

ACTION_SPACES = [
    spaces.Discrete(3, start=-1),
    spaces.MultiDiscrete([2, 4], start=[3, 0]),
    spaces.MultiBinary(2),
    spaces.Box(-2, 6, (2,)),
]
SMALL = {"lstm_hidden_size": 8, "net_arch": [16]}


class Noise(gym.Env):
    """Random observations and rewards, in episodes of random length that end in either way."""

    observation_space = spaces.Box(-1, 1, (3,))

    def __init__(self, action_space=ACTION_SPACES[0], longest=9, shortest=1):
        self.action_space, self.lengths = action_space, (shortest, longest + 1)

    def _observe(self):
        return np.float32(self.np_random.uniform(-1, 1, 3))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left, self.terminates = self.np_random.integers(*self.lengths), self.np_random.random() < 0.5
        return self._observe(), {}

    def step(self, action):
        self.left -= 1
        over = not self.left
        return self._observe(), self.np_random.random(), over and self.terminates, over and not self.terminates, {}


class Recall(gym.Env):
    """A bit is shown at the start, and the last action must repeat it."""

    observation_space, action_space = spaces.Box(-1, 1, (2,)), spaces.Discrete(2)

    def __init__(self, delay=4):
        self.delay = delay

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.bit, self.t = int(self.np_random.integers(2)), 0
        return np.float32([2 * self.bit - 1, 0]), {}

    def step(self, action):
        over, self.t = self.t == self.delay, self.t + 1
        return np.float32([0, self.t == self.delay]), float(over and action == self.bit), over, False, {}


class Rotation(gym.Env):
    """Nothing is shown. An action pays if it is the one after the last, of three in a circle."""

    observation_space, action_space = spaces.Discrete(1), spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        self.last, self.t = 2, 0
        return 0, {}

    def step(self, action):
        reward, self.last, self.t = float(action == (self.last + 1) % 3), action, self.t + 1
        return 0, reward, self.t == 6, False, {}


def scrambled(env, layers=1, burn_in=32, **options):
    """A model that never learns, and whose answers depend clearly on its memory."""
    policy_kwargs = SMALL | {"n_lstm_layers": layers, "burn_in": burn_in}
    model = PCL("MlpLstmPolicy", env, gradient_steps=0, policy_kwargs=policy_kwargs, seed=0, **options)
    for parameter in model.policy.live.parameters():
        parameter.data.normal_(0, 0.5)
    model.policy.follow_live(1.0, 1.0)
    model.policy.calibration.temperature = 0.3
    return model


def told(state, action, space):
    """The state, had ``predict`` answered with this action."""
    if isinstance(space, spaces.Box):
        cue = 2 * (action - space.low) / (space.high - space.low) - 1
    else:
        cue = np.isin(np.arange(sizes_of(space).sum()), entries_of(action, space))
    return *state[:2], np.float32([[[*cue, 1]]])


def answers(model, observation, state):
    value = model.policy.predict_values(th.as_tensor(observation)[None], state)
    return np.append(model.action_probabilities(observation, state=state), value)


def step_by_step(model, observations, actions, state=None):
    """pi and V at each observation of one episode, through the calls that a user would make."""
    rows = [answers(model, observations[0], state)]
    for observation, action, following in zip(observations, actions, observations[1:], strict=False):
        state = told(model.predict(observation, state)[1], action, model.action_space)
        rows.append(answers(model, following, state))
    return np.array(rows)


@th.no_grad()
def all_at_once(model, batch):
    policy = model.policy
    inputs = policy.batch_inputs(batch)
    return th.cat((policy.logits(inputs).softmax(2).flatten(1), policy.values(inputs, None)), 1).numpy()


def runs_of(batch):
    return np.split(np.arange(len(batch.linked)), np.flatnonzero(batch.linked == 0)[:-1] + 1)


def assert_replay_is_a_plain_loop(model, batch):
    replayed, observations = all_at_once(model, batch), batch.observations[0].numpy()
    actions = model.policy.codec.decode(batch.actions.numpy())
    for run in runs_of(batch):
        rows, state = [*run, int(batch.successors[run[-1]])], None
        if batch.under_way[run[0]]:
            state = tuple(map(np.zeros_like, model.predict(observations[0])[1]))
            state[2][..., -1] = 1
        np.testing.assert_allclose(
            replayed[rows], step_by_step(model, observations[rows], actions[run], state), atol=1e-4
        )


@settings(max_examples=20)
@given(
    st.sampled_from(ACTION_SPACES),
    st.integers(1, 2),
    st.integers(1, 3),
    st.integers(5, 60),
    st.integers(1, 20),
    st.booleans(),
)
def test_replayed_windows_equal_a_plain_loop(space, layers, n_envs, capacity, longest, with_logs):
    model = scrambled(make_vec_env(lambda: Noise(space, longest), n_envs), layers, buffer_size=capacity)
    if with_logs:
        model.add_episodes(Episodes.collect(None, Noise(space, longest), 3, seed=0))
    model.learn(25).learn(25)  # the second call cuts the open episodes
    assert_replay_is_a_plain_loop(model, model.replay_buffer.sample(16, path_length=4, burn_in=4))


def test_whole_episodes_and_the_newest_steps_equal_a_plain_loop():
    model = scrambled(make_vec_env(Noise, 2), buffer_size=40).add_episodes(Episodes.collect(None, Noise(), 3))
    buffer = model.learn(60).replay_buffer
    assert_replay_is_a_plain_loop(model, buffer.sample_episodes(6, None, 0.5, 0.0))
    newest = buffer.newest(since=50, burn_in=4, env=None)
    assert (len(newest.weights), newest.weights.sum()) == (18, 10)
    assert_replay_is_a_plain_loop(model, newest)


def test_the_loggers_clone_has_a_memory_of_its_own_in_both_paths():
    logs = Episodes.collect(lambda observation: int(observation[0] > 0), Noise(), 40)
    model = PCL.from_episodes("MlpLstmPolicy", logs, policy_kwargs=SMALL | {"n_lstm_layers": 2}, batch_size=32, seed=0)
    model.learn_offline(2).policy.calibration.temperature = 0.3
    assert model.predict(np.zeros(3))[1][0].shape == (4, 1, 8)
    assert_replay_is_a_plain_loop(model, model.replay_buffer.sample(32, path_length=8, burn_in=8))


@pytest.mark.parametrize("space", ACTION_SPACES, ids=str)
def test_predict_tells_its_memory_the_action_that_it_gave(space):
    model, state = scrambled(Noise(space)), None
    for observation in np.random.uniform(-1, 1, (5, 3)):
        action, state = model.predict(observation, state)
        np.testing.assert_allclose(state[2], told(state, action, space)[2], atol=1e-6)


@given(st.integers(1, 3), st.integers(5, 200), st.sampled_from([0.0, 0.05, 0.3]), st.integers(1, 8), st.integers(0, 99))
def test_a_step_counts_just_when_its_past_is_in_the_window(n_envs, capacity, end_chance, burn_in, seed):
    feeder = Feeder(capacity, n_envs).play(seed, 50, end_chance)
    earliest = {episode: step for episode, step, _ in reversed(feeder.stored())}
    batch = feeder.buffer.sample(40, path_length=4, burn_in=burn_in)
    steps = batch.observations[0].tolist()
    for run in runs_of(batch):
        episode, first = steps[run[0]]
        assert [steps[row] for row in run] == [[episode, first + later] for later in range(len(run))]
        assert batch.under_way[run].tolist() == [steps[row][1] > 0 for row in run]
        counts = [first == earliest[episode] or later >= burn_in for later in range(len(run))]
        assert (batch.weights[run] > 0).tolist() == counts


@pytest.mark.parametrize("space", ACTION_SPACES, ids=str)
def test_the_collector_remembers_each_episode_and_no_other(space):
    env = make_vec_env(lambda: Noise(space, longest=6), 2)
    model, states = scrambled(env, layers=2, random_share=0.5), [None, None]

    def compare(collector, _):
        for index in range(2):
            _, state = model.predict(model._last_obs[index], states[index])
            for theirs, ours in zip(collector["memory"].tensors()[:2], state, strict=False):
                np.testing.assert_allclose(theirs[:, index], ours[:, 0], atol=1e-5)
            states[index] = None if collector["dones"][index] else told(state, collector["actions"][index], space)
        return True

    model.learn(30, compare).learn(10, compare, reset_num_timesteps=False)
    states[:] = None, None
    model.learn(14, compare)
    env.reset()  # behind the model's back
    states[:] = None, None
    model.learn(14, compare, reset_num_timesteps=False)


def test_episode_start_clears_its_own_rows_only():
    model, (first, second) = scrambled(Noise(), layers=2), np.random.uniform(-1, 1, (2, 3, 3))
    _, state = model.predict(first)
    kept = [part.copy() for part in state]
    fresh, carried, mixed = (
        model.predict(second, *memory, deterministic=True)[1]
        for memory in ((None, None), (state, None), (state, np.array([True, False, True])))
    )
    assert np.abs(fresh[0] - carried[0]).max((0, 2)).min() > 0.01
    for part in range(3):
        np.testing.assert_array_equal(mixed[part][:, [0, 2]], fresh[part][:, [0, 2]])
        np.testing.assert_array_equal(mixed[part][:, 1], carried[part][:, 1])
        np.testing.assert_array_equal(state[part], kept[part])


def test_gradients_go_back_32_steps_and_stay_within_the_episode():
    model = PCL("MlpLstmPolicy", Noise(longest=90, shortest=70), gradient_steps=0, seed=0).learn(400)
    policy = model.policy
    batch = model.replay_buffer.sample(512, **policy.window_options(model.path_length))
    inputs = policy.batch_inputs(batch)
    observations = inputs.observations.requires_grad_()
    values = policy.estimates(policy.live, inputs).values
    # The first step that counts has the shortest past.
    runs = [run for run in runs_of(batch) if batch.under_way[run[0]] and batch.weights[run].any()]
    assert len(runs) > 5
    for run in runs[:4]:
        row = run[np.flatnonzero(batch.weights[run])[0]]
        sizes = th.autograd.grad(values[row], observations, retain_graph=True)[0].norm(dim=1)
        assert sizes.nonzero().ravel().tolist() == list(range(run[0], row + 1))
        assert row - run[0] >= 32
        assert sizes[row - 32] > 1e-4 * sizes[row]


@pytest.mark.slow
def test_recall_is_learned_online():
    model = PCL("MlpLstmPolicy", Recall(), seed=0).learn(3000)
    assert mean_return(model, Recall, 40) > 0.9  # chance gives 0.5


@pytest.mark.slow
def test_recall_is_learned_from_logs_and_the_clone_recalls_too():
    env = Recall()
    logs = Episodes.collect(lambda _: env.bit ^ (np.random.random() < 0.1), env, 200, seed=0)
    options = {"batch_size": 64, "min_support": 0.5, "policy_kwargs": {"lstm_hidden_size": 16}}
    model = PCL.from_episodes("MlpLstmPolicy", logs, seed=0, **options).learn_offline(150)
    assert mean_return(model, Recall, 40) > 0.9

    # With no preference of its own left, the policy is whatever the clone supports.
    for parameter in model.policy.average.tower.head.parameters():
        parameter.zero_()
    assert evaluate_policy(model, make_vec_env(Recall, 40, seed=0), 40, deterministic=False)[0] > 0.85


@pytest.mark.slow
def test_the_last_action_is_remembered():
    model = PCL("MlpLstmPolicy", Rotation(), seed=0).learn(2000)
    assert mean_return(model, Rotation, 1) >= 5
    # It also carries on from actions that it would not have chosen.
    probabilities = step_by_step(model, np.zeros(5, int), [1, 0, 2, 1])[:, :3]
    assert probabilities.argmax(1).tolist() == [0, 2, 1, 0, 2]


@pytest.mark.parametrize(
    ("policy", "space"),
    [
        ("MlpLstmPolicy", spaces.MultiDiscrete([2, 3])),
        ("CnnLstmPolicy", spaces.Box(0, 1, (5, 5, 2), bool)),
        ("CnnLstmPolicy", spaces.Box(0, 255, (36, 36, 1), np.uint8)),
        ("MultiInputLstmPolicy", spaces.Dict(a=spaces.Discrete(3), b=spaces.Box(0, 255, (6, 6, 3), np.uint8))),
        ("MultiInputLstmPolicy", spaces.Tuple([spaces.Discrete(3), spaces.Box(0, 1, (2,))])),
    ],
    ids=str,
)
def test_each_policy_trains_saves_and_loads(policy, space, tmp_path):
    env = Bandit(lambda action, *_: action, spaces.Discrete(2), space)
    policy_kwargs = SMALL | {"n_lstm_layers": 2, "burn_in": 5}
    model = PCL(policy, env, learning_starts=0, batch_size=32, policy_kwargs=policy_kwargs, seed=0).learn(32)
    model.save(tmp_path / "model")
    model.policy.save(tmp_path / "policy")
    observation = space.sample()
    _, state = model.predict(observation)
    loaded = PCL.load(tmp_path / "model", env)
    for other in (loaded.policy, type(model.policy).load(str(tmp_path / "policy"))):
        assert other.burn_in == 5
        np.testing.assert_array_equal(
            other.action_probabilities(observation, state=state), model.action_probabilities(observation, state=state)
        )
    loaded.learn(16, reset_num_timesteps=False)


def test_a_run_resumes_within_an_episode(tmp_path):
    model = scrambled(make_vec_env(Noise, 2)).learn(10)
    model.save(tmp_path / "model")
    loaded = PCL.load(tmp_path / "model", model.env, force_reset=False).learn(10, reset_num_timesteps=False)
    assert loaded.num_timesteps == 20


def test_weights_that_bring_a_clone_can_be_set_between_two_parts_of_a_run():
    options = {"policy_kwargs": SMALL, "batch_size": 32}
    offline = PCL.from_episodes("MlpLstmPolicy", Episodes.collect(None, Noise(), 5), **options)
    offline.policy.support = offline.policy.make_support()
    model = PCL("MlpLstmPolicy", Noise(), **options).learn(5)
    model.set_parameters(offline.get_parameters())
    assert model.learn(5, reset_num_timesteps=False).num_timesteps == 10


@pytest.mark.parametrize("preset", ["PAPER", "TRUST_PCL", "ONLINE", "ONLINE_OFFLINE"])
def test_the_presets_train_the_lstm(preset):
    model = PCL("MlpLstmPolicy", make_vec_env(Noise, 2), seed=0, **getattr(presets, preset) | {"learning_starts": 0})
    before = [parameter.clone() for parameter in model.policy.live.parameters()]
    model.learn(60)
    for old, new in zip(before, model.policy.live.parameters(), strict=True):
        assert new.isfinite().all() and not th.equal(old, new)


def test_masks_and_memory_work_together_offline():
    env = Offers(spaces.MultiDiscrete([2, 3]))
    model = PCL.from_episodes("MlpLstmPolicy", Episodes.collect(None, env, 20), policy_kwargs=SMALL, batch_size=32)
    model.learn_offline(5).set_env(env)
    assert len(Episodes.collect(model.learn(100), env, 5)) == 5  # the environment refuses a masked action


def test_evaluate_policy_carries_the_state():
    model, env = scrambled(Noise()), Noise(longest=20)
    taken = []
    env.step = lambda action, step=env.step: (taken.append(int(action)), step(action))[1]
    evaluate_policy(model, make_vec_env(lambda: env, seed=3), 4)
    theirs, taken[:] = taken.copy(), []
    for episode in range(4):
        (observation, _), state, over = env.reset(seed=None if episode else 3), None, False
        while not over:
            action, state = model.predict(observation, state, deterministic=True)
            observation, _, *ends, _ = env.step(action)
            over = any(ends)
    assert taken == theirs


@pytest.mark.parametrize(
    ("logged", "wider", "kept"),
    [
        (spaces.Discrete(3), spaces.Discrete(3), [0, 1, 2]),
        (spaces.Discrete(2, start=1), spaces.Discrete(5, start=-1), [2, 3]),
        (spaces.MultiDiscrete([2, 2]), spaces.MultiDiscrete([3, 4], start=[0, -1]), [0, 1, 5, 6]),
        (spaces.MultiBinary(2), spaces.MultiDiscrete([2, 3]), [0, 1, 3, 4]),
        (spaces.Box(-1, 2, (2,)), spaces.Box(np.float32([-2, -1]), np.float32([2, 3])), None),
    ],
    ids=str,
)
def test_set_env_keeps_what_the_memory_makes_of_each_action(logged, wider, kept):
    logs = Episodes.collect(None, Noise(logged, longest=6, shortest=6), 8, seed=0)
    model = PCL.from_episodes("MlpLstmPolicy", logs, policy_kwargs=SMALL, batch_size=32, seed=0)
    model.policy.load_state_dict(scrambled(Noise(logged)).policy.state_dict())
    model.policy.support = model.policy.make_support()
    model.policy.support.logged[:] = 1
    model.policy.support.threshold.fill_(-100)
    model.policy.calibration.caution = 1.0

    def remembered():
        """The LSTMs' states after an episode, and the trunk's input in a window that starts within one."""
        state = None
        for observation, action in zip(logs.observations, logs.actions[:6], strict=False):
            state = told(model.predict(observation, state)[1], action, model.action_space)
        window = model.replay_buffer.take(model.replay_buffer.kept, np.arange(2, 6))
        features = model.policy.average.extractor(model.policy.batch_inputs(window))
        return state[1], features, model.action_probabilities(logs.observations[6], state=state).ravel()

    before = remembered()
    model.set_env(Noise(wider))
    after = remembered()
    np.testing.assert_allclose(after[0], before[0], atol=1e-4)
    if kept:  # in a Box, a window's unknown first action is the centre, which has moved
        np.testing.assert_allclose(after[1], before[1], atol=1e-4)
        np.testing.assert_allclose(after[2][kept], before[2], atol=1e-4)
    model.learn(70)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda state: (state[:2], None), r"shapes \[\(1, 2, 8\)"),
        (lambda state: ([part[:, :1] for part in state], None), "as many observations"),
        (lambda state: (state[0], None), "Pass None to start"),
        (lambda state: (True, None), "Pass None to start"),  # meant for `deterministic`
        (lambda state: (state, [True] * 3), "each of 2 observations"),
    ],
)
def test_a_bad_state_is_refused(spoil, message):
    model, observations = scrambled(Noise()), np.zeros((2, 3))
    with pytest.raises(ValueError, match=message):
        model.predict(observations, *spoil(model.predict(observations)[1]))


@pytest.mark.parametrize(
    "wrong", [{"lstm_hidden_size": 0}, {"n_lstm_layers": 1.5}, {"burn_in": -1}, {"enable_critic_lstm": True}], ids=str
)
def test_bad_arguments_are_refused_by_name(wrong):
    with pytest.raises(ValueError, match=next(iter(wrong))):
        PCL("MlpLstmPolicy", Noise(), policy_kwargs=wrong)
