"""Looking through a stack of vector wrappers and adapters, some of which may be the user's."""

from collections.abc import Iterator
from functools import singledispatch
from typing import Any

from gymnasium.vector import VectorWrapper

from supersuit_next._core.errors import VecEnvTypeError


def vector_layers(envs: Any) -> Iterator[Any]:
    """The wrappers from the outside in, and then the vector env."""
    while isinstance(envs, VectorWrapper):
        yield envs
        envs = envs.env
    yield envs


def has_own(layer: object, name: str) -> bool:
    """Whether the layer itself has the attribute, and does not just forward it."""
    return hasattr(type(layer), name) or name in vars(layer)


def nearest(envs: Any, name: str) -> Any:
    """An attribute of the vector env, from the outermost layer that has it."""
    return getattr(next(layer for layer in vector_layers(envs) if has_own(layer, name)), name)


@singledispatch
def unadapted(envs: object) -> Any:
    """The vector env inside an adapter, for a use that skips the adapter. Anything else is kept.

    Each adapter registers here, and refuses if the user has replaced its `step` or `reset`.
    """
    return envs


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
    for kind in type(thing).__mro__:
        if name in kind.__dict__:
            break
    # The function is asked and not its class, which a script may have patched.
    module: str = getattr(kind.__dict__.get(name), "__globals__", {}).get("__name__", "")
    ours = module.startswith(("supersuit_next.", "stable_baselines3.", "gymnasium.vector."))
    return not ours or name in vars(thing)
