"""Quick replacements for PettingZoo's two action-checking wrappers.

A gate takes an action and its space, and returns what the wrappers would hand to the env. It knows
only the common cases. For any other it returns None, and the driver sends that action through the
real wrappers, so a gate never has to refuse anything or word an error.
"""

from collections.abc import Callable
from operator import le
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete, Space

Gate = Callable[[Any, Space[Any]], Any]

_INT64, _INTS = np.dtype(np.int64), (np.int64, int)
# Up to about this length, comparing Python floats beats the fixed cost of NumPy's reductions.
_SHORT = 64


def unchecked(action: Any, space: Space[Any]) -> Any:
    """Pass every action on, for an env that has neither wrapper."""
    return action


def undecided(action: Any, space: Space[Any]) -> None:
    """Leave every action to the wrappers, for a mix of them whose order matters."""


def contained(action: Any, space: Space[Any]) -> Any:
    """Do what `AssertOutOfBoundsWrapper` does."""
    if type(space) is Discrete and type(action) in _INTS and space.dtype is _INT64:
        if not space.start:  # the usual case, in which nothing can overflow
            return action if 0 <= action < space.n else None
        return action if 0 <= int(action) - int(space.start) < int(space.n) else None
    return action if space.contains(action) else None


def clipped(action: Any, space: Space[Any]) -> Any:
    """Do what `ClipOutOfBoundsWrapper` does, but log no line for a clipped action."""
    if not (
        type(space) is Box
        and type(action) is np.ndarray
        and action.dtype == space.dtype
        and action.shape == space.shape
        and action.ndim == 1
        and action.size <= _SHORT
    ):
        return None
    values = action.tolist()
    if all(map(le, space.low.tolist(), values)) and all(map(le, values, space.high.tolist())):
        return action
    return None if np.isnan(action).any() else np.clip(action, space.low, space.high)
