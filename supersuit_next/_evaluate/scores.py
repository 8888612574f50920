"""Sharing the games of an evaluation among the copies, and recording their scores."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from supersuit_next._core.batch import WHOLE_STEP, Batch, Facts, Flags
from supersuit_next._core.infos import ROW_KEYS, unbatch_infos
from supersuit_next._core.options import ResetOptions
from supersuit_next._vector.protocol import Rows, Seed, Stepper

# The last info of each agent that has left its game, by copy and index into `Scores.agents`.
Exits: TypeAlias = Mapping[tuple[int, int], dict[str, Any]]


class Scores:
    """What each agent got in each game. Copy `c` plays games `c`, `c + num_copies` and so on.

    Attributes:
        playing: For each copy: whether it is in a game.
        played: How many games have been played to their end.
        restarted: For each game: whether it took the place of one that crashed.
        seeds: For each game: the seed that replays it, or None.
        last_steps: Games x agents: how long the game was when the agent last finished, or -1.
        learner: On a view, for each game: the index of the learner's team or seat.
        opponents: On a view: how many places after the learner's each other team or seat is.
    """

    def __init__(self, agents: Sequence[Any], num_copies: int, games: int) -> None:
        self.agents = agents
        self._game = np.arange(num_copies)  # the game that each copy is in, or plays next
        self.playing = np.zeros(num_copies, np.bool_)
        self.played = 0
        self.returns = np.zeros((games, len(agents)))
        self.opponent_returns: dict[str, NDArray[np.float64]] = {}
        self.learner = np.zeros(games, np.intp)
        self.opponents: Mapping[str, int] = {}
        self.lengths = np.zeros(games, np.int64)
        self.last_steps = np.full((games, len(agents)), -1, np.int64)
        self.restarted = np.zeros(games, np.bool_)
        self.final_infos: list[dict[Any, dict[str, Any]]] = [{} for _ in range(games)]
        self.seeds: list[int | None] = [None] * games

    @property
    def due(self) -> Flags:
        """For each copy: whether it waits to begin a game."""
        return ~self.playing & (self._game < len(self.lengths))

    def begin(self, copy: int, seed: int | None) -> None:
        """Record that the copy has begun its next game with this seed."""
        self.playing[copy], self.seeds[self._game[copy]] = True, seed

    def step(self, rewards: NDArray[np.float32]) -> None:
        """Add one step's rewards, of shape (copies, agents), to the games that are being played."""
        games = self._game[self.playing]
        self.returns[games] += rewards[self.playing]
        self.lengths[games] += 1

    def finish(self, exits: Exits) -> None:
        """Record the last infos of the agents that have left their games."""
        for (copy, place), info in exits.items():
            own = {key: value for key, value in info.items() if key not in ROW_KEYS}
            game = self._game[copy]
            self.final_infos[game][self.agents[place]] = own
            self.last_steps[game, place] = self.lengths[game]

    def end(self, copies: Sequence[int], lost: Sequence[int], facts: Facts) -> None:
        """End these copies' games. Those of `lost` copies crashed, and will be played again."""
        self.playing[list(copies)] = False
        for game in self._game[[copy for copy in copies if copy in lost]].tolist():
            self.returns[game] = self.lengths[game] = 0
            self.final_infos[game], self.last_steps[game], self.restarted[game] = {}, -1, True
        whole = [copy for copy in copies if copy not in lost]
        games = self._game[whole]
        if sides := facts.sides:
            self.learner[games], self.opponents = sides.learner[whole], sides.opponents
            if sides.are_seats:  # a seat's rewards were rounded to float32, which could break a tie
                self.returns[games, 0] = sides.after_learner(0)[whole]
            for name, places in sides.opponents.items():
                returns = self.opponent_returns.setdefault(name, np.zeros(len(self.lengths)))
                returns[games] = sides.after_learner(places)[whole]
        self.played += len(whole)
        self._game[whole] += len(self.playing)


class Recorder:
    """A `Stepper` under all the wrappers, which scores the env's own rewards.

    It also limits each reset to the copies that are due. It does so here, under the wrappers,
    because other people's wrappers may refuse a partial reset.

    Args:
        places: For each team, the index of each of its agents in `scores.agents`.
        exits: For a turn-based env, whose rows do not show it: returns who left in the last step.
    """

    def __init__(
        self,
        scores: Scores,
        places: Sequence[list[int]],
        exits: Callable[[], Exits] | None,
        inner: Stepper,
    ) -> None:
        self._scores, self._places, self._exits, self._inner = scores, places, exits, inner

    def reset(
        self, seed: Seed, options: ResetOptions, masks: Sequence[Flags] | None = None
    ) -> list[Batch]:
        scores = self._scores
        widths = [1] if self._exits else map(len, self._places)
        batches = self._inner.reset(seed, options, [scores.due.repeat(each) for each in widths])
        facts, infos = batches[0].facts, batches[0].infos
        for copy in facts.began:
            row = copy * facts.width
            has_seed = "episode_seed" in infos and infos["_episode_seed"][row]
            scores.begin(copy, int(infos["episode_seed"][row]) if has_seed else None)
        if unplayed := facts.unplayed:
            scores.finish({(game.copy, 0): game.info for game in unplayed})
            lost = [game.copy for game in unplayed if game.lost]
            scores.end([game.copy for game in unplayed], lost, facts)
        return batches

    def send(
        self, actions: Sequence[Any], rows: Rows | None = None, copies: list[int] | None = None
    ) -> None:
        self._inner.send(actions, rows, copies)

    def recv(self, num_copies: int | None = WHOLE_STEP) -> list[Batch]:
        batches, scores = self._inner.recv(num_copies), self._scores
        rewards = np.zeros((len(scores.playing), len(scores.agents)), np.float32)
        for batch, places in zip(batches, self._places, strict=True):
            rewards[:, places] = batch.rewards.reshape(len(rewards), -1)
        scores.step(rewards)
        for batch, places in zip(batches, self._places, strict=True):
            scores.finish(self._exits() if self._exits else _exits(batch, places))
        if (facts := batches[0].facts).ended:
            scores.end(facts.ended, facts.lost, facts)
        return batches


def _exits(batch: Batch, places: list[int]) -> Exits:
    rows = np.flatnonzero((batch.terminated | batch.truncated) & batch.facts.played)
    infos = unbatch_infos(_rows_of(batch.infos, rows), len(rows)) if len(rows) else []
    for info in infos if batch.facts.arrays.lives else ():
        info.pop("alive", None)  # it is ours, and False for all once the game is over
    who = [(row // len(places), places[row % len(places)]) for row in rows.tolist()]
    return dict(zip(who, infos, strict=True))


def _rows_of(infos: Mapping[str, Any], rows: NDArray[np.intp]) -> dict[str, Any]:
    return {k: _rows_of(v, rows) if isinstance(v, Mapping) else v[rows] for k, v in infos.items()}
