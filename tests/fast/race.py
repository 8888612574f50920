"""A tiny real env, which `race_family.py` batches."""

import numpy as np
from gymnasium.spaces import Box, Discrete
from pettingzoo import ParallelEnv


class Race(ParallelEnv):
    """Two runners start at random places, and the game ends when one reaches the `goal`."""

    def __init__(self, goal=6):
        self.metadata, self.possible_agents = {"name": "race"}, ["hare", "tortoise"]
        self.goal, self.np_random = goal, np.random.default_rng()

    def observation_space(self, agent):
        return Box(0, np.inf, (2,))

    def action_space(self, agent):
        return Discrete(3)

    def reset(self, seed=None, options=None):
        if seed is not None:
            self.np_random = np.random.default_rng(seed)
        self.places, self.steps = self.np_random.random(2, np.float32), 0
        self.agents = self.possible_agents[:]
        return self.each(self.places.copy()), self.each({})

    def step(self, actions):
        self.places += np.array([actions[agent] for agent in self.agents], np.float32)
        self.steps += 1
        won = self.places >= self.goal
        rewards = dict(zip(self.agents, won * 1.0, strict=True))
        self.agents = [] if won.any() else self.agents
        flags = self.each(won.any()), self.each(False)
        return self.each(self.places.copy()), rewards, *flags, self.each({})

    def each(self, value):
        return dict.fromkeys(self.possible_agents, value)
