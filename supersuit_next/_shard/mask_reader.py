"""The action masks that a shard adds to its replies."""

from collections.abc import Sequence

import numpy as np

from supersuit_next._core.arrays import any_set
from supersuit_next._core.batch import Flags
from supersuit_next._core.buffers import Buffers
from supersuit_next._core.errors import VecEnvError, VecEnvValueError
from supersuit_next._core.layout import Layout
from supersuit_next._core.spaces import mask_width
from supersuit_next._shard.commands import Reply
from supersuit_next._shard.simulator import MissingMasksError, Simulator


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
        return any(any_set(team.truncated) for team in self._buffers.teams)

    def forget_last(self, copies: Sequence[int]) -> None:
        """These copies' rows are about to be written anew."""
        if self.showing_last:
            self.showing_last.difference_update(copies)

    def report(self, group: Sequence[int], team: int, reply: Reply) -> None:
        """Add the masks of the team's rows to the reply, or the error that reading them raised."""
        try:
            masks = self._simulator.action_masks(group, team)
        except VecEnvError as error:
            reply.masks.append((team, tuple(group), error))
            return
        if self.showing_last and not self.showing_last.isdisjoint(group):
            truncated = self._truncated(group, team)
            if not self.showing_last.issuperset(group):  # the others' flags may be out of date
                showing = [copy in self.showing_last for copy in group]
                truncated &= np.repeat(showing, len(truncated) // len(group))
            if truncated.any():
                last = self._report_last(group, team, truncated, reply)
                # A policy must choose something for these rows, though no env will get it.
                masks = np.where(last.any(axis=1, keepdims=True), last, masks)
        reply.masks.append((team, tuple(group), masks.tobytes()))

    def report_last(self, group: Sequence[int], teams: Sequence[int], reply: Reply) -> None:
        """Just after a step: add the masks of the truncated rows, which a reset will replace."""
        for team in teams:
            if (truncated := self._truncated(group, team)).any():
                self._report_last(group, team, truncated, reply)

    def _report_last(self, group: Sequence[int], team: int, rows: Flags, reply: Reply) -> Flags:
        """Add the last masks of the marked rows, and return them. Any other row is all False."""
        masks = np.zeros((len(rows), mask_width(self._layout.teams[team].action.space)), np.bool_)
        try:
            masks[rows] = self._simulator.last_masks(group, team, rows)
        except MissingMasksError as missing:
            masks[rows] = missing.found
            data = masks.tobytes(), VecEnvValueError(str(missing))
            reply.final_masks.append((team, tuple(group), data))
        except VecEnvError as error:
            reply.final_masks.append((team, tuple(group), error))
        else:
            reply.final_masks.append((team, tuple(group), masks.tobytes()))
        return masks

    def _truncated(self, group: Sequence[int], team: int) -> Flags:
        return self._buffers.teams[team].needs_bootstrap(self._layout.teams[team].rows(group))
