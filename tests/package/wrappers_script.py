"""Pickles vector wrappers and an adapter. With the release, `write` made the stored file."""

import pickle
from pathlib import Path

import numpy as np

import supersuit_next as sn
from supersuit_next import wrappers
from tests.package.pickles_script import LastChange, spread


class WithBonus(wrappers.NormalizeReward):
    bonus = 0

    def __init__(self, envs):
        super().__init__(envs, gamma=0.9)
        self.bonus = 3


def played(envs):
    """The results of two games and a bit, and the returns that have been recorded."""
    first, _ = envs.reset(seed=0)
    return [first, *(envs.step(np.arange(3))[:4] for _ in range(11)), list(envs.return_queue)]


def stack():
    envs = sn.make_vec(spread, reseed_episodes=False)
    envs = wrappers.NormalizeObservation(LastChange(envs), clip=2.0)
    envs = wrappers.FrameStackObservation(envs, 2, padding_type="zero")
    envs = wrappers.RecordEpisodeStatistics(WithBonus(envs), 7)
    played(envs)
    return envs


def adapter():
    from supersuit_next import sb3

    return sb3.make_vec(spread, reseed_episodes=False)


def write(path):
    Path(path).write_bytes(pickle.dumps((stack(), adapter()), protocol=4))
