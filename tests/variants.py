"""Toy envs that bend the API as real ones do. Workers import this module."""

import random
import time

import gymnasium
import numpy as np
from gymnasium import spaces

from tests.toys import Toy


class Counting(Toy):
    """Agent `j` of game `g` sees `[g, t, j + 1]` at step `t`."""

    def __init__(self, agents="ab", length=3, **kwargs):
        super().__init__(agents, length, observation_space=spaces.Box(0, 99, (3,)), **kwargs)

    def _observe(self, agents):
        game, place = len(self.resets), self.possible_agents.index
        return {a: np.array([game, self.t, place(a) + 1], np.float32) for a in agents}


class Lingering(Toy):
    """Leaves finished agents in `agents`, as the raw Atari env does, and wants actions for them."""

    def step(self, actions):
        listed = self.agents
        assert set(actions) == set(listed)
        assert all(actions[agent] in self.action_space(agent) for agent in listed)
        self.agents = [a for a in listed if (self._span(a)[1] or np.inf) > self.t]
        result = super().step({agent: actions[agent] for agent in self.agents})
        self.agents = listed
        return result


class Vanishing(Toy):
    """Agents that die leave without a flag, an observation or a reward."""

    def step(self, actions):
        result = super().step(actions)
        for agent in [agent for agent, ended in result[2].items() if ended]:
            for values in result:
                del values[agent]
        return result


class WithCommonInfo(Toy):
    def _infos(self, agents):
        return {**super()._infos(agents), "common": {"t": self.t}, "level": 0}


class SharingMemory(Toy):
    """Every instance in a process hands out the very same arrays, and then overwrites them."""

    shared = {}  # noqa: RUF012

    def _observe(self, agents):
        fresh = super()._observe(agents)
        return {agent: self._share(agent, value) for agent, value in fresh.items()}

    def _infos(self, agents):
        score = self._share("score", np.array([self.score]))
        return {agent: {"score": score, "nested": {"score": [score]}} for agent in agents}

    def _share(self, name, value):
        array = self.shared.setdefault((name, value.shape), value.copy())
        array[...] = value
        return array


class Hoarding(Toy):
    """Keeps every action that it gets, as mpe2 keeps a view of continuous ones."""

    def reset(self, seed=None, options=None):
        self.hoard = []
        return super().reset(seed, options)

    def step(self, actions):
        self.hoard.append(actions)
        return super().step(actions)


class GlobalDice(Toy):
    def _infos(self, agents):
        return {agent: {"python": random.random(), "numpy": np.random.random()} for agent in agents}


class Slow(Toy):
    """Sleeps in each step, and leaves a mark in a folder when it has slept."""

    def __init__(self, seconds, mark=None, **kwargs):
        super().__init__(**kwargs)
        self.seconds, self.mark = seconds, mark

    def step(self, actions):
        time.sleep(self.seconds)
        if self.mark:
            self.mark.touch()
        return super().step(actions)


class Gated(Toy):
    """Finishes a step only once the file `gate` exists."""

    def __init__(self, gate, **kwargs):
        super().__init__(**kwargs)
        self.gate = gate

    def step(self, actions):
        while not self.gate.exists():
            time.sleep(0.005)
        return super().step(actions)


class Walk(gymnasium.Env):
    """A plain Gymnasium env that passes its checker."""

    def __init__(self):
        self.observation_space, self.action_space = spaces.Box(0, 1, (2,)), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.np_random.random(2, np.float32), {}

    def step(self, action):
        return self.np_random.random(2, np.float32), 1.0, False, False, {}
