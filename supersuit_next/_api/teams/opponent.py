"""A team that a policy plays on behalf of a view."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from supersuit_next._api.policy import Policy, PolicyRunner
from supersuit_next._engine.engine import Engine


class Move(NamedTuple):
    """What an opponent would do in some copies, and what it would remember afterwards."""

    actions: Any
    rows: NDArray[np.intp]
    live: NDArray[np.bool_]
    memory: Any


class Opponent:
    """Asks a policy for one team's actions. It remembers a move only once that has been played."""

    def __init__(self, engine: Engine, index: int, policy: Policy, deterministic: bool) -> None:
        self._team = team = engine.layout.teams[index]
        self._buffers = engine.buffers.teams[index]
        self._name = f"the opponent of team {team.name!r}"
        num_rows = len(self._buffers.in_game)
        self._runner = PolicyRunner(policy, num_rows, deterministic=deterministic, name=self._name)
        self._known = np.zeros(num_rows, np.bool_)  # the policy has seen this agent in this game

    def propose(self, copies: Sequence[int], action_masks: Callable[[], NDArray[np.bool_]]) -> Move:
        """Call the policy once, on its own copy of what the team's rows hold now."""
        rows = self._team.row_numbers(copies)
        observations = self._team.observation.batch([a[rows] for a in self._buffers.observations])
        live = self._buffers.in_game[rows]
        before = self._runner.memory
        try:
            actions = self._runner(observations, live & ~self._known[rows], action_masks, rows)
            return Move(actions, rows, live, self._runner.memory)
        except Exception as error:
            error.add_note(f"This came from {self._name}. No copy was stepped.")
            raise
        finally:
            self._runner.memory = before

    def played(self, move: Move) -> None:
        """Record that the copies have taken this move."""
        self._known[move.rows] = move.live
        self._runner.memory = move.memory

    def forget(self, copies: Sequence[int]) -> None:
        """Have the policy take the next observations of these copies as its agents' first."""
        if copies:
            self._known[self._team.row_numbers(copies)] = False
