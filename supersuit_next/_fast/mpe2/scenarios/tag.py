"""The `simple_tag` scenario."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from supersuit_next._fast.mpe2.base import GREY, RED, Score, Views
from supersuit_next._fast.mpe2.physics import length
from supersuit_next._fast.mpe2.reading import (
    require,
)
from supersuit_next._fast.mpe2.scenarios.chase import Chase
from supersuit_next._fast.mpe2.sight import SIGHT_SETTINGS


class Tag(Chase):
    """Hunters share a reward for touching the prey, among obstacles."""

    SETTINGS = (*SIGHT_SETTINGS, "terminate_on_success")

    @classmethod
    def other_constants(cls, raw: Any) -> tuple[float, float] | None:
        """Return the speed limit and acceleration that the curriculum gives prey at a reset."""
        scenario = raw.scenario
        if not scenario.curriculum:
            return None
        factor = scenario.CURRICULUM_STAGES[scenario.curriculum_stage]["prey_speed_factor"]
        return scenario._PREY_BASE_MAX_SPEED * factor, scenario._PREY_BASE_ACCEL * factor

    def _configure(self, raw: Any) -> None:
        super()._configure(raw)
        self._can_win = bool(raw.scenario.terminate_on_success)
        for prey in raw.world.agents[self.prey]:
            require(
                self.other_constants(raw) in (None, (prey.max_speed, prey.accel)),
                f"the curriculum will change the speed of {prey.name} at the next reset",
            )

    def _score(self) -> Score:
        distance = length(self.pos[self.prey] - self.pos[self.hunters, None])
        tags = (distance < self.physics.reach[self.hunters, self.prey]).sum(0)
        straying = self.straying()
        hunters = 10.0 * tags.sum(0) * self.is_solid[self.hunters]
        prey = -10.0 * tags * self.is_solid[self.prey] - straying[:, 0] - straying[:, 1]
        return Score(np.concatenate([hunters, prey]), won=tags.all(0) if self._can_win else None)

    def _views(self) -> Views:
        others = self.agent_sight.look(self.pos)
        common = [*self.own_motion(), self.landmark_offsets(), others.offsets(self.pos)]
        for_hunters, for_prey = self.prey_velocities(others)
        return [
            [*(part[self.hunters] for part in common), for_hunters],
            [*(part[self.prey] for part in common), for_prey],
        ]

    def _paint(self, world: Any) -> Sequence[ArrayLike]:
        agents = [RED if agent.adversary else (0.35, 0.85, 0.35) for agent in world.agents]
        return agents + [GREY] * self.num_landmarks
