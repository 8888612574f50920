"""The `simple_world_comm` scenario."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from supersuit_next._fast.mpe2.base import GREY, Score, Views, spread
from supersuit_next._fast.mpe2.physics import length
from supersuit_next._fast.mpe2.reading import (
    require,
    require_role,
)
from supersuit_next._fast.mpe2.scenarios.chase import Chase

_LEADER, _HUNTER, _PREY = 0, 1, 2
_AGENT_COLORS = np.array(
    [(0.95 - 0.3, 0.45 - 0.3, 0.45 - 0.3), (0.95, 0.45, 0.45), (0.45, 0.95, 0.45)]
)
_LANDMARK_COLORS = np.array([GREY, (0.15, 0.15, 0.65), (0.6, 0.9, 0.6)])


class WorldComm(Chase):
    """A chase with food, forests to hide in, and a lead hunter that sees into them and speaks."""

    AGENT_TRAITS = ("adversary", "leader")
    SPEAKERS = slice(1)

    @classmethod
    def other_constants(cls, raw: Any) -> Hashable:
        """Return which landmarks are food and forests."""
        world = raw.world
        return len(world.food), tuple(map(world.landmarks.index, world.food + world.forests))

    def _configure(self, raw: Any) -> None:
        super()._configure(raw)
        world = raw.world
        food, forests = len(world.food), len(world.forests)
        obstacles, prey = self.num_landmarks - food - forests, self.num_agents - self.num_hunters
        require_role(world.agents, "leader", slice(1))
        require(self.num_hunters and prey and food, "it has no adversary, good agent or food")
        in_order = world.landmarks[obstacles:] == world.food + world.forests
        require(in_order, "its food and forests are not its last landmarks")
        self._food = slice(self.num_agents + obstacles, self.num_agents + obstacles + food)
        self._forests = slice(self._food.stop, None)

        roles = np.repeat([_LEADER, _HUNTER, _PREY], [1, self.num_hunters - 1, prey])
        self._role_codes = np.eye(3)[::-1][roles]
        landmarks = _LANDMARK_COLORS.repeat([obstacles, food, forests], 0)
        self._colors = np.concatenate([_AGENT_COLORS[roles], landmarks])

    def _scatter(self) -> None:
        # Food and forests are placed along with the obstacles, and then placed again.
        kept, entities = self._food.start, len(self.pos)
        draws = self.draw(2 * (2 * entities - kept)).reshape(-1, 2, self.num_copies)
        self.pos[:] = spread(np.concatenate([draws[:kept], draws[entities:]]), self.ranges)

    def _score(self) -> Score:
        distance = self.distances()
        touching = distance < self.physics.reach
        tags = touching[self.hunters, self.prey].sum(0)

        # Bonuses are added one at a time, because their sum would round differently.
        hunters = -0.1 * distance[self.hunters, self.prey].min(1)
        bonuses = tags.sum(0) * self.is_solid[self.hunters]
        for paid in range(bonuses.max()):
            hunters += 5.0 * (bonuses > paid)
        straying = 2 * self.straying()
        prey = -5.0 * tags * self.is_solid[self.prey] - straying[:, 0] - straying[:, 1]
        for meal in 2.0 * touching[self.prey, self._food].swapaxes(0, 1):
            prey += meal
        prey -= 0.05 * distance[self.prey, self._food].min(1)
        return Score(np.concatenate([hunters, prey]))

    def _views(self) -> Views:
        to_forests = length(self.pos[self._forests] - self.pos[: self.num_agents, None])
        inside = to_forests < self.physics.reach[:, self._forests]
        # Agents see each other in the same forest, or in the open, which counts as one more.
        cover = np.concatenate([inside, ~inside.any(1, keepdims=True)], 1)
        visible = np.logical_or.reduce(cover[:, None] & cover.take(self.others, 0), 2)
        visible[_LEADER] = True

        landmarks = self.landmark_sight.look(self.pos)
        others = self.agent_sight.look(self.pos, visible)
        common = [*self.own_motion(), landmarks.offsets(self.pos)]
        if landmarks.is_sorted:
            common.append(landmarks.of(self._colors))
        common.append(others.offsets(self.pos))
        if others.is_sorted:
            common.append(others.of(self._role_codes))
        for_hunters, for_prey = self.prey_velocities(others)
        forests = np.where(inside, 1.0, -1.0)
        orders = self.comm[:1].repeat(self.num_hunters, 0)
        return [
            [*(part[self.hunters] for part in common), for_hunters, forests[self.hunters], orders],
            [*(part[self.prey] for part in common), forests[self.prey], for_prey],
        ]

    def _paint(self, world: Any) -> Sequence[ArrayLike]:
        return list(self._colors)
