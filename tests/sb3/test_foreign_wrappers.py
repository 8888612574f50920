"""The adapter over vector wrappers that are not ours."""

from functools import partial

import gymnasium
import numpy as np

import supersuit_next as sn
from tests.toys import Toy


def test_gymnasiums_wrappers_leak_no_reset_info_into_sb3s_last_info():
    def info(env, agent):
        return {"is_success": True} if env.t == 0 else {}

    inner = sn.make_vec(partial(Toy, 1, 1, info=info), autoreset_mode="SameStep")
    envs = sn.sb3.SB3VecEnv(gymnasium.wrappers.vector.RecordEpisodeStatistics(inner))
    envs.reset()
    last = envs.step(np.zeros(1, int))[3][0]
    assert "episode" in last
    assert "is_success" not in last
    assert envs.reset_infos[0]["is_success"]


def test_an_envs_own_episode_statistics_are_kept():
    def make():
        return gymnasium.wrappers.RecordEpisodeStatistics(gymnasium.make("CartPole-v1", 2))

    envs = sn.sb3.make_vec(make)
    envs.reset()
    envs.step(np.zeros(1, int))
    assert envs.step(np.zeros(1, int))[3][0]["episode"]["l"] == 2
