"""A `BatchedEnv` that loops over toys, so that a plain loop over the same toys is its oracle."""

import os

import numpy as np

import supersuit_next as sn
from tests.reference import Game
from tests.toys import Toy


def stack(values):
    if isinstance(values[0], dict):
        return {key: stack([value[key] for value in values]) for key in values[0]}
    if isinstance(values[0], tuple):
        return tuple(map(stack, zip(*values, strict=True)))
    return np.array(values)


def pick(batch, index):
    if isinstance(batch, dict):
        return {key: pick(value, index) for key, value in batch.items()}
    return tuple(pick(v, index) for v in batch) if isinstance(batch, tuple) else batch[index]


class Stacked(sn.BatchedEnv):
    """It scribbles on what it returned before, and gives nonsense for agents that are absent."""

    def __init__(self, num_copies, make=Toy, spoil=None):
        self.games = [Game(make(), "Disabled") for _ in range(num_copies)]
        env = self.games[0].env
        self.num_copies, self.possible_agents = num_copies, env.possible_agents
        self.observation_space, self.action_space = env.observation_space, env.action_space
        self.state_space, self.render_mode = env.state_space, env.render_mode
        self.spoil, self.level, self.calls, self.closes, self.last = spoil, 0, [], 0, ()

    def reset(self, copies, seeds, options):
        each = zip(copies, seeds, options, strict=True)
        return self._result("reset", [self.games[c].reset(s, o) for c, s, o in each])

    def step(self, copies, actions):
        self.calls.append(len(copies))
        agents, rows = self.possible_agents, []
        for place, copy in enumerate(copies):
            assert self.games[copy].live
            if self._alike(self.action_space):
                own = {a: pick(actions, (place, j)) for j, a in enumerate(agents)}
            else:
                own = pick(actions, place)
            assert all(own[agent] in self.action_space(agent) for agent in agents)
            rows.append(self.games[copy].step(own))
        return self._result("step", rows)

    def state(self, copies):
        return np.array([self.games[copy].env.state() for copy in copies])

    def render(self, copy):
        return self.games[copy].env.render()

    def promote(self):
        self.level += 1
        return os.getpid()

    def close(self):
        self.closes += 1

    def _alike(self, space_of):
        return all(space_of(a) == space_of(self.possible_agents[0]) for a in self.possible_agents)

    def _result(self, method, games):
        def table(read):
            return stack([stack([read(a, row) for a, row in rows.items()]) for rows in games])

        def seen(agent, row):
            absent = row.observation is None
            return self.observation_space(agent).sample() if absent else row.observation

        for array in self.last:
            array[...] = 1
        if self._alike(self.observation_space):
            observations = table(seen)
        else:
            observations = stack([{a: seen(a, row) for a, row in rows.items()} for rows in games])
        example = next(r.info for r in games[0].values() if r.observation is not None)
        result = sn.BatchedResult(
            observations,
            table(lambda _, row: np.nan if row.observation is None else row.reward),
            table(lambda _, row: row.terminated),
            table(lambda _, row: row.truncated),
            table(lambda _, row: row.info or example),
            in_game=table(lambda _, row: row.live),
        )
        arrays = (*result, *result.infos.values())
        self.last = [each for each in arrays if isinstance(each, np.ndarray)]
        return self.spoil(method, result) if self.spoil else result
