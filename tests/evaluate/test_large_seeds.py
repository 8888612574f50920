"""A seed of any size reaches the env, and is reported, exactly."""

import numpy as np
import pytest

import supersuit_next as sn
from tests.reference import Game
from tests.toys import Toy

SEEDS = [2**63 - 1, 2**63, 2**64 - 1, 2**64, 2**100 + 1]


@pytest.mark.parametrize("seed", SEEDS)
def test_infos_have_the_seed_that_the_env_got(seed):
    envs = sn.make_vec(lambda: Toy(1, 1), 2, reseed_episodes=True, autoreset_mode="SameStep")
    first = envs.reset(seed=seed)[1]["episode_seed"].tolist()
    infos = envs.step([0, 0])[4]
    got = [[given for given, _ in resets] for resets in envs.get_attr("resets")]
    assert first[0] == seed
    assert first == infos["final_info"]["episode_seed"].tolist() == [each[0] for each in got]
    assert infos["episode_seed"].tolist() == [each[1] for each in got]


@pytest.mark.parametrize("seed", SEEDS)
def test_an_evaluations_seeds_replay_its_games(seed):
    envs = sn.make_vec(lambda: Toy(1), 2, reseed_episodes=True)
    result = sn.evaluate(envs, lambda batch: np.zeros(len(batch), int), 5, seed=seed)
    assert result.seeds.tolist()[0] == seed
    for each, returns in zip(result.seeds.tolist(), result.returns, strict=True):
        game = Game(Toy(1))
        game.reset(each)
        assert sum(game.step({"agent_0": 0})["agent_0"].reward for _ in range(5)) == returns[0]
    envs.reset(seed=result.seeds[0])
    assert envs.seeds[0] == seed
