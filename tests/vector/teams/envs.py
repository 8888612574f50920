"""Envs for the tests of teams, state and masks. Workers import this module."""

from functools import partial

import gymnasium
import numpy as np
from gymnasium import spaces
from pettingzoo.utils import BaseParallelWrapper

from tests.toys import Toy, step_info

# The teams are interleaved, and not in alphabetical order.
TEAMS = {"red": ["red_0", "red_1"], "blue": ["blue_0", "blue_1", "blue_2"], "judge": ["judge"]}
AGENTS = ["red_0", "blue_0", "blue_1", "judge", "red_1", "blue_2"]
_OBSERVATIONS = {
    "red": spaces.Box(-1, 1, (2,)),
    "blue": spaces.Dict(near=spaces.Box(1, 2, (3,)), kind=spaces.Discrete(5)),
    "judge": spaces.Box(0, 255, (64, 64, 4), np.uint8),
}
_ACTIONS = {"red": spaces.Discrete(4), "blue": spaces.Box(-1, 1, (2,)), "judge": spaces.Discrete(2)}


def three_teams(lives="random", length=(3, 8), **kwargs):
    def by_agent(by_team):
        return {agent: by_team[team] for team, agents in TEAMS.items() for agent in agents}

    observations, actions = by_agent(_OBSERVATIONS), by_agent(_ACTIONS)
    return Toy(AGENTS, length, lives, observations, actions, step_info, reuse=True, **kwargs)


two_teams = partial(Toy, ["red_0", "red_1", "blue_0", "blue_1"], length=(3, 8), lives="random")


def choice_counts(space):
    """How many choices each dimension of a discrete action space has."""
    if isinstance(space, spaces.MultiBinary):
        return [2] * space.n
    return [int(space.n)] if isinstance(space, spaces.Discrete) else space.nvec.tolist()


class Masked(Toy):
    """Draws legal actions anew for each observation. `legal` has them, an array per dimension.

    Args:
        where: "observation" or "info".
        form: "flat", or "sample" for the form that `space.sample(mask)` takes.
    """

    def __init__(self, action_spaces, where, form):
        actions = {f"agent_{i}": space for i, space in enumerate(action_spaces)}
        super().__init__(list(actions), (3, 6), "random", action_space=actions)
        self.where, self.form, self.legal = where, form, {}

    def observation_space(self, agent):
        plain = super().observation_space(agent)
        if self.where == "info":
            return plain
        mask = self._mask(agent, [np.ones(n, bool) for n in self._counts(agent)])
        parts = [spaces.Box(0, 2, each.shape, np.int8) for each in self._parts(mask)]
        mask_space = spaces.Tuple(parts) if isinstance(mask, tuple) else parts[0]
        return spaces.Dict(observation=plain, action_mask=mask_space)

    def _observe(self, agents):
        observations = super()._observe(agents)
        for agent in agents:
            draws = [self.np_random.random(n) for n in self._counts(agent)]
            self.legal[agent] = [draw >= min(draw.max(), 0.5) for draw in draws]
            if self.where == "observation":
                mask = self._mask(agent, self.legal[agent])
                observations[agent] = {"observation": observations[agent], "action_mask": mask}
        return observations

    def _infos(self, agents):
        if self.where == "observation":
            return super()._infos(agents)
        return {agent: {"action_mask": self._mask(agent, self.legal[agent])} for agent in agents}

    def _counts(self, agent):
        return choice_counts(self.action_space(agent))

    def _parts(self, mask):
        return mask if isinstance(mask, tuple) else [mask]

    def _mask(self, agent, legal):
        space = self.action_space(agent)
        if self.form == "flat" or isinstance(space, spaces.Discrete):
            return np.concatenate(legal).astype(np.int8)
        if isinstance(space, spaces.MultiBinary):
            return np.array([2 if each.all() else each.argmax() for each in legal], np.int8)
        return tuple(each.astype(np.int8) for each in legal)


class NestedState(Toy):
    """Its state is a dict, with a part that varies in size and an array that it reuses."""

    def __init__(self):
        super().__init__(3, (2, 5), "random")
        self.state_space = spaces.Dict(numbers=self.state_space, log=spaces.Text(9, min_length=0))
        self._numbers = np.zeros(2)

    def state(self):
        self._numbers[:] = super().state()
        return {"numbers": self._numbers, "log": "x" * (self.t + 1)}


class NoFinalState(Toy):
    def state(self):
        if not self.agents:
            raise LookupError("nobody is left")
        return super().state()


class Corridor(gymnasium.Env):
    """Keeps its mask in the method that MaskablePPO looks for."""

    observation_space, action_space = spaces.Discrete(3), spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        self.place = 0
        return self.place, {}

    def step(self, action):
        self.place += 1
        return self.place, 0.0, self.place == 2, False, {}

    def action_masks(self):
        return [place != self.place for place in range(3)]


class Unified(BaseParallelWrapper):
    """What `pad=True` and `agent_id=True` should do to flat Box and Discrete spaces."""

    def reset(self, seed=None, options=None):
        observations, infos = self.env.reset(seed=seed, options=options)
        return self._widened(observations), infos

    def step(self, actions):
        observations, *rest = self.env.step({a: self._own(a, x) for a, x in actions.items()})
        return self._widened(observations), *rest

    def _own(self, agent, action):
        space = self.env.action_space(agent)
        if isinstance(space, spaces.Discrete):
            return action if action < space.n else 0
        return action[: space.shape[0]]

    def _widened(self, observations):
        agents = self.possible_agents
        width = max(self.env.observation_space(agent).shape[0] for agent in agents)
        return {
            agent: np.array([*value, *[0] * (width - len(value)), *(a == agent for a in agents)])
            for agent, value in observations.items()
        }
