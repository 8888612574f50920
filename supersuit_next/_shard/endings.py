"""What happens to rows when agents finish and games end, whatever the simulator."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from supersuit_next._data.buffers import Buffers, RowSnapshot
from supersuit_next._data.layout import Layout, select
from supersuit_next._data.writers import pad


class Endings:
    """Each method takes copies in rising order."""

    def __init__(self, layout: Layout, buffers: Buffers) -> None:
        self._buffers = buffers
        self._teams = list(zip(layout.teams, buffers.teams, strict=True))
        self._in_game = [each.in_game.reshape(layout.num_copies, -1) for each in buffers.teams]
        self._outcomes: list[NDArray[Any]] = [
            array.reshape(layout.num_copies, -1)
            for b in buffers.teams
            for array in (b.rewards, b.terminated, b.truncated, b.finished, b.unobserved)
        ]

    def clear(self, copies: Sequence[int]) -> None:
        """Zero the rewards and flags, as every step begins by doing."""
        chosen = select(copies)
        for array in self._outcomes:
            array[chosen] = 0

    def set_aside(self, copies: Sequence[int]) -> None:
        """SAME_STEP: move the last observations of finished agents out of their rows."""
        for team, arrays in self._teams:
            rows = team.row_numbers(copies)
            rows = rows[arrays.finished[rows]]
            parts = team.observation.leaves, arrays.observations, arrays.final_observations
            for leaf, current, final in zip(*parts, strict=True):
                final[rows] = current[rows]
                pad(leaf, current, rows)

    def ended(self, copies: Sequence[int]) -> list[int]:
        """The copies that nobody is in any more. Their states are kept as the final ones."""
        ended = [copy for copy, on in zip(copies, self._running(copies), strict=True) if not on]
        for final, current in zip(self._buffers.final_state, self._buffers.state, strict=True):
            final[ended] = current[ended]
        return ended

    def pad(self, copies: Sequence[int]) -> None:
        """Show that nobody is in these copies."""
        for team, arrays in self._teams:
            rows = team.rows(copies)
            arrays.in_game[rows] = arrays.acts_next[rows] = False
            for leaf, array in zip(team.observation.leaves, arrays.observations, strict=True):
                pad(leaf, array, rows)

    def cut_short(self, copies: Sequence[int], last: RowSnapshot | None) -> list[int]:
        """Truncate all who were in the `last` rows. Return the copies that had anyone."""
        self.clear(copies)
        if last is None:
            return []
        self._buffers.restore(last)
        running = [copy for copy, on in zip(copies, self._running(copies), strict=True) if on]
        for team, arrays in self._teams:
            rows = team.row_numbers(running)
            playing = arrays.truncated[rows] = arrays.finished[rows] = arrays.in_game[rows]
            arrays.in_game[rows] = arrays.acts_next[rows] = False
            for leaf, array in zip(team.observation.leaves, arrays.observations, strict=True):
                pad(leaf, array, rows[~playing])  # one may hold the last of an agent that died
        return running

    def _running(self, copies: Sequence[int]) -> list[bool]:
        chosen = select(copies)
        running: list[bool] = np.any([t[chosen].any(axis=1) for t in self._in_game], 0).tolist()
        return running
