"""With `reseed_episodes=True`, any one game replays alone from its seed."""

from collections import defaultdict

import numpy as np
import pytest

import supersuit_next as sn
from tests.evaluate.test_evaluate import plain_games, policy
from tests.reference import MODES
from tests.wrappers.loops import RAGGED


def long_run(envs, seed):
    """The returns and the length of each game that ended, under the seed that its infos gave."""
    observations, infos = envs.reset(seed=seed)
    returns, lengths, ended = defaultdict(lambda: np.zeros(3)), defaultdict(int), []
    for _ in range(40):
        seeds, running = infos["episode_seed"][::3], infos["agent_mask"].reshape(-1, 3).any(axis=1)
        observations, rewards, _, _, infos = envs.step(policy(observations))
        for copy in np.flatnonzero(running):
            returns[seeds[copy]] += rewards.reshape(-1, 3)[copy]
            lengths[seeds[copy]] += 1
        ended += seeds[envs.game_ended].tolist()
        if "final_info" in infos:
            final = infos["_final_info"]
            assert (infos["final_info"]["episode_seed"] == seeds.repeat(3))[final].all()
        if envs.autoreset_mode.value == "Disabled" and envs.game_ended.any():
            mask = envs.game_ended[envs.row_copies]
            observations, infos = envs.reset(options={"reset_mask": mask})
    assert len(set(ended)) == len(ended) > 12
    return {seed: (returns[seed].tolist(), lengths[seed]) for seed in ended}


@pytest.mark.parametrize("mode", MODES)
def test_every_game_replays_alone(backend, mode):
    with sn.make_vec(RAGGED, 3, autoreset_mode=mode, reseed_episodes=True, **backend) as envs:
        games = long_run(envs, 7)
        assert games.keys().isdisjoint(long_run(envs, 8))
        result = sn.evaluate(envs, policy, 9, seed=7)
    for seed, game in games.items():
        returns, lengths = plain_games(RAGGED, [seed], 1)
        assert (returns[0].tolist(), lengths[0]) == game
    # The seeds depend on (seed, copy, episode) alone: not on the mode, backend or number of copies.
    other = sn.evaluate(sn.make_vec(RAGGED, 4, reseed_episodes=True), policy, 12, seed=7)
    assert (result.seeds.reshape(3, 3) == other.seeds.reshape(3, 4)[:, :3]).all()
    for seed, returns, length in zip(result.seeds, result.returns, result.lengths, strict=True):
        assert games[seed] == (returns.tolist(), length)
        alone = sn.evaluate(sn.make_vec(RAGGED), policy, 1, seed=seed)
        assert (alone.returns[0] == returns).all()
