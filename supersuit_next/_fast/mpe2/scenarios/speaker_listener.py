"""The `simple_speaker_listener` scenario."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from supersuit_next._fast.mpe2.base import GREY, Mpe2Games, Score, Views
from supersuit_next._fast.mpe2.physics import squared_length
from supersuit_next._fast.mpe2.reading import (
    Fact,
)
from supersuit_next._fast.mpe2.sight import lookup

_COLORS = np.where(np.eye(3), 0.65, 0.15)


class SpeakerListener(Mpe2Games):
    """A speaker that cannot move guides a listener that cannot speak."""

    MOVERS = slice(1, None)
    SPEAKERS = slice(1)
    REQUIRED_COUNTS = (2, 3)
    NUM_GOALS = 1

    def _score(self) -> Score:
        return Score(-squared_length(self.pos[1] - self.goal_positions()).repeat(2, 0))

    def _views(self) -> Views:
        listener = [self.vel[1:2], self.landmark_offsets()[1:], self.comm[:1]]
        return [[lookup(_COLORS, self.goals)], listener]

    def _paint(self, world: Any) -> Sequence[ArrayLike]:
        return [GREY, _COLORS[self.goals[0, 0]] + 0.45, *_COLORS]

    def _facts(self, raw: Any) -> Iterator[Fact]:
        speaker, listener = raw.world.agents
        yield Fact(speaker, "_goal_a", listener)
        yield Fact(speaker, "_goal_b", raw.world.landmarks[self.goals[0, 0]])
        yield Fact(listener, "_goal_a", None)
        yield Fact(listener, "_goal_b", None)

    def _read(self, raw: Any) -> None:
        self.goals[0] = raw.world.landmarks.index(raw.world.agents[0].goal_b)
