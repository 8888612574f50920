"""Finding the methods that a script has added to SuperSuit's classes, so that none is skipped."""

from typing import Any

from supersuit_next._core.errors import VecEnvTypeError
from supersuit_next._core.stacks import is_users


def own_methods(thing: object) -> list[str]:
    """The public methods that a subclass, a patch or the instance itself has added or replaced."""
    spaces = [vars(thing), *(vars(kind) for kind in type(thing).__mro__ if _may_be_users(kind))]
    found = {name for space in spaces for name, value in space.items() if _is_method(value)}
    return sorted(name for name in found if not name.startswith("_") and is_users(thing, name))


def refuse_skipped(thing: Any, methods: list[str], by: str) -> None:
    """Raise if `by` would miss these methods of the object, or spaces that were set on it."""
    names = [f"{name}()" for name in methods]
    names += [
        name
        for name in ("observation_space", "action_space")
        if getattr(thing, name) != getattr(thing.vector_env, f"single_{name}")
    ]
    if names:
        raise VecEnvTypeError(
            f"This {type(thing).__name__} has its own {', '.join(names)}, which {by} would not "
            "use. Move that into a wrapper of the parallel env."
        )


def _may_be_users(kind: type) -> bool:
    return not kind.__module__.startswith("gymnasium.")


def _is_method(value: object) -> bool:
    is_env = hasattr(type(value), "step")
    return isinstance(value, classmethod) or (callable(value) and not is_env)
