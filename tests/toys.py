"""Small envs for tests. Workers import this module, so it must stay light."""

import copy

import numpy as np
from gymnasium import spaces
from gymnasium.utils import seeding
from pettingzoo import ParallelEnv


class Toy(ParallelEnv):
    """A game in which every value depends on the seed and on all earlier actions.

    Args:
        agents: The names, or how many there are.
        length: The steps after which everyone is truncated, or a (least, most) pair to draw from.
        lives: For some agents, the (birth, death) steps. Birth 0 is the reset, and death may be
            None. "random" draws them anew for each game.
        observation_space: A space, or a dict with one per agent. Likewise `action_space`.
        info: A function (env, agent) -> dict.
        reuse: Hand back the same arrays and dicts on every call, as some real envs do.
    """

    def __init__(
        self,
        agents=3,
        length=5,
        lives=None,
        observation_space=None,
        action_space=None,
        info=None,
        reuse=False,
        render_mode=None,
    ):
        names = [f"agent_{i}" for i in range(agents)] if isinstance(agents, int) else list(agents)
        self.possible_agents = names
        self.length, self.lives, self.info, self.reuse = length, lives, info, reuse
        self.render_mode = render_mode
        self.metadata = {"name": "toy", "render_modes": ["rgb_array"], "render_fps": 10}
        self.observation_spaces = self._per_agent(observation_space, spaces.Box(-1, 1, (2,)))
        self.action_spaces = self._per_agent(action_space, spaces.Discrete(4))
        self.state_space = spaces.Box(0, np.inf, (2,), np.float64)
        self.np_random = np.random.default_rng(0)
        self.resets = []  # the (seed, options) of each
        self.steps = self.closes = 0  # in all
        self.agents = []
        self._kept = {}

    def observation_space(self, agent):
        return self.observation_spaces[agent]

    def action_space(self, agent):
        return self.action_spaces[agent]

    def reset(self, seed=None, options=None):
        if seed is not None:
            self.np_random, _ = seeding.np_random(seed)
        self.resets.append((seed, options))
        rng = self.np_random
        self.t, self.score = 0, float(rng.integers(1000))
        pair = self.length if isinstance(self.length, tuple) else (self.length, self.length)
        self.limit = int(rng.integers(pair[0], pair[1] + 1))
        self.spans = self._draw_lives() if self.lives == "random" else self.lives or {}
        self.agents = [a for a in self.possible_agents if self._span(a)[0] == 0]
        return self._observe(self.agents), self._infos(self.agents)

    def step(self, actions):
        assert self.agents, "a finished game was stepped"
        assert set(actions) == set(self.agents), (actions, self.agents)
        self.t += 1
        self.steps += 1
        self.last_actions = actions
        for weight, agent in enumerate(self.possible_agents, start=1):
            if agent in actions:
                self.score += weight * digest(actions[agent])
        terminated = {a: self._span(a)[1] == self.t for a in self.agents}
        if self.t < self.limit:
            terminated |= {a: False for a in self.possible_agents if self._span(a)[0] == self.t}
        present = list(terminated)[::-1]  # dict order is not the order of the rows
        truncated = {a: self.t >= self.limit and not terminated[a] for a in present}
        rewards = {a: self.score % 7 + self.possible_agents.index(a) / 4 + 1 for a in present}
        self.agents = [a for a in present if not (terminated[a] or truncated[a])]
        return self._observe(present), rewards, terminated, truncated, self._infos(present)

    def state(self):
        return np.array([self.t, abs(self.score)])

    def render(self):
        return np.full((16, 16, 3), (self.t * 20 % 256, int(self.score) % 256, 0), np.uint8)

    def close(self):
        self.closes += 1

    def _per_agent(self, given, default):
        given = default if given is None else given
        by_agent = given if type(given) is dict else dict.fromkeys(self.possible_agents, given)
        return copy.deepcopy(by_agent)

    def _span(self, agent):
        return self.spans.get(agent, (0, None))

    def _draw_lives(self):
        rng, count = self.np_random, len(self.possible_agents)
        births = rng.integers(0, 3, count) * rng.integers(0, 2, count)
        births[rng.integers(count)] = 0
        deaths = births + rng.integers(1, self.limit + 3, count)
        return dict(zip(self.possible_agents, zip(births, deaths, strict=True), strict=True))

    def _observe(self, agents):
        observations = {}
        for agent in agents:
            space = self.observation_spaces[agent]
            space.seed(int(self.np_random.integers(2**30)) + int(abs(self.score)))
            observations[agent] = value = space.sample()
            if self.reuse and isinstance(value, np.ndarray):
                observations[agent] = self._kept.setdefault(agent, value)
                observations[agent][...] = value
        return observations

    def _infos(self, agents):
        infos = {a: self.info(self, a) if self.info else {} for a in agents}
        if self.reuse:
            for agent, info in infos.items():
                infos[agent] = kept = self._kept.setdefault((agent, "info"), {})
                kept.clear()
                kept.update(info)
        return infos


def digest(value):
    """A number that depends on all of an action."""
    if isinstance(value, dict):
        return digest(tuple(value[key] for key in sorted(value)))
    if isinstance(value, tuple):
        return sum(place * digest(part) for place, part in enumerate(value, start=1))
    if isinstance(value, str):
        return sum(map(ord, value))
    return 0.0 if value is None else float(np.sum(value, dtype=np.float64))


def step_info(env, agent):
    """An `info` for `Toy`, with a value of each common kind."""
    return {"t": env.t, "score": env.score, "name": agent, "pair": np.array([env.t, env.score])}
