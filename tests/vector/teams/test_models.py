"""Stable-Baselines3 models as opponents, and as learners on a view."""

from functools import partial

import numpy as np
from gymnasium.spaces import Discrete
from sb3_contrib import MaskablePPO, RecurrentPPO
from stable_baselines3 import PPO

import supersuit_next as sn
from tests.vector.teams.envs import Masked, two_teams

SMALL = {"n_steps": 16, "batch_size": 16, "n_epochs": 1, "device": "cpu", "seed": 0}


def zeros(observations):
    return np.zeros(len(observations), int)


def test_self_play_loses_and_doubles_no_episode():
    factory = partial(two_teams, length=5, lives={"red_0": (0, 1), "red_1": (0, 3)})
    with sn.make_teams(factory, 2, autoreset_mode="SameStep") as teams:
        view = teams.view("red", {"blue": zeros})
        envs = sn.sb3.SB3VecEnv(sn.wrappers.RecordEpisodeStatistics(view))
        model = PPO("MlpPolicy", envs, **{**SMALL, "n_steps": 20}).learn(80)
        view.set_opponent("blue", model)
        model.learn(80, reset_num_timesteps=False)
        assert teams.get_attr("steps") == (40, 40)
        assert [episode["l"] for episode in model.ep_info_buffer] == [1, 1, 3, 3] * 8


def test_a_recurrent_model_keeps_its_state():
    with sn.make_teams(
        partial(two_teams, length=4, lives=None), autoreset_mode="SameStep"
    ) as teams:
        envs = sn.sb3.SB3VecEnv(teams.view("blue", {"red": zeros}))
        model = RecurrentPPO("MlpLstmPolicy", envs, policy_kwargs={"lstm_hidden_size": 8}, **SMALL)
        calls, predict = [], model.policy.predict

        def record(observation, state, episode_start, deterministic):
            calls.append((observation, predict(observation, state, episode_start, deterministic)))
            return calls[-1][1]

        model.policy.predict = record
        view = teams.view("red", {"blue": model}, deterministic=True)
        view.reset(seed=0)
        for _ in range(10):
            view.step([0, 0])
    state = None
    for step, (observation, (actions, found)) in enumerate(calls):
        expected, state = predict(observation, state if step % 4 else None, deterministic=True)
        np.testing.assert_array_equal(actions, expected)
        np.testing.assert_array_equal(found, state)
    assert len(calls) == 10


def test_a_maskable_model_plays_only_legal_actions():
    env = Masked([Discrete(6)] * 2, "info", "flat")
    with sn.make_teams(lambda: env, teams=str, autoreset_mode="SameStep") as teams:
        envs = sn.sb3.SB3VecEnv(teams.view("agent_1", {"agent_0": zeros}))
        view = teams.view("agent_0", {"agent_1": MaskablePPO("MlpPolicy", envs, **SMALL)})
        view.reset(seed=0)
        played = []
        for _ in range(60):
            legal = dict(env.legal)
            view.step([0])
            if "agent_1" in env.last_actions:
                played.append(legal["agent_1"][0][env.last_actions["agent_1"]])
    assert len(played) > 20
    assert all(played)
