"""Transforms of rewards."""

from __future__ import annotations

from typing import Any

from supersuit_next._envs.transforms.checks import real_number
from supersuit_next._envs.transforms.transform import AgentSpec, Transform
from supersuit_next._util.errors import VecEnvValueError


class ClipReward(Transform):
    """Clips rewards to a range. NaN stays NaN."""

    def __init__(self, agent: AgentSpec, low: float, high: float) -> None:
        super().__init__(agent)
        lowest = real_number("lower_bound", low, finite=False)
        if lowest > real_number("upper_bound", high, finite=False):
            raise VecEnvValueError(
                f"lower_bound must not exceed upper_bound, but got {low} and {high}."
            )
        self._low, self._high = low, high

    def reward(self, reward: Any) -> Any:
        """Clip."""
        return self._low if reward < self._low else self._high if reward > self._high else reward
