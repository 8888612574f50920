"""The runs in `unusual_v1.pt`, which the first release wrote by running this module."""

from pathlib import Path

import torch
from gymnasium.vector import VectorRewardWrapper

import supersuit_next as sn
from tests.resume.stored.games import Race

FILE = Path(__file__).with_name("unusual_v1.pt")


class Scaled(VectorRewardWrapper):
    """Its constructor overrides a default of its class."""

    scale = 1

    def __init__(self, env):
        super().__init__(env)
        self.scale = 3

    def rewards(self, rewards):
        return rewards * self.scale


class FirstStepBonus(VectorRewardWrapper):
    """After a step, its state is None."""

    def reset(self, **arguments):
        self.bonus = 5
        return self.env.reset(**arguments)

    def rewards(self, rewards):
        bonus, self.bonus = self.bonus, None
        return rewards + (bonus or 0)

    def get_state(self):
        return self.bonus

    def set_state(self, state):
        self.bonus = state


def wrapped(wrapper):
    return sn.wrappers.FrameStackObservation(wrapper(sn.make_vec(Race, 2, resumable=True)), 2)


RUNS = {
    "a default overridden": lambda: wrapped(Scaled),
    "a state of None": lambda: wrapped(FirstStepBonus),
    "options that compress well": lambda: sn.make_vec(
        Race, 32, resumable=True, autoreset_options={"map": "." * 120_000}
    ),
}


def play(envs):
    """The rewards of the next steps, in which every game ends."""
    return [envs.step([step % 3] * envs.num_envs)[1].tolist() for step in range(9)]


if __name__ == "__main__":
    stored = {}
    for name, make in RUNS.items():
        (envs := make()).reset(seed=0)
        play(envs)
        stored[name] = {"state": envs.state_dict(), "next": play(envs)}
    with FILE.open("xb") as file:
        torch.save(stored, file)
