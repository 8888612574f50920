"""The action masks that a shard adds to its replies."""

from collections.abc import Sequence

import numpy as np

from supersuit_next._core.batch import Flags
from supersuit_next._core.buffers import Buffers
from supersuit_next._core.errors import VecEnvError
from supersuit_next._core.layout import Layout
from supersuit_next._shard.commands import Masks
from supersuit_next._shard.simulator import Simulator


class MaskReader:
    """Reads the masks of a simulator's rows, a group of its copies at a time.

    Attributes:
        showing_last: The copies whose rows hold the last observations of agents that have just
            finished. A learner bootstraps from a truncated one, so that has a mask too.
    """

    def __init__(self, simulator: Simulator, layout: Layout, buffers: Buffers) -> None:
        self._simulator, self._layout, self._buffers = simulator, layout, buffers
        self.showing_last: set[int] = set()

    def any_truncated(self) -> bool:
        """Whether a row of any copy is flagged as truncated. It is quicker than finding which."""
        return any(np.count_nonzero(team.truncated) for team in self._buffers.teams)

    def forget_last(self, copies: Sequence[int]) -> None:
        """These copies' rows are about to be written anew."""
        if self.showing_last:
            self.showing_last.difference_update(copies)

    def read(self, group: Sequence[int], team: int, truncated: Flags | None = None) -> Masks:
        """The masks of the team's rows, or the error that reading them raised.

        The rows in `truncated` hold last observations. By default, `showing_last` says which do.
        """
        if self.showing_last and not self.showing_last.isdisjoint(group):
            truncated = self._truncated(group, team)
            if not self.showing_last.issuperset(group):  # the others' flags may be out of date
                showing = [copy in self.showing_last for copy in group]
                truncated &= np.repeat(showing, len(truncated) // len(group))
        try:
            masks = self._simulator.action_masks(group, team)
            if truncated is not None and np.count_nonzero(truncated):
                last = self._simulator.last_masks(group, team, truncated)
                # Many envs allow nothing once a game is over, but a policy must still choose.
                masks[truncated] = np.where(last.any(axis=1, keepdims=True), last, masks[truncated])
        except VecEnvError as error:
            return team, tuple(group), error
        return team, tuple(group), masks.tobytes()

    def read_final(self, group: Sequence[int], teams: Sequence[int]) -> list[Masks]:
        """Just after a step: the masks of those of the teams in which an agent was truncated."""
        by_team = {team: self._truncated(group, team) for team in teams}
        return [self.read(group, team, rows) for team, rows in by_team.items() if rows.any()]

    def _truncated(self, group: Sequence[int], team: int) -> Flags:
        arrays, rows = self._buffers.teams[team], self._layout.teams[team].rows(group)
        return arrays.truncated[rows] > arrays.unobserved[rows] | arrays.terminated[rows]
