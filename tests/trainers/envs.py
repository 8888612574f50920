"""Games for the tests of `ByAgent` and skrl. Workers import this module, so it must stay light."""

from functools import partial

import gymnasium
import numpy as np
from gymnasium import spaces

from tests.toys import Toy

AGENTS = ["red_0", "blue_0", "red_1"]  # so the teams are not in the order of the agents
SEEN = spaces.Dict([("z", spaces.Box(1, 2, (2, 2))), ("a", spaces.Discrete(5))])


def masked(env, agent):
    info = {"t": env.t}
    if agent.startswith("red"):
        info["action_mask"] = (np.arange(4) != env.t % 4).astype(np.int8)
    return info


# Unequal teams, Dict observations and masks, with agents that die and join.
MIXED = partial(
    Toy,
    AGENTS,
    (3, 7),
    "random",
    {"red_0": SEEN, "blue_0": spaces.Box(-1, 1, (3,)), "red_1": SEEN},
    {"red_0": spaces.Discrete(4), "blue_0": spaces.Discrete(3), "red_1": spaces.Discrete(4)},
    masked,
)


class Relay(Toy):
    """A game in which agent_1 is observed, and so acts, only on even steps."""

    def step(self, actions):
        assert ("agent_1" in actions) == (self.t % 2 == 0)
        observations, *rest = super().step({"agent_1": 0} | actions)
        if self.t % 2 and self.agents:
            del observations["agent_1"]
        return observations, *rest


class InRllibStyle(gymnasium.Env):
    """The same game, as an env in which an agent that is not observed waits."""

    def __init__(self):
        self.game = game = Relay()
        self.possible_agents = game.possible_agents
        self.observation_spaces, self.action_spaces = game.observation_spaces, game.action_spaces

    def reset(self, *, seed=None, options=None):
        return self.game.reset(seed)

    def step(self, actions):
        observations, rewards, terminated, truncated, _ = self.game.step(actions)
        return observations, rewards, terminated | {"__all__": False}, truncated, {}
