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


def refuse_own_methods(thing: object, better_place: str) -> None:
    """Raise if the user has replaced a method that steps or resets, which the caller would skip."""
    for name in ("step", "reset", "step_async", "step_wait"):
        if is_users(thing, name):
            raise VecEnvTypeError(
                f"This {type(thing).__name__} has a step or reset of its own, and this use would "
                f"skip that {name}(). Move that code into {better_place}."
            )


def is_users(thing: object, name: str) -> bool:
    """Whether the method was set on the instance, or its code is neither ours nor SB3's."""
    for kind in type(thing).__mro__:  # a plain loop, because each step of an SB3 adapter asks
        if name in kind.__dict__:
            break
    # The function is asked and not its class, which a script may have patched.
    module: str = getattr(kind.__dict__.get(name), "__globals__", {}).get("__name__", "")
    ours = module.startswith(("supersuit_next.", "stable_baselines3.", "gymnasium.vector."))
    return not ours or name in vars(thing)
