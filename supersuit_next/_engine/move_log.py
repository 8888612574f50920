"""What the engine remembers of a call on turn-based games, in place of making a batch."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from supersuit_next._core.arrays import FALSE
from supersuit_next._core.batch import ALL, Batch, Index
from supersuit_next._core.buffers import Buffers
from supersuit_next._core.layout import Layout
from supersuit_next._core.options import Settings
from supersuit_next._engine.batches import Batcher, MaskSource
from supersuit_next._engine.episodes import Episodes
from supersuit_next._engine.scheduler import PendingStep
from supersuit_next._shard.commands import Reply


class MoveLog(Batcher):
    """The batcher of turn-based games. It remembers what the last call did, and makes no batch.

    The engine has a row per player, and the caller sees a row per copy, which `CopyRows` makes.

    Attributes:
        to_move: For each copy: the place of the player to move, or -1.
        mover_rows: For each copy: that player's row. With nobody to move, it is still a row of
            that copy.
        replies: Those of the last call.
        restarted: The copies that were rebuilt in it.
        returned: The copies that it returned, or None for all.
    """

    def __init__(
        self, layout: Layout, buffers: Buffers, settings: Settings, episodes: Episodes
    ) -> None:
        super().__init__(layout, buffers, settings, episodes)
        self.to_move: NDArray[np.int64] = np.full(layout.num_copies, -1, np.int64)
        self.mover_rows = self._rows_by_copy[0][:, 0].copy()
        self._place_of_row = np.tile(np.arange(len(layout.agents)), layout.num_copies)
        self.replies: list[Reply] = []
        self.restarted: list[int] = []
        self.returned: Sequence[int] | None = None

    def collect(
        self,
        steps: Sequence[PendingStep],
        copies: Sequence[int] | None,
        masks: MaskSource,
        *,
        stepped: bool,
    ) -> list[Batch]:
        """Take in the steps of some copies, or of all. Raise the first error of any."""
        self.replies, self.restarted = self._sum_up(steps)
        self.returned = copies
        (acting,), (acted,), (rows_by_copy,) = self._acting, self._acted, self._rows_by_copy
        rows: Index = ALL if copies is None else rows_by_copy.take(copies, 0).ravel()
        # A player waits between its turns, so here `_acted` is whether it has moved in this game.
        if stepped:
            acted[rows] |= acting[rows]
        acting[rows] = self._buffers[0].acts_next[rows]
        if self.began:
            acted[rows_by_copy.take(self.began, 0)] = FALSE
        movers = acting.nonzero()[0]  # at most one player of a copy acts next
        playing = self._row_copies[0][movers]
        self.to_move.fill(-1)
        self.to_move[playing], self.mover_rows[playing] = self._place_of_row[movers], movers
        return []
