"""The `simple_adversary` scenario."""

from collections.abc import Hashable, Iterator, Sequence
from typing import Any

from numpy.typing import ArrayLike

from supersuit_next._fast.mpe2.base import BLUE, RED, Mpe2Games, Score, Views
from supersuit_next._fast.mpe2.physics import length
from supersuit_next._fast.mpe2.reading import (
    Fact,
    require,
    require_role,
)
from supersuit_next._fast.mpe2.sight import SIGHT_SETTINGS


class Adversary(Mpe2Games):
    """Agents near a goal without giving it away to the first agent, who is not told which it is."""

    SETTINGS = SIGHT_SETTINGS
    AGENT_TRAITS = ("adversary",)
    NUM_GOALS = 1

    @classmethod
    def other_constants(cls, raw: Any) -> Hashable:
        """Return how many agents a reset colours."""
        return int(raw.world.num_agents)

    def _configure(self, raw: Any) -> None:
        require_role(raw.world.agents, "adversary", slice(1))
        require(raw.world.num_agents == self.num_agents > 1, "world.num_agents was changed")

    def _score(self) -> Score:
        distance = length(self.goal_positions() - self.pos[: self.num_agents])
        rewards = -distance
        rewards[1:] = distance[0] - distance[1:].min(0)
        return Score(rewards)

    def _views(self) -> Views:
        landmarks = self.landmark_offsets()
        others = self.agent_sight.look(self.pos).offsets(self.pos)
        goal = self.goal_positions() - self.pos[1 : self.num_agents]
        return [[landmarks[:1], others[:1]], [goal, landmarks[1:], others[1:]]]

    def _paint(self, world: Any) -> Sequence[ArrayLike]:
        landmarks = [(0.15, 0.15, 0.15)] * self.num_landmarks
        landmarks[self.goals[0, 0]] = (0.15, 0.65, 0.15)
        return [RED] + [BLUE] * (self.num_agents - 1) + landmarks

    def _facts(self, raw: Any) -> Iterator[Fact]:
        for agent in raw.world.agents:
            yield Fact(agent, "_goal_a", raw.world.landmarks[self.goals[0, 0]])

    def _read(self, raw: Any) -> None:
        self.goals[0] = raw.world.landmarks.index(raw.world.agents[0].goal_a)
