"""Checks of the arguments that users pass. Each returns the value in its plain Python type."""

import math
import numbers
import reprlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from supersuit_next._core.errors import VecEnvTypeError, VecEnvValueError


def choose(name: str, value: Any, choices: Sequence[Any]) -> Any:
    """The one of `choices` that the argument `name` equals."""
    if isinstance(value, str | int | np.bool_ | None) and value in choices:
        return choices[choices.index(value)]
    raise VecEnvValueError(f"Expected {name} to be one of {list(choices)}, got {brief(value)}.")


def count(name: str, value: Any, *, least: int) -> int:
    """The argument `name` as an int that is at least `least`."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise VecEnvTypeError(f"Expected {name} to be an int, got {brief(value)}.")
    if int(value) < least:
        raise VecEnvValueError(f"Expected {name} to be {least} or more, got {value}.")
    return int(value)


def number(
    name: str,
    value: Any,
    expected: str = "finite",
    allowed: Callable[[float], bool] = math.isfinite,
) -> float:
    """The argument `name` as a float that is `allowed`, which `expected` puts into words."""
    if not isinstance(value, numbers.Real):
        raise VecEnvTypeError(f"Expected {name} to be a number, got {brief(value)}.")
    if not allowed(float(value)):
        raise VecEnvValueError(f"Expected {name} to be {expected}, got {value}.")
    return float(value)


def positive(name: str, value: Any) -> float:
    """The argument `name` as a finite float above 0."""
    if isinstance(value, bool):  # clip=True would mean 1
        raise VecEnvTypeError(f"Expected {name} to be a number, got {value}.")
    return number(name, value, "above 0 and finite", lambda value: 0 < value < math.inf)


def seconds(name: str, value: Any) -> float:
    """The argument `name` as a time limit, which may be infinite."""
    return number(name, value, "seconds above 0", lambda value: value > 0)


def brief(value: Any) -> str:
    """A short description of any value, for error messages."""
    if isinstance(value, np.ndarray):
        text = np.array2string(value, threshold=12, separator=", ").replace("\n", "")
        return f"{text} (shape {value.shape}, {value.dtype})"
    return reprlib.repr(value.item() if isinstance(value, np.generic) else value)
