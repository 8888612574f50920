"""Keeps the score of an evaluation, directly above the vector env and so below any wrapper."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from supersuit_next._api.vector_env import MultiAgentVecEnv, Seed, StepResult
from supersuit_next._data.infos import InfoBatch
from supersuit_next._util.options import ResetOptions
from supersuit_next.wrappers._base import Change, Flags, MultiAgentVecWrapper


class EpisodeRecorder(MultiAgentVecWrapper):
    """Deals out the games in advance and records them, on an env whose autoreset is suspended.

    Copy `c` plays games `c`, `c + num_copies` and so on. `reset` begins the games that are due.

    Attributes:
        playing: For each copy: whether it is in a game.
        played: How many games have ended.
        starts: For each row: whether its agent has yet to take its first action.
    """

    def __init__(self, env: MultiAgentVecEnv, games: int) -> None:
        super().__init__(env)
        self._game = np.arange(env.num_copies)  # the one that each copy is in, or plays next
        self.playing = np.zeros(env.num_copies, np.bool_)
        self.played = 0
        self.starts = np.zeros(env.num_envs, np.bool_)
        self.returns = np.zeros((games, self._width))
        self.lengths = np.zeros(games, np.int64)
        self.restarted = np.zeros(games, np.bool_)
        self.game_seeds: dict[int, int] = {}  # by game, if episodes are reseeded

    @property
    def due(self) -> Flags:
        """For each copy: whether it waits to begin a game."""
        return ~self.playing & (self._game < len(self.lengths))

    def reset(self, *, seed: Seed = None, options: ResetOptions = None) -> tuple[Any, InfoBatch]:
        """Reset the copies that are due, and no others."""
        given = options if isinstance(options, Mapping) else {}
        return super().reset(seed=seed, options={**given, "reset_mask": self._by_row(self.due)})

    def _after_reset(self, observations: Any, infos: InfoBatch, change: Change) -> Any:
        began = change.began
        self.playing |= began
        self.starts |= change.started
        if "episode_seed" in infos:
            seeds = infos["episode_seed"][:: self._width][began].tolist()
            self.game_seeds.update(zip(self._game[began].tolist(), seeds, strict=True))
        return observations

    def _after_step(self, result: StepResult, change: Change) -> StepResult:
        _, rewards, _, _, infos = result
        games, ended = self._game[self.playing], change.ended
        self.returns[games] += rewards.reshape(-1, self._width)[self.playing]
        self.lengths[games] += 1
        if "restarted" in infos:
            self.restarted[games] |= infos["restarted"][:: self._width][self.playing]
        self.starts = change.started.copy()
        self.playing &= ~ended
        self.played += int(np.count_nonzero(ended))
        self._game[ended] += len(ended)
        return result
