"""Pickles vector wrappers and an adapter. Run with the release, it wrote the stored file."""

import pickle
import sys
from pathlib import Path

import numpy as np

import supersuit_next as sn
from supersuit_next import wrappers
from tests.package.pickles_script import LastChange, spread


def played(envs):
    """The results of two games and a bit, and the returns that have been recorded."""
    first, _ = envs.reset(seed=0)
    return [first, *(envs.step(np.arange(3))[:4] for _ in range(11)), list(envs.return_queue)]


def stack():
    envs = sn.make_vec(spread, reseed_episodes=False)
    envs = wrappers.NormalizeObservation(LastChange(envs), clip=2.0)
    envs = wrappers.FrameStackObservation(envs, 2, padding_type="zero")
    envs = wrappers.RecordEpisodeStatistics(wrappers.NormalizeReward(envs, gamma=0.9), 7)
    played(envs)
    return envs


def adapter():
    from supersuit_next import sb3

    return sb3.make_vec(spread, reseed_episodes=False)


if __name__ == "__main__":
    Path(sys.argv[1]).write_bytes(pickle.dumps((stack(), adapter()), protocol=4))
