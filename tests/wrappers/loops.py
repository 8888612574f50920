"""Plays a wrapped vector env beside plain loops over fresh envs."""

from functools import partial
from typing import NamedTuple

import numpy as np

from tests.reference import Game, Row
from tests.toys import Toy

# Games of unequal length, in which agents die early and join late.
RAGGED = partial(Toy, ["red_0", "red_1", "blue_0"], (3, 8), "random", reuse=True)


class Call(NamedTuple):
    result: tuple  # what the vector env returned
    rows: list  # the `Row`s of the plain loops
    acted: np.ndarray  # per row: its agent took a step
    began: np.ndarray  # per copy: it was reset
    ended: np.ndarray  # per copy: its game ended

    @property
    def stepped(self):
        return len(self.result) == 5


def play(envs, factory, calls, *, sticky=False):
    """Yield each `Call`, with a partial reset now and then, some of them in mid-game."""
    base, rng = envs.unwrapped, np.random.default_rng(0)
    agents, mode = base.possible_agents, base.autoreset_mode.value
    games = [Game(factory(), mode, sticky, copy) for copy in range(base.num_copies)]
    nobody, no_copy = np.zeros(base.num_envs, bool), np.zeros(len(games), bool)
    result = envs.reset(seed=1)
    rows = [r for g, s in zip(games, base.seeds, strict=True) for r in g.reset(s).values()]
    yield Call(result, rows, nobody, ~no_copy, no_copy)
    for number in range(1, calls):
        over = np.array([not game.live for game in games])
        chosen = over if mode == "Disabled" and over.sum() > len(games) // 2 else no_copy
        if number % 17 == 0:
            chosen = chosen | (np.arange(len(games)) == number % len(games))
        if chosen.any():
            result = envs.reset(options={"reset_mask": chosen[base.row_copies]})
            rows = [
                row if again else Row(row.observation, live=row.live)
                for game, again in zip(games, chosen, strict=True)
                for row in (game.reset() if again else game.rows).values()
            ]
            yield Call(result, rows, nobody, chosen, no_copy)
            continue
        acted = np.array([agent in game.live for game in games for agent in agents])
        before = np.array([(len(game.env.resets), game.games) for game in games])
        actions = rng.integers(4, size=base.num_envs)
        result, each = envs.step(actions), iter(actions)
        rows = [r for g in games for r in g.step({a: next(each) for a in agents}).values()]
        began, ended = (before < [(len(game.env.resets), game.games) for game in games]).T
        yield Call(result, rows, acted, began, ended)
    assert all(game.games > 3 for game in games)
    if games[0].env.lives == "random":
        assert all(game.early_deaths for game in games) and any(game.births for game in games)
