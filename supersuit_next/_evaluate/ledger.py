"""Dealing out the games of an evaluation, and recording them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from supersuit_next._core.infos import InfoBatch, unbatch_infos
from supersuit_next._core.options import ResetOptions
from supersuit_next._vector import interface
from supersuit_next._vector.vector_env import Seed, StepResult
from supersuit_next.wrappers._base import AnyVectorEnv, Change, Flags, MultiAgentVecWrapper

_NOT_THE_ENVS = ("agent_mask", "restarted", "episode_seed")


class Ledger:
    """What some agents got in each game. Copy `c` plays games `c`, `c + num_copies` and so on.

    Attributes:
        playing: For each copy: whether it is in a game.
        played: How many games have been played to their end.
        restarted: For each game: whether it took the place of one that crashed.
        seeds: For each game: the seed that replays it, or None.
    """

    def __init__(self, agents: Sequence[Any], num_copies: int, games: int) -> None:
        self.agents = agents
        self._game = np.arange(num_copies)  # the one that each copy is in, or plays next
        self.playing = np.zeros(num_copies, np.bool_)
        self.played = 0
        self.returns = np.zeros((games, len(agents)))
        self.opponent_returns: dict[str, NDArray[np.float64]] = {}
        self.lengths = np.zeros(games, np.int64)
        self.restarted = np.zeros(games, np.bool_)
        self.final_infos: list[dict[Any, dict[str, Any]]] = [{} for _ in range(games)]
        self.seeds: list[int | None] = [None] * games

    @property
    def due(self) -> Flags:
        """For each copy: whether it waits to begin a game."""
        return ~self.playing & (self._game < len(self.lengths))

    def begin(self, began: Flags, seeds: Sequence[int | None]) -> None:
        """These copies have been reset. `seeds` has an entry for every copy."""
        self.playing |= began
        for copy in np.flatnonzero(began).tolist():
            self.seeds[self._game[copy]] = seeds[copy]

    def step(self, rewards: NDArray[np.float32]) -> None:
        """Every copy has been stepped."""
        games = self._game[self.playing]
        self.returns[games] += rewards.reshape(len(self.playing), -1)[self.playing]
        self.lengths[games] += 1

    def set_returns(self, copies: Flags, returns: NDArray[np.float64]) -> None:
        """Replace the one agent's returns in these copies' games. `returns` has every copy's."""
        self.returns[self._game[copies], 0] = returns[copies]

    def finish(self, copy: int, place: int, info: dict[str, Any]) -> None:
        """An agent has left the copy's game with this info."""
        own = {key: value for key, value in info.items() if key not in _NOT_THE_ENVS}
        self.final_infos[self._game[copy]][self.agents[place]] = own

    def end(
        self, ended: Flags, lost: Sequence[int], opponents: Mapping[str, NDArray[np.float64]]
    ) -> None:
        """These copies' games are over. `opponents` has each other side's return in every copy.

        The game of a copy that is in `lost` crashed. It is erased, and is then due again.
        """
        crashed = ended & np.isin(np.arange(len(ended)), lost)
        for game in self._game[crashed].tolist():
            self.returns[game] = self.lengths[game] = 0
            self.final_infos[game], self.restarted[game] = {}, True
        self.playing &= ~ended
        ended = ended > crashed
        for side, returns in opponents.items():
            if side not in self.opponent_returns:
                self.opponent_returns[side] = np.zeros(len(self.lengths))
            self.opponent_returns[side][self._game[ended]] = returns[ended]
        self.played += int(np.count_nonzero(ended))
        self._game[ended] += len(ended)


class EpisodeRecorder(MultiAgentVecWrapper):
    """Keeps a ledger, directly on a vector env whose autoreset is suspended.

    Attributes:
        live: For each row: whether its next action will be used.
    """

    def __init__(self, env: AnyVectorEnv, games: int) -> None:
        super().__init__(env)
        self.ledger = Ledger(self.possible_agents, self.num_copies, games)
        self.live = np.zeros(self.num_envs, np.bool_)

    def _after_reset(self, observations: Any, infos: InfoBatch, change: Change) -> Any:
        self.live = change.live.copy()
        self.ledger.begin(change.began, interface.game_seeds(self._base))
        if unplayed := interface.unplayed(self._base):
            for game in unplayed:
                self.ledger.finish(game.copy, 0, game.info)
            lost = [game.copy for game in unplayed if game.lost]
            self._end_games(change.began > change.live, lost)
        return observations

    def _after_step(self, result: StepResult, change: Change) -> StepResult:
        _, rewards, _, _, infos = result
        self.live = change.live.copy()
        self.ledger.step(rewards)
        if len(rows := np.flatnonzero(change.finished)):
            last = unbatch_infos(_rows_of(infos, rows), len(rows))
            for row, info in zip(rows.tolist(), last, strict=True):
                self.ledger.finish(row // self._width, row % self._width, info)
        if np.count_nonzero(change.ended):
            self._end_games(change.ended, interface.cut_short(self._base))
        return result

    def _end_games(self, ended: Flags, lost: Sequence[int]) -> None:
        # A seat's reward is a sum over moves, rounded to float32, which could break a tie.
        if (returns := interface.seat_returns(self._base)) is not None:
            self.ledger.set_returns(ended, returns)
        self.ledger.end(ended, lost, interface.opponent_returns(self._base))


class ResettingRecorder(EpisodeRecorder):
    """A recorder that chooses which copies to reset, so that the wrappers on it need not."""

    def reset(self, *, seed: Seed = None, options: ResetOptions = None) -> tuple[Any, InfoBatch]:
        """Reset the copies that are due, and no others."""
        given, due = options if isinstance(options, Mapping) else {}, self._by_row(self.ledger.due)
        return super().reset(seed=seed, options={**given, "reset_mask": due})


def _rows_of(infos: Mapping[str, Any], rows: NDArray[np.intp]) -> dict[str, Any]:
    return {k: _rows_of(v, rows) if isinstance(v, Mapping) else v[rows] for k, v in infos.items()}
