"""Envs for the tests of policies. Workers import this module."""

from tests.toys import Toy


class Duel(Toy):
    """Each step pays an agent its action, so a game's log shows who played and who won."""

    brittle = False

    def __init__(self, agents=("red_0", "red_1", "blue_0", "blue_1"), length=(1, 4)):
        super().__init__(agents, length)
        self.finished = []  # for each game: the actions of each step

    def reset(self, seed=None, options=None):
        self.log = []
        return super().reset(seed, options)

    def step(self, actions):
        if 3 in actions.values() and self.brittle:
            raise RuntimeError("broke")
        observations, _, *flags, infos = super().step(actions)
        self.log.append({agent: int(action) for agent, action in actions.items()})
        if not self.agents:
            self.finished.append(self.log)
        infos = {agent: {"steps": self.t, "name": agent} for agent in infos}
        return observations, dict(self.log[-1]), *flags, infos


def total(game, team):
    return sum(pay for step in game for agent, pay in step.items() if agent.startswith(team))
