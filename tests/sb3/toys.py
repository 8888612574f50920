"""Envs for the SB3 tests. Workers import this module, so it must stay light."""

import sys
from functools import partial

import numpy as np
from gymnasium import spaces
from pettingzoo.utils import BaseParallelWrapper

from tests.toys import Toy, step_info


class Masked(Toy):
    """Agents die and join, each has a new mask at every step, and illegal actions raise."""

    def __init__(self, where="observation", action_space=None):
        super().__init__(length=(4, 8), lives="random", action_space=action_space)
        self.where, self.masks = where, {}
        self.choices = getattr(action_space, "nvec", [4])
        mask = spaces.MultiBinary(int(sum(self.choices)))
        self.shown = spaces.Dict(observation=spaces.Box(-1, 1, (2,)), action_mask=mask)

    def observation_space(self, agent):
        return self.shown if self.where == "observation" else super().observation_space(agent)

    def step(self, actions):
        for agent, action in actions.items():
            starts = np.cumsum(self.choices) - self.choices
            if not self.masks[agent][starts + action].all():
                raise ValueError(f"{agent} took the illegal action {action}")
        return super().step(actions)

    def _observe(self, agents):
        observations = super()._observe(agents)
        for agent in agents:
            parts = [self.np_random.permutation(n) < n // 2 for n in self.choices]
            self.masks[agent] = mask = np.concatenate(parts).astype(np.int8)
            if self.where == "observation":
                observations[agent] = {"observation": observations[agent], "action_mask": mask}
        return observations

    def _infos(self, agents):
        return {a: {"action_mask": self.masks[a]} if self.where == "info" else {} for a in agents}


class Counter(BaseParallelWrapper):
    """Has things to call, read and set."""

    def __init__(self, env):
        super().__init__(env)
        self.count = 0

    def add(self, amount, times=1):
        self.count += amount * times
        return self.count

    def has_torch(self):
        return "torch" in sys.modules

    def render(self):
        self.count += 1
        return self.env.render()


def counted(**kwargs):
    return Counter(Toy(agents=2, render_mode="rgb_array", **kwargs))


def changing_info(env, agent):
    return {**step_info(env, agent), "first" if env.t == 0 else "later": 1}


changing = partial(Toy, length=(3, 7), lives="random", info=changing_info, reuse=True)
