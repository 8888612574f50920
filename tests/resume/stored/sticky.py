"""The run in `sticky_v1.pt`, a state of version 1. Its agents stick together in every game."""

import supersuit_next as sn
from tests.resume.stored.games import Race


def make():
    return sn.make_vec(lambda: sn.sticky_actions_v0(Race(), 0.5), 3, resumable=True)


def play(envs, steps):
    return [envs.step([step % 3] * 9)[0].tolist() for step in steps]
