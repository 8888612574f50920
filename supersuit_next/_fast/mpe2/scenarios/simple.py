"""The `simple` scenario."""

from collections.abc import Sequence
from typing import Any

from numpy.typing import ArrayLike

from supersuit_next._fast.mpe2.base import DARK_RED, GREY, Mpe2Games, Score, Views
from supersuit_next._fast.mpe2.physics import squared_length


class Simple(Mpe2Games):
    """One agent heads for one landmark."""

    REQUIRED_COUNTS = (1, 1)

    def _score(self) -> Score:
        return Score(-squared_length(self.pos[:1] - self.pos[1:]))

    def _views(self) -> Views:
        return [[self.vel[:1], self.landmark_offsets()]]

    def _paint(self, world: Any) -> Sequence[ArrayLike]:
        return [GREY, DARK_RED]
