"""What the caller can ask of a copy. Each function runs beside the env, through an `Apply`."""

from __future__ import annotations

import copy
import difflib
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from supersuit_next._envs.layers import MISSING, find_attribute, layers, owners
from supersuit_next._shard.stepper import Stepper
from supersuit_next._util.errors import VecEnvAttributeError, VecEnvTypeError, env_error


def get_attribute(name: str, stepper: Stepper) -> Any:
    """The attribute, uncalled."""
    return _detach(_find(name, stepper), {})


def has_attribute(name: str, stepper: Stepper) -> bool:
    """Whether any layer has the attribute."""
    return _look_up(name, stepper) is not MISSING


def call(name: str, args: tuple[Any, ...], kwargs: dict[str, Any], stepper: Stepper) -> Any:
    """The method's result or, as in Gymnasium, the attribute itself if it is no method."""
    found = _find(name, stepper)
    if not callable(found):
        if args or kwargs:
            raise VecEnvTypeError(
                f"Copy {stepper.copy}: {name!r} is not callable, so it takes no arguments. Use "
                "set_attr to change it."
            )
        return _detach(found, {})
    args, kwargs = tuple(map(own_copy, args)), {k: own_copy(v) for k, v in kwargs.items()}
    try:
        return _detach(_guarded(stepper, f"{name}()", lambda: found(*args, **kwargs)), {})
    finally:
        stepper.notice_changes()


def render(stepper: Stepper) -> Any:
    """One frame of the copy."""
    stepper.ensure_usable()
    return _detach(_guarded(stepper, "render()", stepper.env.render), {})


def check_settable(name: str, stepper: Stepper) -> None:
    """Raise unless some layer owns the attribute."""
    if not owners(stepper.env, name):
        raise _unknown(name, stepper, "can set")


def set_attribute(name: str, value: Any, stepper: Stepper) -> None:
    """Give every layer that owns the attribute this copy's own copy of the value."""
    value = own_copy(value)
    for layer in owners(stepper.env, name):
        _guarded(stepper, f"setting {name}", partial(setattr, layer, name, value))
    stepper.notice_changes()


def own_copy(value: Any) -> Any:
    """A deep copy, as a worker would get, so that copies in one process share nothing either.

    What cannot be copied, such as a lock, can only be meant for this process, and is shared.
    """
    try:
        return copy.deepcopy(value)
    except Exception:
        return value


def _look_up(name: str, stepper: Stepper) -> Any:
    stepper.ensure_usable()
    return _guarded(stepper, f"reading {name}", lambda: find_attribute(stepper.env, name))


def _find(name: str, stepper: Stepper) -> Any:
    value = _look_up(name, stepper)
    if value is MISSING:
        raise _unknown(name, stepper, "has")
    return value


def _guarded(stepper: Stepper, doing: str, function: Callable[[], Any]) -> Any:
    try:
        return function()
    except Exception as error:
        raise env_error(stepper.copy, doing, error) from error


def _unknown(name: str, stepper: Stepper, verb: str) -> VecEnvAttributeError:
    found = layers(stepper.env)
    names = {each for layer in found for each in dir(layer)} - {name}
    close = difflib.get_close_matches(name, names, n=3)
    return VecEnvAttributeError(
        f"Copy {stepper.copy}: no layer of the env {verb} an attribute {name!r} (looked in "
        f"{', '.join(type(layer).__name__ for layer in found)})."
        + (f" Did you mean one of {close}?" if close else "")
    )


def _detach(value: Any, seen: dict[int, Any]) -> Any:
    """Copy arrays and plain containers, which an env may reuse. Other objects stay themselves."""
    if id(value) in seen:
        return seen[id(value)]
    if isinstance(value, np.ndarray | set | bytearray | deque):
        return value.copy()
    if type(value) is tuple:
        return tuple(_detach(item, seen) for item in value)
    if isinstance(value, dict | list):
        result = seen[id(value)] = copy.copy(value)
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            result[key] = _detach(value[key], seen)
        return result
    return value
