"""The games in the stored files. They draw nothing, so no library changes them. Nor may an edit."""

import gymnasium
import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv, ParallelEnv


class Race(ParallelEnv):
    """A number follows from the seed, a level, `boost` and every action. One agent may drop out."""

    metadata = {"name": "race"}  # noqa: RUF012
    possible_agents = ("red_0", "red_1", "blue_0")
    render_mode, boost = "rgb_array", 0
    state_space = spaces.Box(0, 999, (2,))

    def observation_space(self, agent):
        return spaces.Box(0, 999, (3,))

    def action_space(self, agent):
        return spaces.Discrete(3)

    def reset(self, seed=None, options=None):
        self.x, self.t = (seed + (options or {}).get("level", 0)) % 997, 0
        self.limit, self.agents = 4 + self.x % 4, list(self.possible_agents)
        return self._observe()

    def step(self, actions):
        self.x, self.t = (31 * self.x + int(sum(actions.values())) + self.boost) % 997, self.t + 1
        observations, infos = self._observe()
        rewards = {agent: self.x % (5 + place) for place, agent in enumerate(self.agents)}
        ended = {agent: agent == "red_1" and self.x % 3 == 0 for agent in self.agents}
        cut = dict.fromkeys(self.agents, self.t == self.limit)
        self.agents = [agent for agent in self.agents if not (ended[agent] or cut[agent])]
        return observations, rewards, ended, cut, infos

    def state(self):
        return np.float32([self.t, self.x])

    def render(self):
        return np.zeros((16, 16, 3), np.uint8)

    def _observe(self):
        seen = {a: np.float32([self.t, self.x, self.possible_agents.index(a)]) for a in self.agents}
        return seen, {agent: {"action_mask": np.arange(3) != self.x % 3} for agent in self.agents}


class SavedRace(Race):
    def get_state(self):
        return self.x, self.t, self.limit, self.agents

    def set_state(self, state):
        self.x, self.t, self.limit, self.agents = state


class OneEnv(gymnasium.Env):
    """All the agents of a race in Dict spaces."""

    def __init__(self):
        self.race = race = SavedRace()
        self.observation_space = spaces.Dict(
            {a: race.observation_space(a) for a in race.possible_agents}
        )
        self.action_space = spaces.Dict({a: race.action_space(a) for a in race.possible_agents})

    def reset(self, seed=None, options=None):
        return self.race.reset(seed, options)

    def step(self, actions):
        return self.race.step({agent: actions[agent] for agent in self.race.agents})

    def get_state(self):
        return self.race.get_state()

    def set_state(self, state):
        self.race.set_state(state)


class Nim(AECEnv):
    """Two players take 1 to 3 from a pile, and whoever takes the last wins."""

    metadata = {"name": "nim"}  # noqa: RUF012
    possible_agents = ("first", "second")

    def observation_space(self, agent):
        return spaces.Box(0, 99, (2,))

    def action_space(self, agent):
        return spaces.Discrete(3)

    def reset(self, seed=None, options=None):
        self.pile, self.agents = 9 + seed % 9, list(self.possible_agents)
        self.agent_selection = "first"
        self._cumulative_rewards = dict.fromkeys(self.agents, 0)
        self._show(winner=None)

    def observe(self, agent):
        return np.float32([self.pile, agent == "first"])

    def step(self, action):
        if self.terminations[mover := self.agent_selection]:
            return self._was_dead_step(action)
        self.pile -= int(action) + 1
        self.agent_selection = "second" if mover == "first" else "first"
        self._show(winner=None if self.pile else mover)

    def _show(self, winner):
        self.rewards = {a: (1 if a == winner else -1) if winner else 0 for a in self.agents}
        self.terminations = dict.fromkeys(self.agents, winner is not None)
        self.truncations = dict.fromkeys(self.agents, False)
        self.infos = {agent: {"action_mask": np.arange(3) < self.pile} for agent in self.agents}
        self._accumulate_rewards()


class SavedNim(Nim):
    def get_state(self):
        return vars(self)

    def set_state(self, state):
        vars(self).update(state)
