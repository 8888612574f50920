"""A game that writes down its agents' own transitions, for tests to hold SB3's data to."""

from dataclasses import dataclass
from itertools import pairwise

import gymnasium
import numpy as np
from gymnasium import spaces

import supersuit_next as sn

SEEN = spaces.Box(1, 100, (2,), np.float32)  # so padding is not zero


@dataclass(eq=False)
class Choice:
    """An observation that an agent was to act on, and what came of that."""

    seen: np.ndarray
    life: list  # all the agent's choices in this episode
    agent: str
    action: object = None
    paid: float = 0
    steps: int = 0  # more than one if the agent waited
    next_seen: np.ndarray | None = None  # None until the transition is whole
    ending: str | None = None

    @property
    def so_far(self):
        return [each.seen for each in self.life[: self.life.index(self) + 1]]

    @property
    def following(self):
        """The next transition, if it is whole."""
        following = dict(pairwise(self.life)).get(self)
        return following if following and following.next_seen is not None else None


class Diary(dict):
    """Every `Choice` in any copy, by the first number of its observation."""

    has_crash = False

    def whole(self):
        return {key: choice for key, choice in self.items() if choice.next_seen is not None}

    def episodes(self):
        """The agent, return and length of each that has ended."""
        last = (choice for choice in self.values() if choice.ending)
        return [(x.agent, sum(each.paid for each in x.life), len(x.life)) for x in last]


class Relay(gymnasium.Env):
    """In RLlib's style. Agents join late and fall early. They may also wait, and it may crash."""

    possible_agents = ("red_0", "red_1", "blue_0")

    def __init__(self, diary, waits=True, crashes=False, nested=False, continuous=False):
        self.diary, self.waits, self.crashes, self.nested = diary, waits, crashes, nested
        seen = spaces.Dict(seen=SEEN, one=spaces.Box(1, 2, (1,))) if nested else SEEN
        actions = spaces.Box(-1, 1, (1,)) if continuous else spaces.Discrete(3)
        self.observation_spaces = dict.fromkeys(self.possible_agents, seen)
        self.action_spaces = dict.fromkeys(self.possible_agents, actions)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        draw = self.np_random.integers
        self.t, self.limit, self.lives = 0, draw(7, 12), {}
        self.spans = {agent: (draw(3), draw(3, 12)) for agent in self.possible_agents}
        self.spans["red_0"] = 0, None
        return self._show([a for a, (birth, _) in self.spans.items() if birth == 0], {}), {}

    def step(self, actions):
        assert set(actions) == set(self.ready)
        random = self.np_random.random
        if self.crashes and random() < 0.05:
            self.diary.has_crash = True
            raise RuntimeError("a crash")
        self.t += 1
        rewards = {agent: float(self.np_random.integers(1, 5)) for agent in self.lives}
        for agent, life in self.lives.items():
            life[-1].action = np.copy(actions.get(agent, life[-1].action))
            life[-1].paid += rewards[agent]
            life[-1].steps += 1
        endings = dict.fromkeys(self.lives, "truncated") if self.t == self.limit else {}
        endings |= {a: "terminated" for a in self.lives if self.spans[a][1] == self.t}
        staying = [agent for agent in self.lives if agent not in endings]
        ready = [agent for agent in staying if not self.waits or random() < 0.5] or staying[-1:]
        ready += [agent for agent, (birth, _) in self.spans.items() if birth == self.t]
        shown = self._show(ready, endings)
        flags = [
            {"__all__": False} | {agent: True for agent in endings if endings[agent] == kind}
            for kind in ("terminated", "truncated")
        ]
        return shown, rewards, *flags, {}

    def _show(self, ready, endings):
        self.ready, shown = ready, {}
        for agent in (*ready, *endings):
            seen = np.float32([1 + self.np_random.random(), 1 + self.t])
            shown[agent] = {"seen": seen, "one": np.ones(1, np.float32)} if self.nested else seen
            if life := self.lives.setdefault(agent, []):
                life[-1].next_seen, life[-1].ending = seen, endings.get(agent)
            if agent in endings:
                del self.lives[agent]
            else:
                life.append(self.diary.setdefault(float(seen[0]), Choice(seen, life, agent)))
        return shown


def relay(copies=2, *, options=None, **settings):
    """An adapter over copies of the game, and their diary."""
    diary = Diary()
    options = {"on_failure": "restart"} if settings.get("crashes") else options or {}
    envs = sn.sb3.make_vec(lambda: Relay(diary, **settings), copies, split_agents=True, **options)
    envs.seed(0)
    return envs, diary
