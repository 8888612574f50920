"""A game that says which one action is legal, and raises if it gets another."""

import numpy as np
from gymnasium import spaces
from gymnasium.spaces import Box, Dict, Discrete
from pettingzoo import ParallelEnv

from supersuit_next._core.spaces import mask_width

PLACES = ["observation", "deep", "info", "method", "method of an agent"]
SEEN = Box(0, 100, (2,), np.float32)


def legal_action(space, turn):
    """The one action of the space that is legal on this turn."""
    if isinstance(space, spaces.Tuple):
        return tuple(legal_action(part, turn + i) for i, part in enumerate(space))
    if isinstance(space, Dict):
        return {key: legal_action(part, turn + i) for i, (key, part) in enumerate(space.items())}
    if isinstance(space, spaces.MultiDiscrete):
        return (turn + np.arange(len(space.nvec))) % space.nvec
    return turn % space.n if isinstance(space, Discrete) else None


def flat(space, action):
    """The flat mask that allows only this action."""
    if isinstance(space, spaces.Tuple | Dict):
        keys = space.keys() if isinstance(space, Dict) else range(len(space))
        return np.concatenate([flat(space[key], action[key]) for key in keys])
    if isinstance(space, spaces.MultiDiscrete):
        return np.concatenate([flat(*pair) for pair in zip(space, action, strict=True)])
    if isinstance(space, Discrete):
        return np.eye(space.n, dtype=np.int8)[action]
    return np.zeros(0, np.int8)


def in_parts(space, action):
    """That mask as `space.sample` takes it. A dict has its keys in another order than the space."""
    if isinstance(space, Dict):
        return {key: in_parts(space[key], action[key]) for key in reversed([*space])}
    if isinstance(space, spaces.Tuple | spaces.MultiDiscrete):
        return tuple(in_parts(*pair) for pair in zip(space, action, strict=True))
    return flat(space, action) if isinstance(space, Discrete) else None


class Strict(ParallelEnv):
    """Each agent is truncated after its number of `steps`, or terminated if it is in `dies`."""

    render_mode = None

    def __init__(self, place, moves=None, steps=(5, 5), *, form=flat, dies=(), strict=True):
        self.metadata, self.possible_agents = {"is_parallelizable": True}, ["a", "b"]
        self.place, self.form, self.dies, self.strict = place, form, dies, strict
        self.moves = dict(zip("ab", moves or [Discrete(3)] * 2, strict=True))
        self.steps = dict(zip("ab", steps, strict=True))
        if place == "method":
            self.action_masks = self.all_masks
        elif place == "method of an agent":
            self.action_masks = self.mask

    def observation_space(self, agent):
        mask = Box(0, 1, (mask_width(self.moves[agent]),), np.int8)
        with_mask = Dict(x=SEEN, action_mask=mask)
        return {"observation": with_mask, "deep": spaces.Tuple([with_mask])}.get(self.place, SEEN)

    def action_space(self, agent):
        return self.moves[agent]

    def legal(self, agent):
        return legal_action(self.moves[agent], self.t + (agent == "b"))

    def mask(self, agent):
        if agent not in self.present:
            raise KeyError(agent)
        return self.form(self.moves[agent], self.legal(agent))

    def all_masks(self):
        return {agent: self.mask(agent) for agent in self.present}

    def observe(self, agent):
        seen = np.float32([self.t, agent == "b"])
        with_mask = {"x": seen, "action_mask": self.mask(agent)}
        return {"observation": with_mask, "deep": (with_mask,)}.get(self.place, seen)

    def result(self):
        self.present = list(self.agents)
        infos = {
            a: {"action_mask": self.mask(a)} if self.place == "info" else {} for a in self.agents
        }
        return {agent: self.observe(agent) for agent in self.agents}, infos

    def reset(self, seed=None, options=None):
        self.t, self.agents = 0, list(self.possible_agents)
        return self.result()

    def step(self, actions):
        for agent in self.agents if self.strict else ():
            space = self.moves[agent]
            assert (flat(space, actions[agent]) == flat(space, self.legal(agent))).all(), "illegal"
        self.t += 1
        observations, infos = self.result()
        done = {agent: self.t == self.steps[agent] for agent in self.agents}
        terminated = {agent: flag and agent in self.dies for agent, flag in done.items()}
        truncated = {agent: flag and agent not in self.dies for agent, flag in done.items()}
        self.agents = [agent for agent in self.agents if not done[agent]]
        return observations, dict.fromkeys(done, 1.0), terminated, truncated, infos
