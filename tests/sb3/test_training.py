"""SB3's algorithms, wrappers and helpers, each for a few tiny updates and with no glue."""

from contextlib import closing
from functools import partial

import numpy as np
import pytest
import torch
from gymnasium import spaces
from mpe2 import simple_spread_v4
from sb3_contrib import MaskablePPO
from sb3_contrib.common.maskable.evaluation import evaluate_policy as evaluate_masked
from stable_baselines3 import A2C, DQN, PPO, SAC
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.logger import configure
from stable_baselines3.common.vec_env import (
    VecFrameStack,
    VecMonitor,
    VecNormalize,
    VecVideoRecorder,
)

import supersuit_next as sn
from supersuit_next import sb3
from tests.reference import assert_same
from tests.sb3.toys import Masked
from tests.toys import Toy

ON_POLICY = {"n_steps": 8, "batch_size": 24, "n_epochs": 1}
OFF_POLICY = {"learning_starts": 24, "batch_size": 16, "buffer_size": 600, "train_freq": 4}
IMAGE = spaces.Box(0, 255, (36, 36, 3), np.uint8)

spread = partial(simple_spread_v4.parallel_env, max_cycles=5)
dying = partial(Toy, length=(4, 8), lives="random")
one_dies = partial(Toy, agents=2, length=6, lives={"agent_1": (0, 2)})


def weights(model):
    return torch.nn.utils.parameters_to_vector(model.policy.parameters()).detach().clone()


def train(algorithm, envs, policy="MlpPolicy", settings=ON_POLICY, **learning):
    """Learn for 24 steps of every row, and check that the weights moved and episodes ended."""
    model = algorithm(policy, envs, seed=0, device="cpu", **settings)
    before = weights(model)
    model.learn(24 * envs.num_envs, **learning)
    assert weights(model).isfinite().all() and not torch.equal(weights(model), before)
    assert model.ep_info_buffer
    return model


def test_ppo_learns_the_same_weights_on_any_worker_count(workers):
    found = []
    for backend in ({}, {**workers, "num_workers": 1}, workers):
        with closing(sb3.make_vec(spread, 3, **backend)) as envs:
            found.append(weights(train(PPO, envs)))
    assert torch.equal(found[0], found[1]) and torch.equal(found[0], found[2])


@pytest.mark.parametrize(
    ("algorithm", "factory", "policy", "settings"),
    [
        (A2C, spread, "MlpPolicy", {}),
        (SAC, partial(spread, continuous_actions=True), "MlpPolicy", OFF_POLICY),
        (PPO, partial(spread, continuous_actions=True), "MlpPolicy", ON_POLICY),
        (PPO, partial(dying, observation_space=spaces.Discrete(5)), "MlpPolicy", ON_POLICY),
        (PPO, partial(dying, observation_space=IMAGE), "CnnPolicy", ON_POLICY),
        (
            PPO,
            partial(dying, observation_space=spaces.Dict(image=IMAGE, kind=spaces.Discrete(3))),
            "MultiInputPolicy",
            ON_POLICY,
        ),
    ],
    ids=["A2C", "SAC", "Gaussian", "Discrete", "CnnPolicy", "MultiInputPolicy"],
)
def test_algorithms_and_policies(algorithm, factory, policy, settings):
    train(algorithm, sb3.make_vec(factory, 2), policy, settings)


@pytest.mark.parametrize(
    ("where", "policy", "action_space"),
    [
        ("observation", "MultiInputPolicy", None),
        ("info", "MlpPolicy", spaces.MultiDiscrete([2, 4])),
    ],
)
def test_maskable_ppo_takes_no_illegal_action(workers, where, policy, action_space):
    with closing(sb3.make_vec(partial(Masked, where, action_space), 2, **workers)) as envs:
        model = train(MaskablePPO, envs, policy)
        assert len({episode["l"] for episode in model.ep_info_buffer}) > 3  # agents died
        assert evaluate_masked(model, envs, 6)[0] > 0
        with pytest.raises(sn.EnvError, match="illegal"):
            model.learn(100, use_masking=False)


def test_time_limits_are_bootstrapped_and_deaths_are_not():
    envs = sb3.make_vec(one_dies)
    buffer = train(DQN, envs, settings=OFF_POLICY).replay_buffer
    assert np.argwhere(buffer.dones[:6]).tolist() == [[1, 1], [5, 0]]
    assert np.argwhere(buffer.timeouts[:6]).tolist() == [[5, 0]]
    assert not np.array_equal(buffer.next_observations[5, 0], buffer.observations[6, 0])
    assert buffer.next_observations[1, 1].any() and not buffer.observations[2, 1].any()


def test_episode_statistics_are_logged(tmp_path):
    model = PPO("MlpPolicy", sb3.make_vec(one_dies, 3), device="cpu", **ON_POLICY)
    model.set_logger(configure(str(tmp_path), ["csv"]))
    model.learn(24 * 6).logger.close()
    logged = np.genfromtxt(tmp_path / "progress.csv", delimiter=",", names=True, deletechars="")
    assert logged["rollout/ep_len_mean"][-1] == 4  # 6 and 2, with no padding
    assert logged["rollout/ep_rew_mean"][-1] > 4


def test_vec_monitor_normalize_and_frame_stack():
    monitor = VecMonitor(sb3.SB3VecEnv(sn.make_vec(spread, 2, autoreset_mode="SameStep")))
    normalize = VecNormalize(monitor)
    train(PPO, VecFrameStack(normalize, 3))
    assert monitor.episode_count == 4 * 6
    normalize.step(np.zeros(6, int))
    assert not normalize.returns.any()  # dones masked every row, which integers would not


@pytest.mark.parametrize("done_signal", ["once", "sticky"])
def test_evaluation_reports_real_episodes_and_raw_rewards(done_signal):
    make = partial(sb3.make_vec, one_dies, done_signal=done_signal)
    model = train(PPO, VecFrameStack(VecNormalize(make(3)), 2))
    envs = VecFrameStack(VecNormalize(make()), 2)
    returns, lengths = evaluate_policy(model, envs, 4, return_episode_rewards=True)
    assert lengths == [2, 6, 2, 6]
    assert returns == list(envs.vector_env.return_queue)


def test_eval_callback_then_save_and_load(tmp_path):
    callback = EvalCallback(
        sb3.make_vec(spread), n_eval_episodes=3, eval_freq=12, best_model_save_path=str(tmp_path)
    )
    model = train(PPO, sb3.make_vec(spread, 2), callback=callback)
    assert np.isfinite(callback.best_mean_reward) and (tmp_path / "best_model.zip").exists()
    model.save(tmp_path / "last")
    envs = sb3.make_vec(spread, 3)
    loaded = PPO.load(tmp_path / "last", envs, device="cpu")
    observations = envs.reset()
    assert_same(*(each.predict(observations, deterministic=True)[0] for each in (loaded, model)))
    assert not torch.equal(weights(loaded.learn(72)), weights(model))


def test_vec_video_recorder(tmp_path):
    envs = sb3.make_vec(Toy, 2, env_kwargs={"render_mode": "rgb_array"})
    recorder = VecVideoRecorder(envs, str(tmp_path), lambda step: step == 0, video_length=6)
    train(PPO, recorder)
    recorder.close()
    assert recorder.frames_per_sec == 10
    (video,) = tmp_path.glob("*.mp4")
    assert video.stat().st_size > 500
