"""Finding and setting attributes through wrappers, most of which forward little."""

import inspect
from typing import Any

import gymnasium
from pettingzoo import AECEnv, ParallelEnv

from supersuit_next._envs.from_gymnasium import FromGymnasium
from supersuit_next._envs.turns import TakingTurns

MISSING: Any = object()

_ENVS = (ParallelEnv, AECEnv, gymnasium.Env)
_ADAPTERS = (FromGymnasium, TakingTurns)


def layers(env: Any) -> list[Any]:
    """The user's env and all that it wraps, outermost first."""
    found: dict[int, Any] = {}  # by id, since the innermost env is its own `unwrapped`
    while env is not None and id(env) not in found:
        found[id(env)] = env
        env = _wrapped_by(env)
    return list(found.values())


def _wrapped_by(env: Any) -> Any:
    own = getattr(env, "__dict__", {})
    for name in ("env", "aec_env", "par_env", "_env"):
        if isinstance(own.get(name), _ENVS):
            return own[name]
    return getattr(env, "unwrapped", None)


def find_attribute(env: Any, name: str, default: Any = MISSING) -> Any:
    """The attribute from the outermost layer that has it, else `default`."""
    found = layers(env)
    # Our adapters go last, so as not to hide the attributes of the env that they adapt.
    # But a state must include the adapter's part of the game.
    last = () if name in ("get_state", "set_state") else _ADAPTERS
    for layer in sorted(found, key=lambda layer: isinstance(layer, last)):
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
        if value is not MISSING and not read_only and not isinstance(layer, _ADAPTERS):
            found.append(layer)
    return found
