"""The least that a family must do. CONTRIBUTING.md points here."""

import numpy as np

from supersuit_next._envs.batched import BatchedResult
from supersuit_next._fast.family import Family, Games


class Races(Games):
    PER_COPY = ("places", "steps", "rngs")

    def __init__(self, raw, num_copies):
        self.num_copies, self.possible_agents = num_copies, raw.possible_agents[:]
        self.spaces = raw.observation_space("hare"), raw.action_space("hare")
        self.goal = raw.goal
        self.places = np.zeros((num_copies, 2), np.float32)
        self.steps = np.zeros(num_copies, int)
        self.rngs = np.full(num_copies, None)

    def observation_space(self, agent):
        return self.spaces[0]

    def action_space(self, agent):
        return self.spaces[1]

    def reset(self, copies, seeds, options):
        for slot, seed in zip(copies, seeds, strict=True):
            if seed is not None or self.rngs[slot] is None:
                self.rngs[slot] = np.random.default_rng(seed)
            self.places[slot] = self.rngs[slot].random(2, np.float32)
        self.steps[copies] = 0
        return BatchedResult(self.observe(copies))

    def step(self, copies, actions):
        self.places[copies] += actions.astype(np.float32)
        self.steps[copies] += 1
        won = self.places[copies] >= self.goal
        return BatchedResult(self.observe(copies), won * 1.0, terminated=won.any(axis=1))

    def observe(self, copies):
        return self.places[copies, None].repeat(2, axis=1)

    def store(self, slot, raw):
        raw.places, raw.steps = self.places[slot].copy(), int(self.steps[slot])
        is_over = raw.steps and (raw.places >= self.goal).any()
        raw.agents = [] if is_over else self.possible_agents[:]
        raw.np_random = self.rngs[slot]

    def load(self, slot, raw):
        if raw.places.dtype != np.float32:
            return "its places are not float32"
        self.places[slot], self.steps[slot], self.rngs[slot] = raw.places, raw.steps, raw.np_random
        return None

    def load_generator(self, slot, raw):
        self.rngs[slot] = raw.np_random


class RaceFamily(Family):
    classes = {"tests.fast.race.Race": ("tests.fast.race",)}  # noqa: RUF012

    def signature(self, raw):
        return repr(raw.goal)

    def build(self, raw, num_copies):
        return Races(raw, num_copies) if type(raw.goal) is int else "its goal is not an int"
