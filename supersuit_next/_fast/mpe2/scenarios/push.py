"""The `simple_push` scenario."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from supersuit_next._fast.mpe2.base import DARK_RED, Mpe2Games, Score, Views
from supersuit_next._fast.mpe2.physics import length
from supersuit_next._fast.mpe2.reading import (
    Fact,
    require_role,
)
from supersuit_next._fast.mpe2.sight import SIGHT_SETTINGS, lookup

# By entity, so the two agents have rows too. The second agent wears the tint of its goal.
_COLORS = 0.1 + 0.8 * np.array([[0, 0, 0], [0, 0, 0], [0, 1, 0], [0, 0, 1]])
_TINTS = 0.25 + 0.5 * np.eye(3)[1:]


class Push(Mpe2Games):
    """The first agent keeps the second from a goal that only the second knows."""

    SETTINGS = SIGHT_SETTINGS
    AGENT_TRAITS = ("adversary",)
    REQUIRED_COUNTS = (2, 2)
    NUM_GOALS = 1

    def _configure(self, raw: Any) -> None:
        require_role(raw.world.agents, "adversary", slice(1))

    def _score(self) -> Score:
        distance = length(self.goal_positions() - self.pos[:2])
        rewards = -distance
        rewards[0] += distance[1]
        return Score(rewards)

    def _views(self) -> Views:
        slots = self.landmark_sight.look(self.pos)
        landmarks = slots.offsets(self.pos)
        colors = slots.of(_COLORS[..., None].repeat(self.num_copies, -1))
        other = self.agent_sight.look(self.pos).offsets(self.pos)
        goal = [self.goal_positions() - self.pos[1], lookup(_TINTS, self.goals)]
        return [
            [self.vel[:1], landmarks[:1], other[:1]],
            [self.vel[1:2], *goal, landmarks[1:], colors[1:], other[1:]],
        ]

    def _paint(self, world: Any) -> Sequence[ArrayLike]:
        return [DARK_RED, _TINTS[self.goals[0, 0]], *_COLORS[2:]]

    def _facts(self, raw: Any) -> Iterator[Fact]:
        for agent in raw.world.agents:
            yield Fact(agent, "_goal_a", raw.world.landmarks[self.goals[0, 0]])
        for index, landmark in enumerate(raw.world.landmarks):
            yield Fact(landmark, "index", index)

    def _read(self, raw: Any) -> None:
        self.goals[0] = raw.world.landmarks.index(raw.world.agents[0].goal_a)
