"""The value that stands in where there is none."""

from __future__ import annotations

from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

from supersuit_next._util.errors import VecEnvValueError


def blank_observation(space: Space[Any]) -> Any:
    """`blank`, but with an action mask that allows everything, since a policy must still choose."""
    observation = blank(space)
    if isinstance(space, Dict) and "action_mask" in observation:
        mask = observation["action_mask"]
        is_tuple = isinstance(mask, tuple)
        observation["action_mask"] = (
            tuple(map(np.ones_like, mask)) if is_tuple else np.ones_like(mask)
        )
    return observation


def blank(space: Space[Any]) -> Any:
    """New zeros, moved into `space` where it excludes zero."""
    if isinstance(space, Box):
        return np.asarray(np.clip(np.zeros_like(space.low), space.low, space.high))
    if isinstance(space, Discrete):
        return np.clip(0, space.start, space.start + space.n - 1)
    if isinstance(space, MultiDiscrete):
        return np.clip(0, space.start, space.start + space.nvec - 1)
    if isinstance(space, MultiBinary):
        return np.zeros(space.shape, space.dtype)
    if isinstance(space, Dict):
        return {key: blank(part) for key, part in space.items()}
    if isinstance(space, Tuple):
        return tuple(blank(part) for part in space)
    raise VecEnvValueError(
        "This wrapper fills in zeros, so it needs Box, Discrete, MultiDiscrete or MultiBinary "
        f"spaces, or a Dict or Tuple of them, but got {space}."
    )
