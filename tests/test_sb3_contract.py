"""PCL among SB3's own tools, and at every place where SB3 cuts an episode without saying so."""

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium.wrappers import TransformObservation, TransformReward
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.callbacks import BaseCallback, EvalCallback, StopTrainingOnMaxEpisodes
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.envs import FakeImageEnv
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.noise import NormalActionNoise
from stable_baselines3.common.vec_env import SubprocVecEnv, VecFrameStack, VecNormalize
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from sb3_pcl import PCL
from sb3_pcl.hardware import is_small
from tests.envs import Counter


class At(BaseCallback):
    """Runs ``action(callback)`` after a given number of steps, and stops if it returns False."""

    def __init__(self, call, action):
        super().__init__()
        self.call, self.action = call, action

    def _on_step(self):
        return self.n_calls != self.call or self.action(self) is not False


def interrupt(_):
    raise KeyboardInterrupt


def second_learn(model, _):
    model.learn(13)


def new_env(model, _):
    model.set_env(make_vec_env(Counter, model.n_envs), force_reset=False)


def reloaded_buffer(model, folder):
    model.save_replay_buffer(folder / "buffer")
    model.load_replay_buffer(folder / "buffer")


def stopped_by_callback(model, _):
    model.learn(99, At(3, lambda _: False), reset_num_timesteps=False)


def interrupted(model, _):
    with pytest.raises(KeyboardInterrupt):
        model.learn(99, At(3, interrupt), reset_num_timesteps=False)


def evaluated_on_its_own_env(model, _):
    evaluate_policy(model, model.get_env(), 2)


def evaluated_during_learning(model, _):
    model.learn(20, EvalCallback(model.get_env(), eval_freq=3, verbose=0), reset_num_timesteps=False)


@pytest.mark.parametrize("n_envs", [1, 3])
@pytest.mark.parametrize(
    "cut",
    [
        second_learn,
        new_env,
        reloaded_buffer,
        stopped_by_callback,
        interrupted,
        evaluated_on_its_own_env,
        evaluated_during_learning,
    ],
)
def test_no_transition_is_invented_at_a_cut(cut, n_envs, tmp_path):
    model = PCL("MlpPolicy", make_vec_env(Counter, n_envs)).learn(13)
    cut(model, tmp_path)
    batch = model.learn(40, reset_num_timesteps=False).replay_buffer.sample(4000)
    observations = batch.observations[0]
    assert (observations[batch.successors] - observations[:4000] == th.tensor([0, 1])).all()
    assert (batch.rewards == observations[:4000, 1]).all()
    assert ((batch.alive == 0) == (batch.rewards == 9)).all()


def test_continuing_does_not_cut():
    model = PCL("MlpPolicy", Counter()).learn(3).learn(7, reset_num_timesteps=False)
    assert model.replay_buffer.trajectories().lengths.tolist() == [10]


def test_the_step_that_stops_a_run_is_kept():
    model = PCL("MlpPolicy", Counter()).learn(99, StopTrainingOnMaxEpisodes(2))
    stored = model.replay_buffer.trajectories()
    assert (stored.lengths.tolist(), stored.terminated.tolist()) == ([10, 10], [True, True])


def test_callbacks_see_sb3s_locals_and_may_edit_rewards():
    def edit(callback):
        assert {
            "self",
            "total_timesteps",
            "tb_log_name",
            "actions",
            "buffer_actions",
            "new_obs",
            "dones",
            "infos",
        } <= set(callback.locals)
        callback.locals["rewards"][:] = 77

    assert PCL("MlpPolicy", Counter()).learn(3, At(2, edit)).replay_buffer.trajectories().rewards.tolist() == [0, 77, 2]


def test_a_shared_evaluation_env_is_warned_of():
    env = Monitor(Counter())
    with pytest.warns(UserWarning, match="steps the training environment"):
        PCL("MlpPolicy", env).learn(1, [EvalCallback(env)])


def weights(model):
    return model.policy.parameters_to_vector()


@pytest.mark.parametrize("env", ["CartPole-v1", "Pendulum-v1"])
def test_the_same_seed_gives_the_same_run_however_it_is_split_or_budgeted(env):
    whole = weights(PCL("MlpPolicy", env, seed=3).learn(800))
    split = PCL("MlpPolicy", env, seed=3).learn(400).learn(400, reset_num_timesteps=False)
    np.testing.assert_array_equal(weights(split), whole)
    stopped = PCL("MlpPolicy", env, seed=3).learn(10**9, At(801, lambda _: False))
    np.testing.assert_array_equal(weights(stopped), whole)
    assert not np.array_equal(weights(PCL("MlpPolicy", env, seed=4).learn(800)), whole)


@pytest.mark.parametrize("n_envs", [3, 8, 24])
def test_the_rate_of_updates_does_not_depend_on_the_number_of_envs(n_envs):
    one, many = (PCL("MlpPolicy", make_vec_env(Counter, n), learning_starts=0).learn(480) for n in (1, n_envs))
    assert one._n_updates == many._n_updates > 0


@pytest.mark.parametrize(
    ("arguments", "updates"),
    [
        ({"train_freq": np.int64(5)}, 4),
        ({"train_freq": [5, "step"], "gradient_steps": 3}, 12),
        ({"train_freq": 5, "gradient_steps": -1}, 40),
        ({"train_freq": (2, "episode")}, 2),
        ({"gradient_steps": 0}, 0),
    ],
)
def test_train_freq_and_gradient_steps_keep_their_meanings(arguments, updates):
    assert PCL("MlpPolicy", make_vec_env(Counter, 2), learning_starts=0, **arguments).learn(40)._n_updates == updates


def test_schedules_follow_the_progress_and_never_go_below_zero():
    seen = []
    model = PCL(
        "MlpPolicy",
        Counter(),
        lambda left: seen.append(left) or left,
        ent_coef="lin_0.4",
        train_freq=30,
        learning_starts=0,
    )
    model.learn(100)
    assert seen[-4:] == pytest.approx([0.7, 0.4, 0.1, 0])
    assert model.logger.name_to_value["train/temperature"] < 1e-6


def test_tensorboard_and_the_progress_bar(tmp_path, capsys):
    PCL("MlpPolicy", Counter(length=10**6), ent_coef=0.3, tensorboard_log=str(tmp_path)).learn(400, progress_bar=True)
    events = EventAccumulator(str(tmp_path / "PCL_1")).Reload()
    assert {"train/loss", "train/entropy", "train/value", "train/learning_rate"} <= set(events.Tags()["scalars"])
    assert events.Scalars("train/temperature")[-1].value == pytest.approx(0.3)
    assert "400/400" in capsys.readouterr().out


@pytest.mark.slow
@pytest.mark.parametrize("wrap", [lambda env: env, VecNormalize])
def test_several_envs_learn(wrap):
    model = PCL("MlpPolicy", wrap(make_vec_env("Pendulum-v1", 4, seed=0)), seed=0).learn(8000)
    model.get_env().training = False
    assert evaluate_policy(model, model.get_env(), 20)[0] > -250


def test_subprocess_envs_work():
    env = make_vec_env(Counter, 2, vec_env_cls=SubprocVecEnv, vec_env_kwargs={"start_method": "fork"})
    assert PCL("MlpPolicy", env).learn(40).replay_buffer.trajectories().lengths.tolist() == [10] * 4
    env.close()


def test_vec_normalize_stores_raw_values_and_replays_normalised_ones():
    env = VecNormalize(make_vec_env(Counter, 2))
    buffer = PCL("MlpPolicy", env).learn(60).replay_buffer
    np.testing.assert_allclose(buffer.trajectories().observations[:, 1], np.tile(np.arange(11), 6), atol=1e-4)
    raw, normalised = (buffer.take(buffer.recent, np.arange(60), wrapper) for wrapper in (None, env))
    np.testing.assert_allclose(normalised.observations[0], env.normalize_obs(raw.observations[0].numpy()))
    np.testing.assert_allclose(normalised.rewards, env.normalize_reward(raw.rewards.numpy()))


@pytest.mark.parametrize(
    ("policy", "make"),
    [
        ("MlpPolicy", lambda: VecNormalize(make_vec_env("FrozenLake-v1"), norm_obs=False)),
        (
            "CnnPolicy",
            lambda: VecNormalize(make_vec_env(lambda: FakeImageEnv(screen_height=36, screen_width=36)), norm_obs=False),
        ),
        ("MlpPolicy", lambda: VecNormalize(VecFrameStack(make_vec_env("CartPole-v1"), 2))),
    ],
)
def test_wrappers_that_break_sb3s_own_storage_work(policy, make):
    assert PCL(policy, make(), learning_starts=20, batch_size=8).learn(64)._n_updates > 0


def test_frame_stacking_outside_vec_normalize_is_refused():
    with pytest.raises(ValueError, match="VecNormalize last"):
        PCL("MlpPolicy", VecFrameStack(VecNormalize(make_vec_env("CartPole-v1")), 2))


def test_action_noise_is_added_and_stays_in_bounds():
    noise = NormalActionNoise(np.full(1, 5.0), np.zeros(1))
    model = PCL("MlpPolicy", make_vec_env("Pendulum-v1", 2), action_noise=noise).learn(500)
    assert (model.replay_buffer.trajectories().actions == 1).all()


@pytest.mark.parametrize(
    "arguments",
    [
        {"gamma": 1.5},
        {"tau": 0},
        {"batch_size": 0},
        {"buffer_size": -1},
        {"path_length": 2.5},
        {"trust": 1},
        {"ent_coef": -0.1},
        {"ent_coef": "hot"},
        {"learning_rate": float("nan")},
        {"fresh_share": 2},
        {"priority_strength": -1},
        {"train_freq": (1, "week")},
        {"train_freq": 0},
        {"replay_buffer_class": HerReplayBuffer},
    ],
    ids=str,
)
def test_an_impossible_argument_is_refused_by_name(arguments):
    with pytest.raises(ValueError, match=next(iter(arguments))):
        PCL("MlpPolicy", "CartPole-v1", **arguments)


@pytest.mark.parametrize("normalize", [False, True])
@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("what", ["reward", "observation"])
def test_a_bad_number_is_refused_before_it_spoils_anything(what, bad, normalize):
    calls = iter(range(10**6))

    def spoil(value):
        return value + bad if next(calls) == 300 else value

    env = gym.make("CartPole-v1")
    env = TransformReward(env, spoil) if what == "reward" else TransformObservation(env, spoil, env.observation_space)
    model = PCL("MlpPolicy", VecNormalize(make_vec_env(lambda: env)) if normalize else env, seed=0)
    with pytest.raises(ValueError, match=f"{what} is NaN or infinite"), np.errstate(invalid="ignore"):
        model.learn(400)
    assert all(tensor.isfinite().all() for tensor in model.policy.state_dict().values())
    if not normalize:  # VecNormalize has spoiled its own statistics by now
        assert np.isfinite(weights(model.learn(100, reset_num_timesteps=False))).all()


def test_divergence_is_a_value_error():
    with pytest.raises(ValueError, match="diverged"):
        PCL("MlpPolicy", "CartPole-v1", 1e9, policy_kwargs={"optimizer_class": th.optim.SGD}).learn(1000)


def test_the_callers_dicts_and_thread_count_are_left_alone():
    policy_kwargs, threads = {"optimizer_kwargs": {}, "features_extractor_kwargs": {}}, []
    th.set_num_threads(2)
    try:
        PCL("MlpPolicy", "CartPole-v1", policy_kwargs=policy_kwargs).learn(
            1, At(1, lambda _: threads.append(th.get_num_threads()))
        )
        assert (threads, th.get_num_threads()) == ([1], 2)
    finally:
        th.set_num_threads(1)
    assert policy_kwargs == {"optimizer_kwargs": {}, "features_extractor_kwargs": {}}


def test_only_wide_or_convolutional_networks_are_worth_a_gpu():
    assert is_small(PCL("MlpPolicy", "Pendulum-v1").policy.live)
    assert not is_small(PCL("MlpPolicy", "Pendulum-v1", policy_kwargs={"net_arch": [1024, 1024]}).policy.live)
    assert not is_small(PCL("CnnPolicy", FakeImageEnv(screen_height=36, screen_width=36)).policy.live)


def test_an_infinite_budget_ends_with_its_callback():
    for train_freq in ("auto", (1, "episode")):
        model = PCL("MlpPolicy", Counter(), train_freq=train_freq).learn(np.inf, StopTrainingOnMaxEpisodes(2))
        assert model.num_timesteps == 20


def test_the_rate_and_the_temperature_can_be_set_on_a_model():
    model = PCL("MlpPolicy", Counter()).learn(128)
    model.learning_rate, model.ent_coef = 1e-4, 5.0
    logged = model.learn(32).logger.name_to_value
    assert (logged["train/learning_rate"], logged["train/temperature"]) == pytest.approx((1e-4, 5.0))


@pytest.mark.parametrize("n_envs", [1, 4])
def test_noise_and_ignored_options_survive_loading(n_envs, tmp_path):
    noise = NormalActionNoise(np.full(1, 5.0), np.zeros(1))
    PCL("MlpPolicy", make_vec_env("Pendulum-v1", 2), action_noise=noise).learn(8).save(tmp_path / "model")
    model = PCL.load(tmp_path / "model", make_vec_env("Pendulum-v1", n_envs), optimize_memory_usage=True)
    assert model.learn(8).learn(8).replay_buffer.trajectories().actions.tolist() == [[1.0]] * 16


def test_predict_keeps_to_a_mask():
    model = PCL("MlpPolicy", "Acrobot-v1")
    assert set(model.predict(np.zeros((50, 6)), action_masks=[[True, False, True]] * 50)[0]) == {0, 2}
    for masks, message in [([0, 0, 0], "no legal action"), ([1, 1], "3 entries")]:
        with pytest.raises(ValueError, match=message):
            model.predict(np.zeros(6), action_masks=masks)
