"""From logs to a policy, and onward into an environment."""

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.callbacks import CheckpointCallback, EvalCallback, StopTrainingOnMaxEpisodes
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.logger import configure
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import VecNormalize

from benchmarks.gamble import GAMBLE, START, SURE, Gamble
from sb3_pcl import PCL, Episodes, evaluate_offline, presets
from tests.envs import Bandit, Counter, Tabular, mean_return
from tests.test_spaces import IMAGE


def bandit_logs(actions, rewards, observations=None, **spaces):
    observations = np.zeros((len(rewards), 1)) if observations is None else observations
    ends = np.ones(len(rewards), bool)
    return Episodes.from_arrays(observations, np.array(actions), np.array(rewards, float), ends, ~ends, **spaces)


def train(logs, updates=300, **arguments):
    return PCL.from_episodes("MlpPolicy", logs, seed=0, **arguments).learn_offline(updates)


@pytest.mark.slow
def test_random_logs_give_a_good_policy():
    logs = [Episodes.collect(None, gym.make("CartPole-v1"), 450, seed=seed) for seed in range(3)]
    assert np.median([mean_return(train(each, None), "CartPole-v1") for each in logs]) >= 475


def test_the_policy_is_the_best_one_of_the_logged_mdp():
    env = Tabular(stochastic=True)
    model = train(Episodes.collect(None, env, 1500, seed=0), 600, gamma=0.9)
    best, _ = env.soft_optimum(gamma=0.9, temperature=1e-3)
    np.testing.assert_array_equal(model.predict(np.arange(4), deterministic=True)[0], best.argmax(1))
    assert (model.predict(np.arange(4).repeat(100))[0] == best.argmax(1).repeat(100)).mean() > 0.85


@pytest.mark.slow
def test_a_fixed_temperature_gives_the_soft_optimum_offline_too():
    env = Tabular(stochastic=True)
    model = train(Episodes.collect(None, env, 3000, seed=0), 1500, gamma=0.9, ent_coef=0.5, conservatism=0)
    pi, values = env.soft_optimum(gamma=0.9, temperature=0.5)
    np.testing.assert_allclose(model.action_probabilities(np.arange(4)), pi, atol=0.06)
    np.testing.assert_allclose(model.policy.predict_values(th.arange(4)).ravel(), values, rtol=0.06)


@pytest.mark.parametrize(("prize", "chance", "best"), [(10, 0.05, SURE), (10, 0.2, GAMBLE)])
def test_lucky_episodes_do_not_fool_it(prize, chance, best):
    model = train(Episodes.collect(None, Gamble(prize, chance), 3000, seed=0), 600)
    assert model.predict(START, deterministic=True)[0] == best


@pytest.mark.parametrize(
    "space",
    [spaces.Discrete(3, start=2), spaces.MultiDiscrete([2, 3]), spaces.MultiBinary(2), spaces.Box(-2, 4, (2,))],
    ids=str,
)
def test_each_action_space_is_learned(space):
    space.seed(1)
    best = space.sample()
    logs = Episodes.collect(None, Bandit(lambda a, *_: -np.square(np.float64(a) - best).sum(), space), 2000, seed=0)
    np.testing.assert_allclose(train(logs, 600).predict(0, deterministic=True)[0], best, atol=0.15)


def test_an_action_in_no_log_is_never_recommended():
    # Every logged action loses, so an untried one, still valued at 0, would look best.
    observations = np.random.normal(size=(200, 2))
    model = train(bandit_logs([0, 2] * 100, [-1, -2] * 100, observations, action_space=spaces.Discrete(4)))
    far_and_wide = np.random.normal(0, 30, (2000, 2))
    assert set(model.predict(far_and_wide)[0]) <= {0, 2}
    assert not model.action_probabilities(far_and_wide)[:, [1, 3]].any()
    assert model.predict(np.zeros(2), deterministic=True)[0] == 0
    assert model.predict(np.zeros(2), deterministic=True, action_masks=[0, 1, 1, 1])[0] == 2


def test_logs_larger_than_the_buffer_are_whole_and_never_evicted(tmp_path):
    logs = Episodes.collect(None, Counter(), 30, seed=0)
    model = PCL("MlpPolicy", Counter(), buffer_size=20).add_episodes(logs[:10]).add_episodes(logs[10:]).learn(300)
    model.save_replay_buffer(tmp_path / "buffer")
    model.load_replay_buffer(tmp_path / "buffer")
    stored = model.learn(100).replay_buffer.trajectories()
    assert (stored.kept, len(stored.rewards)) == (30, 320)
    np.testing.assert_array_equal(stored.observations[:330], logs.observations)

    batch = model.replay_buffer.sample(800)
    observations = batch.observations[0]
    assert (observations[batch.successors] - observations[:800] == th.tensor([0, 1])).all()
    assert np.isin(observations[:800, 0], logs.observations[:, 0]).tolist() == [True] * 400 + [False] * 400


def test_callbacks_the_logger_and_the_progress_bar_run(tmp_path, capsys):
    model = PCL.from_episodes("MlpPolicy", Episodes.collect(None, Counter(), 5, seed=0))
    model.set_logger(configure(str(tmp_path), ["csv"]))
    evaluate = EvalCallback(Monitor(Counter()), eval_freq=20, verbose=0)
    callbacks = [evaluate, CheckpointCallback(30, str(tmp_path), save_replay_buffer=True), StopTrainingOnMaxEpisodes(1)]
    model.learn_offline(60, callbacks, log_interval=25, progress_bar=True)
    assert evaluate.last_mean_reward == 45
    assert PCL.load(tmp_path / "rl_model_30_steps").num_timesteps == 30
    assert pd.read_csv(tmp_path / "progress.csv")["train/n_updates"].dropna().tolist()[-1] == 60
    assert "60/60" in capsys.readouterr().out
    assert model.get_env() is None
    assert model.learn_offline(50, lambda *_: False).num_timesteps == 1


def test_what_cannot_be_learned_offline_is_refused():
    logs = bandit_logs([0, 1], [0, 1])
    for attempt, message in [
        (lambda: PCL("MlpPolicy", "CartPole-v1").learn_offline(), "empty"),
        (lambda: train(logs, **presets.ONLINE), "replay_episodes=0"),
        (lambda: PCL.from_episodes("MlpPolicy", "logs.csv"), "Episodes"),
        (lambda: PCL.from_episodes("MlpPolicy", logs).learn(), "no environment"),
        (lambda: PCL("MlpPolicy", "CartPole-v1").add_episodes(logs), "do not fit"),
        (
            lambda: PCL("MlpPolicy", "CartPole-v1").add_episodes(bandit_logs([0, 2], [0, 1], np.zeros((2, 4)))),
            "outside",
        ),
    ]:
        with pytest.raises(ValueError, match=message):
            attempt()


def table(actions=("close", "open"), weathers=("rain", "sun")):
    rows = pd.DataFrame({"weather": np.random.choice(weathers, 300), "valve": np.random.choice(actions, 300)})
    rows["profit"] = 1.0 * ((rows.weather == weathers[1]) == (rows.valve == actions[1]))
    return Episodes.from_table(rows, observation="weather", action="valve", reward="profit", terminated=True)


@pytest.mark.parametrize("actions", [("close", "open"), (10, 20)])
def test_it_answers_in_the_tables_labels_also_after_loading(actions, tmp_path):
    train(table(actions)).save(tmp_path / "model")
    model = PCL.load(tmp_path / "model")
    assert model.predict({"weather": "sun"}, deterministic=True)[0] == actions[1]
    assert tuple(model.predict(pd.DataFrame({"weather": ["rain", "sun"]}), deterministic=True)[0]) == actions
    with pytest.raises(ValueError, match="categories"):
        model.add_episodes(table(actions, ("fog", "sun")))


@pytest.mark.parametrize(
    ("logged", "space", "best"),
    [
        ([1, 2], spaces.Discrete(5, start=-1), 2),
        ([10, 20], spaces.Discrete(25), 20),
        ([[0, 1], [1, 1]], spaces.MultiBinary(2), [1, 1]),
        (np.linspace(-0.8, 0.5, 100), spaces.Box(-1, 1, (1,)), [0.5]),
    ],
    ids=["range", "labels", "bits", "box"],
)
def test_a_wider_action_space_keeps_the_policy_and_the_logs(logged, space, best, tmp_path):
    actions = np.repeat(logged, 200 // len(logged), axis=0)
    model = train(bandit_logs(actions, actions.reshape(200, -1).sum(1)))
    model.save(tmp_path / "model")
    env = make_vec_env(lambda: Bandit(lambda action, *_: np.sum(action), space, spaces.Box(-1e-9, 1e-9, (1,))), 3)
    model.set_env(env)
    for each in (model, PCL.load(tmp_path / "model", env)):
        np.testing.assert_allclose(each.predict(np.zeros(1), deterministic=True)[0], best, atol=0.07)
    np.testing.assert_allclose(
        Episodes.from_replay_buffer(model.replay_buffer).actions.ravel(), actions.ravel(), atol=1e-6
    )
    assert model.learn(300).replay_buffer.size() == 500


@pytest.mark.slow
@pytest.mark.parametrize(
    ("logged", "space", "best"),
    [([0, 1], spaces.Discrete(3), 2), (np.linspace(-0.5, 0.2, 100), spaces.Box(-1, 1, (1,)), [1.0])],
    ids=["choices", "box"],
)
def test_fine_tuning_passes_the_logged_actions(logged, space, best):
    actions = np.repeat(logged, 200 // len(logged))
    model = train(bandit_logs(actions, actions))
    model.set_env(Bandit(lambda action, *_: np.sum(action), space))
    np.testing.assert_allclose(model.learn(14_000).predict(np.zeros(1), deterministic=True)[0], best, atol=0.05)


def test_an_environment_that_does_not_fit_is_refused_and_changes_nothing():
    model = train(bandit_logs([0.5, 2.5], [0, 1], np.zeros((2, 3))), 1)
    for env, message in [
        ("Pendulum-v1", "do not hold"),
        ("CartPole-v1", "do not fit"),
        (Bandit(None, spaces.Discrete(3), spaces.Box(0, 1, (3,))), "do not hold"),
        (VecNormalize(make_vec_env("Pendulum-v1")), "VecNormalize"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.set_env(env)
    assert (model.get_env(), model.action_space.high, model.replay_buffer.size()) == (None, 2.5, 2)


@pytest.mark.parametrize("flat", [False, True])
def test_tuple_observations_go_from_logs_to_their_environment(flat):
    logs = Episodes.collect(None, gym.make("Blackjack-v1"), 1500, seed=0)
    if flat:  # as a table holds them
        rows = np.stack(list(logs.observations.values()), 1)
        logs = Episodes(
            rows, logs.actions, logs.rewards, logs.lengths, logs.terminated, spaces.Box(0, 32, (3,)), logs.action_space
        )
    model = train(logs)
    model.set_env("Blackjack-v1")
    model.learn(400)
    assert [
        model.predict(np.array(hand) if flat else hand, deterministic=True)[0] for hand in [(20, 9, 0), (8, 9, 0)]
    ] == [0, 1]


def test_channel_last_images_are_learned_from_logs():
    lit, actions = np.random.randint(2, size=(2, 100))
    images = np.broadcast_to(255 * lit[:, None, None, None], (100, *IMAGE.shape)).astype(np.uint8)
    logs = bandit_logs(actions, lit == actions, images)
    model = PCL.from_episodes("CnnPolicy", logs, batch_size=16, min_support=0, seed=0).learn_offline(100)
    np.testing.assert_array_equal(model.predict(images, deterministic=True)[0], lit)


@pytest.mark.slow
@pytest.mark.parametrize("keep_logs", [True, False])
def test_fine_tuning_starts_from_the_offline_policy_and_does_not_collapse(keep_logs, tmp_path):
    model = train(Episodes.collect(None, gym.make("Pendulum-v1"), 50, seed=0), None)
    before = mean_return(model, "Pendulum-v1")
    model.save(tmp_path / "model")
    model = model if keep_logs else PCL.load(tmp_path / "model")
    model.set_env(make_vec_env("Pendulum-v1", 2))
    for _ in range(6):
        assert mean_return(model.learn(2000), "Pendulum-v1") > before - 30
        assert np.median([episode["r"] for episode in model.ep_info_buffer]) > -500  # at random, -1,200


# A thousand steps count as fifty, beside a thousand whose mean is 0, unless they are too far out to be told apart.
@pytest.mark.parametrize(("seen", "least", "most"), [(1, 0.035, 50 / 1050), (1000, 100, 500)])
def test_fine_tuning_hardly_moves_the_inputs_that_the_offline_policy_knows(seen, least, most):
    logs = bandit_logs([0, 1] * 500, [0, 1] * 500, np.float32([[-1], [1]] * 500), action_space=spaces.Discrete(2))
    model = train(logs, 10)
    env = Bandit(lambda *_: 0.0, model.action_space)
    model.set_env(gym.wrappers.TransformObservation(env, lambda _: np.float32([seen]), model.observation_space))
    assert least < model.learn(1000).policy.encoder.parts[0].mean.item() <= most


class Lock(gym.Env):
    """Pays once, after ten right moves in a row out of three each. A wrong one ends the episode."""

    observation_space, action_space = spaces.Discrete(11), spaces.Discrete(3)
    code = np.array([2, 0, 1, 1, 0, 2, 2, 1, 0, 1, 0])

    def reset(self, *, seed=None, options=None):
        self.state = 0
        return self.state, {}

    def step(self, action):
        right = bool(action == self.code[self.state])
        self.state += right
        return self.state, float(self.state == 10), not right or self.state == 10, False, {}

    def predict(self, observation, state=None, episode_start=None, deterministic=False):
        return self.code[observation], None


@pytest.mark.slow
def test_ten_demonstrations_crack_a_sparse_reward():
    demonstrations = Episodes.collect(Lock(), Lock(), 10, seed=0)
    assert mean_return(PCL("MlpPolicy", Lock(), seed=0).learn(4000), Lock) == 0
    assert mean_return(PCL("MlpPolicy", Lock(), seed=0).add_episodes(demonstrations).learn(2000), Lock) == 1


@pytest.mark.parametrize("space", [spaces.MultiBinary(2), spaces.MultiDiscrete([2, 3])], ids=str)
def test_a_combination_in_no_log_is_never_recommended(space, tmp_path):
    # Each switch pays, but they were never on together.
    actions, observations = np.array([[0, 0], [1, 0], [0, 1]] * 100), np.random.normal(size=(300, 1))
    train(bandit_logs(actions, actions @ [1, 2], observations, action_space=space)).save(tmp_path / "model")
    for env in (None, Bandit(None, spaces.MultiDiscrete([3, 3]), spaces.Box(-9, 9, (1,)))):
        model = PCL.load(tmp_path / "model", env)
        for deterministic in (True, False):
            assert np.unique(model.predict(observations, deterministic=deterministic)[0], axis=0).tolist() == [[0, 1]]


def numbers(observation=("x", "y"), action=("a", "b"), **renamed):
    rows = pd.DataFrame(np.random.rand(9, 5), columns=[*"xyzab"]).rename(columns=renamed).assign(reward=1.0)
    box = spaces.Box(0, 1, (2,))
    return Episodes.from_table(
        rows, observation=[*observation], action=[*action], reward="reward", terminated=True, action_space=box
    )


def test_logs_whose_columns_mean_something_else_are_refused():
    model = PCL.from_episodes("MlpPolicy", numbers()).add_episodes(numbers("XY", x="X", y="Y"))
    for other in (numbers(action="ba"), numbers("yz"), numbers("YX", x="X", y="Y")):
        with pytest.raises(ValueError, match="model's order"):
            model.add_episodes(other)
    assert model.replay_buffer.size() == 18


@pytest.mark.filterwarnings("ignore:The actions 0, 1")
@pytest.mark.parametrize(
    ("actions", "space", "best"), [(("a", "b"), spaces.Discrete(2), 1), ((10, 20), spaces.Discrete(21), 20)]
)
def test_logs_and_buffers_from_before_the_environment_still_fit(actions, space, best, tmp_path):
    logs = table(actions)
    model = train(logs)
    model.save(tmp_path / "model"), model.save_replay_buffer(tmp_path / "buffer")
    model = PCL.load(tmp_path / "model", Bandit(None, space, spaces.Box(0, 1, (2,))))
    model.load_replay_buffer(tmp_path / "buffer")
    stored = Episodes.from_replay_buffer(model.add_episodes(logs).replay_buffer)
    np.testing.assert_array_equal(stored.actions == best, np.tile(logs.actions == 1, 2))
    assert model.predict({"weather": "sun"}, deterministic=True)[0] == best


def test_weights_for_another_action_range_are_refused(tmp_path):
    model = train(bandit_logs([-1.5, 1.2], [0, 1], np.zeros((2, 3))), 1)
    model.save(tmp_path / "model")
    model.set_env("Pendulum-v1")
    with pytest.raises(ValueError, match="These weights are for"):
        model.set_parameters(tmp_path / "model")


def test_loading_a_buffer_keeps_demonstrations(tmp_path):
    PCL("MlpPolicy", Counter()).learn(7).save_replay_buffer(tmp_path / "buffer")
    model = PCL("MlpPolicy", Counter()).add_episodes(Episodes.collect(None, Counter(), 2, seed=0))
    model.load_replay_buffer(tmp_path / "buffer")
    assert model.replay_buffer.trajectories().lengths.tolist() == [10, 10, 7]


def test_a_table_of_states_meets_its_discrete_environment_reproducibly():
    logs, runs = bandit_logs([0, 3], [0, 1], np.array([[0.0], [5.0]])), []
    for _ in range(2):
        model = train(logs, 1)
        model.set_env("FrozenLake-v1")
        runs.append(model.learn(50).replay_buffer.trajectories().observations)
    np.testing.assert_array_equal(*runs)
    assert [model.predict(states)[0].shape for states in (3, np.array([3]), np.array([3, 4]))] == [(), (1,), (2,)]


def test_a_mask_leaves_the_best_legal_logged_combination():
    actions = np.array([[0, 0], [1, 1], [2, 2]] * 60)
    model = train(bandit_logs(actions, [-5, 1, 2] * 60))
    assert model.predict(np.zeros(1), deterministic=True, action_masks=[1, 1, 0, 1, 1, 1])[0].tolist() == [1, 1]


def test_the_combinations_that_are_kept_favour_no_level():
    actions = np.random.randint(2, size=(4000, 20))
    model = train(bandit_logs(actions, actions[:, 0], action_space=spaces.MultiBinary(20)), 50)
    assert model.predict(np.zeros(1), deterministic=True)[0][0] == 1


@pytest.mark.filterwarnings("ignore:The actions 0, 1")
def test_labels_in_another_order_are_refused_after_set_env_too():
    rows = pd.DataFrame({"x": [0.0, 1.0], "v": ["open", "close"], "r": [1, 0]})
    columns = {"observation": "x", "action": "v", "reward": "r", "terminated": True}
    model = train(Episodes.from_table(rows, **columns, categories={"v": ["open", "close"]}), 1)
    model.set_env(Bandit(None, spaces.Discrete(2), spaces.Box(0, 1, (1,))))
    for use in (model.add_episodes, lambda logs: evaluate_offline(model, logs)):
        with pytest.raises(ValueError, match="another order"):
            use(Episodes.from_table(rows, **columns))


def test_a_verdict_counts_no_further_than_the_tables_time_limit(tmp_path):
    # Keeping pays 1 a step and selling pays 20 once, so within 18 steps keeping for ever is the worse.
    waits = np.random.geometric(0.5, 300).clip(max=9)
    rows = [(run, 0.0, t == wait - 1) for run, wait in enumerate(waits) for t in range(wait)]
    rows = pd.DataFrame(rows, columns=["run", "x", "sells"]).assign(
        a=lambda r: 1 * r.sells, pay=lambda r: 1 + 19 * r.sells
    )
    Episodes.from_table(rows, observation="x", action="a", reward="pay", episode="run", time_limit=18).save(
        tmp_path / "logs"
    )

    class Keeper:
        def predict(self, observation, **_):
            return np.zeros(len(observation), int), None

    report = evaluate_offline(Keeper(), Episodes.load(tmp_path / "logs")[:250], gamma=0.99)
    assert (report.horizon, report.estimate) == (18, pytest.approx((1 - 0.99**18) / 0.01, rel=0.05))
    assert report.verdict != "better"
