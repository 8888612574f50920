"""The `simple_formation` and `simple_line` scenarios."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from supersuit_next._fast.mpe2.assignment import matched_costs
from supersuit_next._fast.mpe2.base import BLUE, GREY, Mpe2Games, Score, Views, spread
from supersuit_next._fast.mpe2.physics import norm
from supersuit_next._fast.mpe2.reading import (
    Fact,
    Floats,
    number,
    require,
)


class Formation(Mpe2Games):
    """Agents share a reward for filling a set of places, one each."""

    PER_COPY: ClassVar[tuple[str, ...]] = (*Mpe2Games.PER_COPY, "gaps")

    def _configure(self, raw: Any) -> None:
        require(self.blends_rewards, "local_ratio is None")
        self._can_win = bool(raw.scenario.terminate_on_success)
        self._tolerance = number(raw.scenario, "DIST_THRESHOLD")
        # How far each agent is from its place. It is NaN until the first step.
        self.gaps = np.zeros((self.num_agents, self.num_copies))

    @abstractmethod
    def _places(self) -> Floats:
        """Return the places to fill, `(agents, 2, copies)`."""

    def _score(self) -> Score:
        gaps = matched_costs(norm(self.pos[: self.num_agents, None] - self._places()))
        self.gaps[:] = gaps.T
        won = self.gaps.max(0) < self._tolerance if self._can_win else None
        return Score(np.zeros(self.gaps.shape), _joint_reward(gaps), won)

    def _views(self) -> Views:
        return [[*self.own_motion(), self.landmark_offsets()]]

    def _paint(self, world: Any) -> Sequence[ArrayLike]:
        return [BLUE] * self.num_agents + [GREY] * self.num_landmarks

    def _facts(self, raw: Any) -> Iterator[Fact]:
        gaps = None if np.isnan(self.gaps).any() else self.gaps[:, 0].copy()
        yield Fact(raw.scenario, "_delta_dists", gaps)
        yield Fact(
            raw.scenario, "_joint_reward", 0.0 if gaps is None else float(_joint_reward(gaps))
        )

    def _read(self, raw: Any) -> None:
        gaps = raw.scenario._delta_dists
        self.gaps[:, 0] = np.nan if gaps is None else gaps


class Circle(Formation):
    """The places ring a landmark, starting from the agent at the least angle."""

    SETTINGS = ("terminate_on_success", "DIST_THRESHOLD", "TARGET_RADIUS")
    REQUIRED_COUNTS = (None, 1)
    LANDMARK_RANGE = 0.5

    def _configure(self, raw: Any) -> None:
        super()._configure(raw)
        self._radius = number(raw.scenario, "TARGET_RADIUS")
        self._turns = np.arange(self.num_agents)[:, None] * (2 * np.pi / self.num_agents)

    def _scatter(self) -> None:
        super()._scatter()
        self.gaps.fill(np.nan)

    def _places(self) -> Floats:
        centre: Floats = self.pos[-1]
        x, y = np.ascontiguousarray((self.pos[:-1] - centre).swapaxes(0, 1))
        angles = np.arctan2(y, x)
        first = np.where(angles < 0, angles + 2 * np.pi, angles).min(0)
        return centre + self._radius * _heading(first + self._turns).swapaxes(0, 1)


class Line(Formation):
    """The places are evenly spaced between two landmarks, and fixed at the reset."""

    PER_COPY = (*Formation.PER_COPY, "line")
    SETTINGS = ("terminate_on_success", "DIST_THRESHOLD", "TOTAL_SEP")
    REQUIRED_COUNTS = (None, 2)
    LANDMARK_RANGE = 0.25

    def _configure(self, raw: Any) -> None:
        super()._configure(raw)
        self._span = number(raw.scenario, "TOTAL_SEP")
        spacing = self._span / max(self.num_agents - 1, 1)
        self._along = np.arange(self.num_agents)[:, None, None] * spacing
        self.line = np.zeros((self.num_agents, 2, self.num_copies))

    def _scatter(self) -> None:
        draws = self.draw(2 * len(self.pos) - 1)
        self.pos[:-1] = spread(draws[:-1].reshape(-1, 2, self.num_copies), self.ranges[:-1])
        angle = 2 * np.pi * draws[-1]
        while True:  # Turn each line until its far end is in the arena.
            heading = _heading(angle)
            self.pos[-1] = self.pos[-2] + self._span * heading
            outside = np.abs(self.pos[-1]).max(0) >= 1
            if not outside.any():
                break
            angle += np.radians(5) * outside
        self.line[:] = self.pos[-2] + self._along * heading
        self.gaps.fill(np.nan)

    def _places(self) -> Floats:
        return self.line

    def _facts(self, raw: Any) -> Iterator[Fact]:
        yield from super()._facts(raw)
        yield Fact(raw.scenario, "_expected_positions", list(self.line[..., 0].copy()))

    def _read(self, raw: Any) -> None:
        super()._read(raw)
        self.line[..., 0] = raw.scenario._expected_positions


def _heading(angles: Floats) -> Floats:
    return np.array([np.cos(angles), np.sin(angles)])


def _joint_reward(gaps: Floats) -> Floats:
    # Each copy's gaps are a contiguous row, which NumPy adds in the same order as mpe2's vector.
    reward: Floats = -np.minimum(gaps, 2).sum(-1) / gaps.shape[-1]
    return reward
