"""Gymnasium's own vector wrappers give on our env what they give on Gymnasium's."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.wrappers import vector as stock

import supersuit_next as sn
from tests.reference import assert_same
from tests.toys import step_info
from tests.wrappers.loops import RAGGED, play


@pytest.mark.parametrize(
    ("wrapper", "mode"),
    [
        (stock.RecordEpisodeStatistics, "NextStep"),
        (stock.RecordEpisodeStatistics, "SameStep"),
        (stock.NormalizeObservation, "NextStep"),
        (stock.NormalizeReward, "NextStep"),
        (stock.NormalizeReward, "SameStep"),
    ],
)
def test_on_single_agent_envs(wrapper, mode):
    factory = partial(gym.make, "CartPole-v1")
    ours = wrapper(sn.make_vec(factory, 3, autoreset_mode=mode, reseed_episodes=False))
    theirs = wrapper(gym.vector.SyncVectorEnv([factory] * 3, autoreset_mode=mode))
    assert_same(ours.reset(seed=[1, 2, 3])[0], theirs.reset(seed=[1, 2, 3])[0])
    ends = 0
    for actions in np.random.default_rng(0).integers(2, size=(100, 3)):
        found, expected = ours.step(actions), theirs.step(actions)
        assert_same(found[:4], expected[:4])
        for key in "rl":
            assert_same(
                found[4].get("episode", {}).get(key), expected[4].get("episode", {}).get(key)
            )
        ends += found[2].sum()
    assert ends > 6


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_dict_info_to_list(mode):
    factory = partial(RAGGED, info=step_info)
    envs = sn.wrappers.RecordEpisodeStatistics(sn.make_vec(factory, 2, autoreset_mode=mode))
    reports, seeds = 0, None
    for call in play(stock.DictInfoToList(envs), factory, 50):
        earlier, seeds = seeds, np.repeat(envs.unwrapped.seeds, 3)
        for index, (info, row) in enumerate(zip(call.result[-1], call.rows, strict=True)):
            reports += bool(info.pop("episode", None)) + bool(info.pop("game", None))
            expected = {**row.info, "agent_mask": row.live, "episode_seed": seeds[index]}
            if "final_info" in expected:
                expected["final_info"] = {**row.info["final_info"], "episode_seed": earlier[index]}
            assert_same(info, expected)
    assert reports == envs.episode_count + envs.game_count > 30


def test_numpy_to_torch():
    inner = sn.wrappers.RecordEpisodeStatistics(sn.make_vec(RAGGED, 2))
    envs, plain = stock.NumpyToTorch(inner), sn.make_vec(RAGGED, 2)
    assert_same(envs.reset(seed=0)[0].numpy(), plain.reset(seed=0)[0])
    games = 0
    for actions in torch.randint(4, (30, 6), generator=torch.Generator().manual_seed(0)):
        (*found, infos), (*expected, wanted) = envs.step(actions), plain.step(actions.numpy())
        assert_same([each.numpy() for each in found], expected)
        assert_same(infos["agent_mask"].numpy(), wanted["agent_mask"])
        games += int(infos["_game"].sum()) if "game" in infos else 0
    assert games == inner.game_count > 6


def test_record_video(tmp_path):
    base = sn.make_vec(partial(RAGGED, render_mode="rgb_array"), 2)
    envs = stock.RecordVideo(
        base, tmp_path / "v", episode_trigger=lambda n: n == 0, gc_trigger=None
    )
    envs.reset(seed=0)
    assert envs.recorded_frames[0].size == 6 * 16 * 16 * 3
    for _ in range(10):
        envs.step(envs.action_space.sample())
    envs.close()
    assert (tmp_path / "v" / "rl-video-episode-0.mp4").stat().st_size
