"""A turn-based `BatchedEnv` that loops over toys, so that a plain loop over them is its oracle."""

import numpy as np

import supersuit_next as sn
from tests.shard.batched_toys import stack
from tests.vector.turn_based.games import Chaos


class Unseen(sn.BatchedEnv):
    """It scribbles on what it returned before, and gives nonsense for players who are absent.

    Its `masks` are in the "observation", the "info" or the "result".
    """

    def __init__(self, num_copies, masks="observation", spoil=None, **rules):
        self.games = [toy(masks, **rules) for _ in range(num_copies)]
        first = self.games[0]
        self.num_copies, self.possible_agents = num_copies, first.possible_agents
        self.observation_space, self.action_space = first.observation_space, first.action_space
        self.state_space, self.render_mode = first.state_space, first.render_mode
        self.masks, self.spoil, self.returned = masks, spoil, ()

    def reset(self, copies, seeds, options):
        for copy, seed, own in zip(copies, seeds, options, strict=True):
            self.games[copy].reset(seed, own)
        return self._result(copies, [self._exits(self.games[copy], None) for copy in copies])

    def step(self, copies, actions):
        assert actions.shape == copies.shape
        games = [self.games[copy] for copy in copies]
        return self._result(copies, [*map(self._exits, games, actions)])

    def state(self, copies):
        return np.array([self.games[copy].state() for copy in copies])

    def render(self, copy):
        return self.games[copy].render()

    def _exits(self, game, action):
        """Move, and see out those who finish. Return each player's reward and flags."""
        table = {a: [0.0 if a in game.agents else np.nan, 0, 0] for a in self.possible_agents}
        moves = [] if action is None else [action]
        while moves:
            game.step(moves.pop())
            for agent in game.agents:
                table[agent][0] += game.rewards[agent]
            if game.agents and any((last := game.last())[2:4]):
                table[game.agent_selection][1:3] = last[2:4]
                moves.append(None)
        return [*table.values()]

    def _result(self, copies, tables):
        for array in self.returned:
            array[...] = 1
        games, table = [self.games[copy] for copy in copies], np.array(tables)
        movers = [game.agent_selection for game in games]
        masks = np.array([game._mask(mover) for game, mover in zip(games, movers, strict=True)])
        infos = {
            "who": np.array([self.possible_agents] * len(games), object),
            "board": np.array([game.board for game in games]),
        }
        result = sn.BatchedResult(
            stack([game.observe(mover) for game, mover in zip(games, movers, strict=True)]),
            table[:, :, 0],
            table[:, :, 1] == 1,
            table[:, :, 2] == 1,
            infos | ({"action_mask": masks} if self.masks == "info" else {}),
            masks if self.masks == "result" else None,
            to_move=np.int32([*map(self.possible_agents.index, movers)]),
        )
        self.returned = [x for x in (*result, *infos.values()) if isinstance(x, np.ndarray)]
        return self.spoil(result) if self.spoil else result


class Looped(Unseen):
    def last_observations(self, copies):
        for array in self.returned:
            array[...] = 1
        games = [self.games[copy] for copy in copies]
        return stack([stack([*map(game.observe, self.possible_agents)]) for game in games])


def toy(masks="observation", **rules):
    """One of their games. A batched reset pays nothing, so it has no blinds."""
    return Chaos(masks="method" if masks == "result" else masks, blinds=0, **rules)
