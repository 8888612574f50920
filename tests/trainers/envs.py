"""Games for the tests of `ByAgent` and skrl. Workers import this module, so it must stay light."""

from functools import partial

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


class Fragile(Toy):
    def step(self, actions):
        assert actions["agent_0"] != 3
        return super().step(actions)
