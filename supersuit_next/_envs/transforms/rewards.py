"""Transforms of rewards."""

from __future__ import annotations

import math
from typing import Any

from supersuit_next._envs.transforms.checks import bad_reward
from supersuit_next._envs.transforms.transform import AgentSpec, Transform
from supersuit_next._util.arguments import number


class ClipReward(Transform):
    """Clips rewards to a range. NaN stays NaN."""

    def __init__(self, agent: AgentSpec, low: float, high: float) -> None:
        super().__init__(agent)
        number("lower_bound", low, "a number", lambda value: not math.isnan(value))
        number("upper_bound", high, f"lower_bound ({low}) or more", lambda value: value >= low)
        self._low, self._high = low, high

    def reward(self, reward: Any) -> Any:
        """Clip."""
        low, high = self._low, self._high
        try:
            return low if reward < low else high if reward > high else reward
        except (TypeError, ValueError):
            raise bad_reward(self.agent.name, reward) from None
