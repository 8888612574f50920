"""What `simple_tag` and `simple_world_comm` share."""

from typing import Any, ClassVar

import numpy as np

from supersuit_next._fast.mpe2.base import Mpe2Games
from supersuit_next._fast.mpe2.reading import (
    Floats,
    count_leading,
    require,
)
from supersuit_next._fast.mpe2.sight import SIGHT_SETTINGS, Slots


class Chase(Mpe2Games):
    """Hunters, which come first, chase prey that is penalised for leaving the arena."""

    SETTINGS: ClassVar[tuple[str, ...]] = SIGHT_SETTINGS
    AGENT_TRAITS: ClassVar[tuple[str, ...]] = ("adversary",)
    LANDMARK_TRAITS = ("boundary",)
    LANDMARK_RANGE = 0.9

    def _configure(self, raw: Any) -> None:
        world = raw.world
        require(not any(each.boundary for each in world.landmarks), "it has boundary walls")
        self.num_hunters = count_leading(world.agents, "adversary")
        self.hunters = slice(self.num_hunters)
        self.prey = slice(self.num_hunters, self.num_agents)
        self.is_solid = np.array([[bool(agent.collide)] for agent in world.agents])

    def straying(self) -> Floats:
        """Return the prey's penalty `(prey, 2, copies)` along each axis."""
        out = np.abs(self.pos[self.prey])
        # The inner limit is past the outer one, and only keeps `exp` from overflowing.
        beyond = np.minimum(np.exp(np.minimum(2 * out - 2, 3)), 10)
        return np.where(out < 1, np.maximum((out - 0.9) * 10, 0), beyond)

    def prey_velocities(self, others: Slots) -> tuple[Floats, Floats]:
        """Return the velocities of the other prey, as the hunters and as the prey see them."""
        vel = self.vel.copy()
        vel[self.hunters] = 0
        seen = others.of(vel)
        if others.is_sorted:
            return seen[self.hunters], seen[self.prey]
        return seen[self.hunters, self.num_hunters - 1 :], seen[self.prey, self.num_hunters :]
