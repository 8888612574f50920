"""A toy game with every irregularity. Workers import this module, so it must stay light."""

import os
from functools import partial
from pathlib import Path

import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv
from pettingzoo.utils import wrappers


class Chaos(AECEnv):
    """The next player is drawn at random, anyone may be paid or leave, and time may run out.

    Args:
        masks: Where they are: "observation", "info" or "method".
        deads_first: Whether a player who has finished is selected at once, or only in its turn.
        fault: `(path, move, kind)`: fail once, at that move of this instance, if the file exists.
    """

    metadata = {"name": "chaos", "render_modes": ["rgb_array"]}  # noqa: RUF012

    def __init__(
        self,
        players=3,
        limit=8,
        leave=0.1,
        end=0.1,
        blinds=0.3,
        masks="observation",
        deads_first=True,
        unequal=False,
        fault=None,
        render_mode=None,
    ):
        self.possible_agents = [f"p{index}" for index in range(players)]
        self.limit, self.leave, self.end, self.masks = limit, leave, end, masks
        self.blinds = blinds
        self.deads_first, self.fault, self.render_mode = deads_first, fault, render_mode
        self.sizes = {agent: 3 + unequal * i for i, agent in enumerate(self.possible_agents)}
        self.state_space = spaces.Box(0, np.inf, (2,), np.float32)
        self.rng, self.lifetime = np.random.default_rng(), 0
        if masks == "method":
            self.action_mask = lambda: self._mask(self.agent_selection)

    def observation_space(self, agent):
        box = spaces.Box(0, np.inf, (self.sizes[agent],), np.float32)
        mask = spaces.Box(0, 1, (self.sizes[agent],), np.int8)
        return (
            spaces.Dict(observation=box, action_mask=mask) if self.masks == "observation" else box
        )

    def action_space(self, agent):
        return spaces.Discrete(self.sizes[agent])

    def reset(self, seed=None, options=None):
        self.rng = self.rng if seed is None else np.random.default_rng(seed)
        self.agents, self.moves = self.possible_agents[:], 0
        self.board = (options or {}).get("board") or int(self.rng.integers(1, 1000))
        self.terminations = dict.fromkeys(self.agents, False)
        self.truncations = dict.fromkeys(self.agents, False)
        self.rewards = {agent: -float(self.rng.random() < self.blinds) for agent in self.agents}
        self._cumulative_rewards = dict(self.rewards)
        self._skip_agent_selection = None
        self._next()

    def observe(self, agent):
        seen = np.ones(self.sizes[agent], np.float32)
        seen[:3] = self.possible_agents.index(agent), self.moves, self.board
        if self.masks == "observation":
            return {"observation": seen, "action_mask": self._mask(agent)}
        return seen

    def state(self):
        return np.array([self.moves, self.board], np.float32)

    def render(self):
        return np.full((16, 16, 3), self.board % 256, np.uint8)

    def step(self, action):
        mover = self.agent_selection
        if self.terminations[mover] or self.truncations[mover]:
            self._was_dead_step(action)
            if self.agents and self.rng.random() < 0.3:  # an inheritance
                self.rewards[self.agents[0]] = 0.125
                self._accumulate_rewards()
            if self.agents and self.agent_selection not in self.agents:
                self._next()
            return
        self._fail_if_due()
        assert self.action_space(mover).contains(action)
        self.moves += 1
        self.board = (self.board * 7 + int(action)) % 1000 + 1
        self._cumulative_rewards[mover] = 0
        over = self.rng.random() < self.end
        for agent in self.agents:
            self.rewards[agent] = int(self.rng.integers(-2, 3)) / 4 * (self.rng.random() < 0.5)
            if not (self.terminations[agent] or self.truncations[agent]):
                self.terminations[agent] = over or self.rng.random() < self.leave
                self.truncations[agent] = self.moves == self.limit and not self.terminations[agent]
        self._accumulate_rewards()
        self._next()
        if self.deads_first:
            self._deads_step_first()

    def _next(self):
        self.agent_selection = self.agents[self.rng.integers(len(self.agents))]
        self.infos = {agent: {"who": agent, "board": self.board} for agent in self.agents}
        for agent in self.agents if self.masks == "info" else ():
            self.infos[agent]["action_mask"] = self._mask(agent)

    def _mask(self, agent):
        return (np.arange(self.sizes[agent]) != self.board % 3).astype(np.int8)

    def _fail_if_due(self):
        self.lifetime += 1
        if self.fault and self.lifetime == self.fault[1] and Path(self.fault[0]).exists():
            Path(self.fault[0]).unlink()
            if self.fault[2] == "exit":
                os._exit(3)
            raise RuntimeError("the board fell over")


def under_wrappers(raw_env, illegal_reward=-3, **kwargs):
    """As PettingZoo wraps its classic envs. This reward keeps one of those from being batched."""
    env = wrappers.TerminateIllegalWrapper(raw_env(**kwargs), illegal_reward)
    return wrappers.OrderEnforcingWrapper(wrappers.AssertOutOfBoundsWrapper(env))


checked = partial(under_wrappers, Chaos)


class Opening(Chaos):
    """The first player makes all of the opening moves."""

    def __init__(self, opening, limit=None):
        super().__init__(limit=limit, leave=0, end=0)
        self.opening = opening

    def _next(self):
        super()._next()
        if self.moves < self.opening:
            self.agent_selection = self.agents[0]


class Retires(Opening):
    """The first player leaves after the first move."""

    def __init__(self, limit):
        super().__init__(1, limit)

    def _next(self):
        super()._next()
        if self.moves and "p0" in self.agents:
            self.terminations["p0"] = True


# Games that break the AEC interface.


class Lingers(Chaos):
    def _was_dead_step(self, action):
        pass


class Vanishes(Chaos):
    def _deads_step_first(self):
        if all(self.terminations.values()) or all(self.truncations.values()):
            self.agents = []


class VanishesUnseen(Vanishes):
    def observe(self, agent):
        self.agents.index(agent)
        return super().observe(agent)


class Stillborn(Chaos):
    def reset(self, seed=None, options=None):
        super().reset(seed, options)
        self.agents = []


class SelectsAStranger(Chaos):
    def reset(self, seed=None, options=None):
        super().reset(seed, options)
        self.agents.remove(self.agent_selection)
        del self.rewards[self.agent_selection]  # paying it a blind would be another error


class Stale(Chaos):
    """Its `rewards` mislead, but `last` is right."""

    def step(self, action):
        super().step(action)
        self.rewards = dict.fromkeys(self.agents, self.moves + len(self.agents))


class NeverAccumulates(Chaos):
    """Its `rewards` are right, but `last` misleads."""

    def _accumulate_rewards(self):
        pass


class NeverClears(Chaos):
    """A `step(None)` leaves the rewards of the last move, which `last` may or may not repeat."""

    def __init__(self, adds_again, **rules):
        super().__init__(**rules)
        self.adds_again = adds_again

    def step(self, action):
        if action is not None:
            return super().step(action)
        left = dict(self.rewards)
        self._was_dead_step(action)
        if self.adds_again is not None:  # None is the game as it should be
            self.rewards = {agent: left[agent] for agent in self.agents}
        if self.adds_again:
            self._accumulate_rewards()
        if self.agents and self.agent_selection not in self.agents:
            self._next()


class Vectors(Chaos):
    def _accumulate_rewards(self):
        self.rewards = {agent: np.ones(2) for agent in self.agents}
