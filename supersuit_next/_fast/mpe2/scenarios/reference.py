"""The `simple_reference` scenario."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from supersuit_next._fast.mpe2.base import Mpe2Games, Score, Views
from supersuit_next._fast.mpe2.physics import length, total
from supersuit_next._fast.mpe2.reading import (
    Fact,
)
from supersuit_next._fast.mpe2.sight import lookup

_COLORS = 0.25 + 0.5 * np.eye(3)


class Reference(Mpe2Games):
    """Each of two agents knows the other's goal, and must tell it."""

    SPEAKERS = slice(None)
    REQUIRED_COUNTS = (2, 3)
    NUM_GOALS = 2

    def _score(self) -> Score:
        rewards = -length(self.pos[1::-1] - self.goal_positions())
        return Score(rewards, total(rewards) / 2)

    def _views(self) -> Views:
        goals = lookup(_COLORS, self.goals)
        return [[self.vel[:2], self.landmark_offsets(), goals, self.comm[::-1]]]

    def _paint(self, world: Any) -> Sequence[ArrayLike]:
        return [*_COLORS[self.goals[::-1, 0]], *_COLORS]

    def _facts(self, raw: Any) -> Iterator[Fact]:
        for index, agent in enumerate(raw.world.agents):
            yield Fact(agent, "_goal_a", raw.world.agents[1 - index])
            yield Fact(agent, "_goal_b", raw.world.landmarks[self.goals[index, 0]])

    def _read(self, raw: Any) -> None:
        self.goals[:, 0] = [raw.world.landmarks.index(agent.goal_b) for agent in raw.world.agents]
