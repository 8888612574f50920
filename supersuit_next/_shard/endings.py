"""What happens to rows when agents finish and games end, whatever the simulator."""

from collections.abc import Sequence

from supersuit_next._core.arrays import all_set
from supersuit_next._core.buffers import Buffers, RowSnapshot
from supersuit_next._core.layout import Layout
from supersuit_next._core.writers import pad


class Endings:
    """Edits the rows of games that are ending or over. Each method takes copies in rising order."""

    def __init__(self, layout: Layout, buffers: Buffers) -> None:
        self._buffers = buffers
        self._teams = list(zip(layout.teams, buffers.teams, strict=True))

    def set_aside(self, copies: Sequence[int]) -> None:
        """SAME_STEP: move the last observations of finished agents out of their rows."""
        for team, arrays in self._teams:
            rows = vacated = team.rows(copies)
            finished = arrays.finished[rows]
            if not all_set(finished):
                rows = team.row_numbers(copies)[finished]
                # Under SuperSuit's names, an agent that is flagged as finished may play on.
                vacated = rows[~arrays.in_game[rows]]
            parts = team.observation.leaves, arrays.observations, arrays.final_observations
            for leaf, current, final in zip(*parts, strict=True):
                final[rows] = current[rows]
                pad(leaf, current, vacated)

    def keep_final_states(self, copies: list[int]) -> None:
        """Record the stored states as those in which these copies' games ended."""
        for final, current in zip(self._buffers.final_state, self._buffers.state, strict=True):
            final[copies] = current[copies]

    def pad(self, copies: Sequence[int]) -> None:
        """Make all the rows of these copies padding."""
        for team, arrays in self._teams:
            rows = team.rows(copies)
            arrays.in_game[rows] = arrays.acts_next[rows] = False
            for leaf, array in zip(team.observation.leaves, arrays.observations, strict=True):
                pad(leaf, array, rows)

    def cut_short(self, copies: Sequence[int], last: RowSnapshot) -> list[int]:
        """Put the `last` rows back, and truncate all their agents. Return the copies with any."""
        self._buffers.restore(last)
        running = [
            copy
            for copy in copies
            if any(arrays.in_game[team.rows([copy])].any() for team, arrays in self._teams)
        ]
        for team, arrays in self._teams:
            rows = team.row_numbers(running)
            playing = arrays.truncated[rows] = arrays.finished[rows] = arrays.in_game[rows]
            arrays.in_game[rows] = arrays.acts_next[rows] = False
            for leaf, array in zip(team.observation.leaves, arrays.observations, strict=True):
                pad(leaf, array, rows[~playing])  # these may hold dead agents' last observations
        return running
