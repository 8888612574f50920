"""Gymnasium envs with many agents, and the adapters that a user would otherwise write by hand."""

import gymnasium
import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

from tests.toys import Toy, step_info


class ByHand(ParallelEnv):
    """The oracle for real envs: a few lines, which share nothing with the library."""

    def __init__(self, env):
        self.env, self.named = env, isinstance(env.action_space, spaces.Dict)
        count = len(env.action_space)
        numbered = [f"agent_{place}" for place in range(count)]
        self.possible_agents = list(env.action_space) if self.named else numbered

    def each(self, values):
        if isinstance(values, dict):
            return values
        if not isinstance(values, list | tuple):
            values = [values] * len(self.possible_agents)
        return dict(zip(self.possible_agents, values, strict=True))

    def reset(self, seed=None, options=None):
        observations, info = self.env.reset(seed=seed)
        seen = self.each(observations)
        self.agents, self.out = list(seen), {}
        return seen, self.each(None) | dict.fromkeys(self.agents, info)

    def step(self, actions):
        actions = actions | self.out
        *parts, info = self.env.step(actions if self.named else tuple(actions.values()))
        observations, rewards, terminated, truncated = map(self.each, parts)
        # mobile-env observes only those who are still there, and at the end all have left.
        for agent in set(self.agents).difference(observations):
            terminated[agent] = True
            observations[agent] = np.zeros(self.env.observation_space[agent].shape)
        self.out = {agent: 0 for agent in self.agents if terminated[agent]}
        return observations, rewards, terminated, truncated, dict.fromkeys(self.agents, info)

    def close(self):
        self.env.close()


def toy(**options):
    return Toy(**{"length": (4, 8), "lives": "random", "info": step_info, **options})


class RLlibStyle(gymnasium.Env):
    """A `Toy` in RLlib's terms. It refuses an action for an agent that is out of the game."""

    def __init__(self, declares="tables", **options):
        self.toy = game = toy(**options)
        if declares == "tables":
            self.possible_agents = game.possible_agents
            self.observation_spaces = game.observation_spaces
            self.action_spaces = game.action_spaces
        elif declares == "dicts":
            self.observation_space = spaces.Dict(game.observation_spaces)
            self.action_space = spaces.Dict(game.action_spaces)
        else:  # RLlib's old way: a set of names, and the spaces of one agent
            self._agent_ids = set(game.possible_agents)
            self.observation_space = game.observation_space("agent_0")
            self.action_space = game.action_space("agent_0")

    def reset(self, *, seed=None, options=None):
        return self.toy.reset(seed, options)

    def step(self, actions):
        observations, rewards, terminated, truncated, infos = self.toy.step(actions)
        # Those that the time limit cuts off have no flag of their own.
        terminated["__all__"] = not self.toy.agents and not any(truncated.values())
        return observations, rewards, terminated, {"__all__": any(truncated.values())}, infos

    def state(self):
        return self.toy.state()


class Scripted(gymnasium.Env):
    """Two agents in Tuple or Dict spaces. Each keyword replaces a part of what a step returns."""

    def __init__(self, named=False, **parts):
        seen, done = spaces.Box(0, 99, (1,)), spaces.Discrete(3, start=1)
        nest = (lambda s: spaces.Dict(a=s, b=s)) if named else (lambda s: spaces.Tuple([s, s]))
        self.observation_space, self.action_space = nest(seen), nest(done)
        self.named, self.parts, self.array = named, parts, np.zeros((2, 1), np.float32)

    def observe(self):
        self.array[:, 0] = self.t, self.t + 50  # the same memory each time
        return dict(zip("ab", self.array, strict=True)) if self.named else self.array

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return self.observe(), self.parts.get("info", lambda t: {})(0)

    def step(self, actions):
        self.t, self.actions = self.t + 1, actions
        result = {"obs": self.observe(), "reward": 1.0, "terminated": False}
        result |= {"truncated": self.t == 3, "info": {}}
        return tuple((result | {name: part(self.t) for name, part in self.parts.items()}).values())
