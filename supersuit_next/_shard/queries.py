"""What the caller can ask of a copy. An `Apply` runs each query in the env's process.

A query takes a copy's index and its env. Those that a batch may answer by itself are classes.
"""

import difflib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from supersuit_next._core.copying import detached, own_copy
from supersuit_next._core.errors import VecEnvAttributeError, VecEnvTypeError, env_error
from supersuit_next._envs.layers import MISSING, find_attribute, layers, owners


@dataclass(frozen=True)
class GetAttribute:
    """The attribute, uncalled."""

    name: str

    def __call__(self, copy: int, env: Any) -> Any:
        return detached(_find(self.name, copy, env))


def has_attribute(name: str, copy: int, env: Any) -> bool:
    """Whether any layer has the attribute."""
    return _guarded(copy, f"reading {name}", find_attribute, env, name) is not MISSING


def has_layer(name: tuple[str, str], copy: int, env: Any) -> bool:
    """Whether any layer is an instance of the class with this module and name."""
    kinds = (kind for layer in layers(env) for kind in type(layer).__mro__)
    return any((kind.__module__, kind.__name__) == name for kind in kinds)


def call(name: str, args: tuple[Any, ...], kwargs: dict[str, Any], copy: int, env: Any) -> Any:
    """The method's result or, as in Gymnasium, the attribute itself if it is no method."""
    args, kwargs = own_copy((args, kwargs))
    return call_with(name, args, kwargs, copy, env)


def call_with(name: str, args: tuple[Any, ...], kwargs: dict[str, Any], copy: int, env: Any) -> Any:
    """Like `call`, but the env gets these very arguments, and not copies of them."""
    found = _find(name, copy, env)
    if not callable(found):
        if args or kwargs:
            raise VecEnvTypeError(
                f"Copy {copy}: {name!r} is not callable, so it takes no arguments. Use set_attr to "
                "change it."
            )
        return detached(found)
    return detached(_guarded(copy, f"{name}()", partial(found, *args, **kwargs)))


render = partial(call, "render", (), {})


@dataclass(frozen=True)
class CheckSettable:
    """Raises unless some layer owns the attribute."""

    name: str

    def __call__(self, copy: int, env: Any) -> None:
        if not owners(env, self.name):
            raise _unknown(self.name, copy, env, "can set")


def set_attribute(name: str, value: Any, copy: int, env: Any) -> None:
    """Set the attribute on every layer that owns it, to a value that no other copy shares."""
    value = own_copy(value)
    # A rebuilt env has no owner yet for an attribute that play creates.
    for layer in owners(env, name) or layers(env)[-1:]:
        _guarded(copy, f"setting {name}", setattr, layer, name, value)


def _find(name: str, copy: int, env: Any) -> Any:
    value = _guarded(copy, f"reading {name}", find_attribute, env, name)
    if value is MISSING:
        raise _unknown(name, copy, env, "has")
    return value


def _guarded(copy: int, doing: str, function: Callable[..., Any], *args: Any) -> Any:
    try:
        return function(*args)
    except Exception as error:
        raise env_error(copy, doing, error) from error


def _unknown(name: str, copy: int, env: Any, verb: str) -> VecEnvAttributeError:
    found = layers(env)
    names = {each for layer in found for each in dir(layer)} - {name}
    close = difflib.get_close_matches(name, names, n=3)
    return VecEnvAttributeError(
        f"Copy {copy}: no layer of the env {verb} an attribute {name!r} (looked in "
        f"{', '.join(type(layer).__name__ for layer in found)})."
        + (f" Did you mean one of {close}?" if close else "")
    )
