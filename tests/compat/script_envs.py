"""Envs that do what those of public scripts do. Workers import this module."""

import os
from itertools import repeat
from math import prod
from random import uniform

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

from tests.compat import script_settings as settings

PRIZE = 1.0
RULES = {"toll": 0.0}
SIDE = 2
AREA = SIDE * SIDE
GOAL = np.array([1.0, 2.0])
MAZE = {"name": "hall"}
MAZE.update(left=MAZE, right=MAZE)
PID = os.getpid()
_library_is_loaded = False


def tip():
    return 0.0


def reward_a_helper(helper):
    helper.bonus = 1.0  # which is not the env's


def load_library():
    global _library_is_loaded
    if not _library_is_loaded:
        _library_is_loaded = True
        return True
    return False


class Short(ParallelEnv):
    """Agents a and b observe 100 + the step and their last action, for four steps."""

    metadata = {"name": "short"}  # noqa: RUF012
    render_mode = None
    possible_agents = ["a", "b"]  # noqa: RUF012
    bonus = 0.0
    made = 0

    def __init__(self):
        Short.made += 1

    def observation_space(self, agent):
        return spaces.Box(-1000, 1000, (2,), np.float32)

    def action_space(self, agent):
        return spaces.Discrete(3)

    def observe(self):
        return {a: np.array([100 + self.t, self.actions[a]], np.float32) for a in self.agents}

    def reward(self):
        return PRIZE + self.bonus + tip() - RULES["toll"]

    def reset(self, seed=None, options=None):
        self.t, self.agents, self.actions = 0, list(self.possible_agents), {"a": 0, "b": 0}
        return self.observe(), {agent: {} for agent in self.agents}

    def step(self, actions):
        self.t, self.actions = self.t + 1, dict(actions)
        parts = [dict.fromkeys(self.agents, each) for each in (self.reward(), False, self.t == 4)]
        result = self.observe(), *parts, {agent: {"t": self.t} for agent in self.agents}
        self.agents = [] if self.t == 4 else self.agents
        return result

    def state(self):
        return np.array([load_library(), os.getpid() == PID])


class Computed(Short):
    fee = 2 * SIDE

    def reward(self):
        return AREA + prod(GOAL) + uniform(0, 0) - self.fee


class Connected(Short):
    """It opens its simulator once a process, and notes that in another module."""

    def reward(self):
        if not settings.is_open:
            settings.is_open, settings.simulator = True, repeat(1)
        return settings.level * next(settings.simulator)


class Traffic(Short):
    """Like sumo-rl, it begins every game from the last seed that it got, on empty roads."""

    def __init__(self, kept=None):
        self.kept = kept

    def reset(self, seed=None, options=None):
        self.kept = self.kept if seed is None else seed
        self.traffic = np.random.default_rng(self.kept).random()
        return super().reset()

    def reward(self):
        return self.traffic


class NativeTraffic(Short):
    """It keeps its seed where Python cannot see it, and its games begin differently."""

    kept = np.random.SeedSequence()

    def reset(self, seed=None, options=None):
        self.kept = self.kept if seed is None else np.random.SeedSequence(seed)
        return super().reset()

    def observe(self):
        return dict.fromkeys(self.agents, np.random.default_rng(self.kept).random(2, np.float32))


class Respawns(Short):
    """Agent a is flagged at these steps, and stays in the game."""

    def __init__(self, flag=2, steps=(1,)):
        self.flag, self.steps = flag, steps

    def step(self, actions):
        result = super().step(actions)
        result[self.flag]["a"] |= self.t in self.steps
        return result


class ObservesTheLiving(Short):
    def step(self, actions):
        observations, *rest = super().step(actions)
        return {agent: observations[agent] for agent in self.agents}, *rest
