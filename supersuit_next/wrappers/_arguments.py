"""Checks of the arguments that several wrappers take."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable
from typing import Any

from supersuit_next._core.arrays import brief
from supersuit_next._errors import VecEnvTypeError, VecEnvValueError


def number(name: str, value: Any, expected: str, allowed: Callable[[float], bool]) -> float:
    """The argument `name` as a float that is `allowed`, which `expected` puts into words."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise VecEnvTypeError(f"Expected {name} to be a number, got {brief(value)}.")
    if not allowed(float(value)):
        raise VecEnvValueError(f"Expected {name} to be {expected}, got {value}.")
    return float(value)


def positive(name: str, value: Any) -> float:
    """The argument `name` as a finite float above 0."""
    return number(name, value, "above 0 and finite", lambda value: 0 < value < math.inf)
