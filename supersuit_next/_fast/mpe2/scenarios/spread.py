"""The `simple_spread` scenario."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from supersuit_next._fast.mpe2.base import BLUE, GREY, Mpe2Games, Score, Views
from supersuit_next._fast.mpe2.physics import total
from supersuit_next._fast.mpe2.reading import (
    number,
    require,
)
from supersuit_next._fast.mpe2.sight import SIGHT_SETTINGS


class Spread(Mpe2Games):
    """Agents cover the landmarks without bumping into each other."""

    SETTINGS = (*SIGHT_SETTINGS, "terminate_on_success", "CAPTURE_RADIUS")

    @classmethod
    def other_constants(cls, raw: Any) -> bool:
        """Tell whether bumps are penalised at this stage of the curriculum."""
        stage = raw.scenario.CURRICULUM_STAGES[raw.scenario.curriculum_stage]
        return bool(not raw.scenario.curriculum or stage["collision_penalty"])

    def _configure(self, raw: Any) -> None:
        require(self.num_landmarks, "it has no landmarks")
        self._can_win = bool(raw.scenario.terminate_on_success)
        self._capture_radius = number(raw.scenario, "CAPTURE_RADIUS")
        penalised = [bool(a.collide) and self.other_constants(raw) for a in raw.world.agents]
        counts = np.array(penalised)[:, None] & ~np.eye(self.num_agents, dtype=bool)
        # No distance is below zero, so the pairs that do not count never bump.
        self._bump_reach = self.physics.reach[:, : self.num_agents] * counts[..., None]

    def _score(self) -> Score:
        distance = self.distances()
        bumped = distance[:, : self.num_agents] < self._bump_reach
        bumps = np.add.reduce(bumped.astype(np.float64), 1)
        nearest = np.minimum.reduce(distance[:, self.num_agents :])
        won = nearest.max(0) < self._capture_radius if self._can_win else None
        return Score(-bumps, -total(nearest), won)

    def _views(self) -> Views:
        others = self.agent_sight.look(self.pos)
        around = [self.landmark_offsets(), others.offsets(self.pos), others.of(self.comm)]
        return [self.own_motion() + around]

    def _paint(self, world: Any) -> Sequence[ArrayLike]:
        return [BLUE] * self.num_agents + [GREY] * self.num_landmarks
