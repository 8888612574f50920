"""What stands in for the batcher in turn-based games, whose rows no caller sees as they are."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from supersuit_next._core.batch import Batch
from supersuit_next._core.buffers import Buffers
from supersuit_next._core.layout import Layout
from supersuit_next._core.options import Settings
from supersuit_next._engine.batches import Batcher, MaskSource
from supersuit_next._engine.episodes import Episodes
from supersuit_next._engine.scheduler import PendingStep
from supersuit_next._shard.commands import Reply


class MoveLog(Batcher):
    """Remembers what the last call did, and makes no batch.

    Attributes:
        to_move: For each copy: the place of the player to move, or -1.
        replies: Those of the last call.
        restarted: The copies that were rebuilt in it.
        returned: The copies that it returned, or None for all.
    """

    def __init__(
        self, layout: Layout, buffers: Buffers, settings: Settings, episodes: Episodes
    ) -> None:
        super().__init__(layout, buffers, settings, episodes)
        self.to_move: NDArray[np.int64] = np.full(layout.num_copies, -1, np.int64)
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
        chosen = slice(None) if copies is None else np.array(copies, np.intp)
        shape = len(self.to_move), -1
        acts = self._buffers[0].acts_next.reshape(shape)[chosen]
        # A player waits between its turns, so here `_acted` is whether it has moved in this game.
        acting, acted = self._acting[0].reshape(shape), self._acted[0].reshape(shape)
        if stepped:
            acted[chosen] |= acting[chosen]
        acting[chosen] = acts
        if self.began:
            acted[self.began] = False
        self.to_move[chosen] = np.where(acts.any(axis=1), acts.argmax(axis=1), -1)
        return []
