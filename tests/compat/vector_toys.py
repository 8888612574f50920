"""Envs for the vector names. Workers import this module, so it must stay light."""

from supersuit_next import compat
from tests.toys import Toy


class InOrder(Toy):
    """SuperSuit needs `agents` to equal `possible_agents`. No info key is in both phases."""

    def __init__(self, **kwargs):
        super().__init__(length=(2, 5), render_mode="rgb_array", **kwargs)

    def step(self, actions):
        result = super().step(actions)
        self.agents.sort()
        return result

    def _infos(self, agents):
        return {
            a: {"score" if self.t else "start": self.score, f"by_{a}_{self.t}": 1} for a in agents
        }


def one_copy():
    return compat.MarkovVectorEnv(InOrder())
