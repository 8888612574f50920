"""The plain loop of `tests.reference`, read by team, and with states."""

import copy

import numpy as np

import supersuit_next as sn
from tests.reference import Game, Row, assert_padding, assert_rows, assert_same, split


class StatefulGame(Game):
    """Also records the env's states. None stands for one that the env could not give."""

    state = final_state = None
    stateless_ends = 0

    def reset(self, seed=None, options=None):
        rows = super().reset(seed, options)
        self.state = copy.deepcopy(self.env.state())
        return rows

    def _play(self, actions, rows):
        finished = super()._play(actions, rows)
        try:
            self.state = copy.deepcopy(self.env.state())
        except Exception:
            assert not self.live
            self.state = None
            self.stateless_ends += 1
        if not self.live:
            self.final_state = self.state
        return finished


class Loop:
    """A plain game for each copy of `envs`, which has just been reset with a seed."""

    def __init__(self, envs, factory, sticky=False, seeds=None):
        """If `envs` has played on since that reset, pass the `seeds` that it gave."""
        self.envs = envs
        kind = StatefulGame if hasattr(envs, "state_space") else Game
        self.games = [
            kind(factory(), envs.autoreset_mode.value, sticky, c) for c in range(envs.num_copies)
        ]
        for game, seed in zip(self.games, seeds or envs.seeds, strict=True):
            game.reset(seed)

    def over(self):
        return np.array([not game.live for game in self.games])

    def reset(self, chosen):
        for game, is_chosen in zip(self.games, chosen, strict=True):
            if is_chosen:
                game.reset()
            else:
                game.rows = {a: Row(r.observation, live=r.live) for a, r in game.rows.items()}

    def step(self, batches, copies=None):
        """`batches` has an (agents, action space, actions) for each team."""
        games = self._chosen(copies)
        actions = [{} for _ in games]
        for agents, space, batch in batches:
            values = iter(copy.deepcopy(split(space, batch, len(games) * len(agents))))
            for each in actions:
                each.update({agent: next(values) for agent in agents})
        for game, each in zip(games, actions, strict=True):
            game.step(each)

    def rows(self, agents, copies=None):
        return [game.rows[agent] for game in self._chosen(copies) for agent in agents]

    def check_states(self):
        space = self.envs.state_space
        for name in ("state", "final_state"):
            found = split(space, getattr(self.envs, name)(), len(self.games))
            for value, game in zip(found, self.games, strict=True):
                if getattr(game, name) is None:
                    assert_padding(value, space)
                else:
                    assert_same(value, getattr(game, name), name)

    def _chosen(self, copies):
        return self.games if copies is None else [self.games[index] for index in copies]


def team_batches(teams, actions):
    return [(teams.teams[t], teams.single_action_space[t], batch) for t, batch in actions.items()]


def expected_rows(loop, result, copies=None):
    """The arguments of `assert_rows` for each batch in what the loop's vector env returned."""
    envs, space = loop.envs, loop.envs.single_observation_space
    if not isinstance(envs, sn.TeamsVecEnv):
        return [(result, loop.rows(envs.possible_agents, copies), space)]
    assert all(list(part) == list(envs.teams) for part in result)
    return [
        ([part[team] for part in result], loop.rows(agents, copies), space[team])
        for team, agents in envs.teams.items()
    ]


def follow(envs, factory, steps, *, sticky=False, policy=None, check=None):
    """Hold a vector env, plain or of teams, to the loop, with its states. Return the games.

    Rows are compared one call late. `check(loop)` runs after every call.
    """
    by_team = isinstance(envs, sn.TeamsVecEnv)
    envs.action_space.seed(0)
    result = envs.reset(seed=0)
    loop = Loop(envs, factory, sticky)
    for _ in range(steps):
        earlier = expected_rows(loop, result)
        over = loop.over()
        if envs.autoreset_mode.value == "Disabled" and over.sum() > len(over) // 2:
            copies = envs.row_copies
            mask = {team: over[each] for team, each in copies.items()} if by_team else over[copies]
            result = envs.reset(options={"reset_mask": mask})
            loop.reset(over)
        else:
            actions = policy(result[0]) if policy else envs.action_space.sample()
            plain = [(envs.possible_agents, envs.single_action_space, actions)]
            loop.step(team_batches(envs, actions) if by_team else plain)
            result = envs.step(actions)
        for arguments in earlier:
            assert_rows(*arguments)
        if hasattr(envs, "state_space"):
            loop.check_states()
        if check:
            check(loop)
    for arguments in expected_rows(loop, result):
        assert_rows(*arguments)
    return loop.games
