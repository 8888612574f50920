"""Finding and setting attributes through wrappers, most of which forward little."""

import inspect
from typing import Any

import gymnasium
from pettingzoo import AECEnv, ParallelEnv

from supersuit_next._envs.from_gymnasium import FromGymnasium

MISSING: Any = object()

_ENVS = (ParallelEnv, AECEnv, gymnasium.Env)


def layers(env: Any) -> list[Any]:
    """The user's env and all that it wraps, outermost first."""
    found: list[Any] = []
    while env is not None and not any(env is layer for layer in found):
        found.append(env)
        own = getattr(env, "__dict__", {})
        inner = [own.get(name) for name in ("env", "aec_env", "par_env", "_env")]
        wrapped = [each for each in inner if isinstance(each, _ENVS)]
        env = wrapped[0] if wrapped else getattr(env, "unwrapped", None)
    return found


def find_attribute(env: Any, name: str, default: Any = MISSING) -> Any:
    """The attribute from the outermost layer that has it, else `default`."""
    found = layers(env)
    # Our shell must not hide the Gymnasium env's attributes of the same name.
    for layer in sorted(found, key=lambda layer: isinstance(layer, FromGymnasium)):
        value = getattr(layer, name, MISSING)
        # A hand-written wrapper inherits stubs, such as `close`, that hide the env's real methods.
        if inspect.ismethod(value) and value.__func__ is vars(ParallelEnv).get(name):
            default = value
        elif value is not MISSING:
            return value
    return default


def owners(env: Any, name: str) -> list[Any]:
    """The layers on which `name` can be set, leaving out those that merely forward it."""
    found = []
    for layer in layers(env):
        value = inspect.getattr_static(layer, name, MISSING)
        read_only = isinstance(value, property) and value.fset is None
        if value is not MISSING and not read_only and not isinstance(layer, FromGymnasium):
            found.append(layer)
    return found
