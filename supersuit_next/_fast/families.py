"""The families of batched games. CONTRIBUTING.md says how to add one."""

import sys
from functools import partial
from typing import Any

from pettingzoo.utils import conversions

from supersuit_next._fast.classic.family import Classic
from supersuit_next._fast.family import Family
from supersuit_next._fast.mpe2.family import Mpe2
from supersuit_next._fast.pursuit.family import Pursuit

FAMILIES: list[Family] = [
    Mpe2(),
    Pursuit(),
    Classic(),
]


def family_of(raw: object) -> Family | None:
    """The family that names the class of this innermost env, or one of its base classes."""
    names = [f"{kind.__module__}.{kind.__qualname__}" for kind in type(raw).__mro__]
    return next((each for each in FAMILIES if not each.classes.keys().isdisjoint(names)), None)


def makes_equal_envs(factory: Any) -> bool:
    """Whether it is the factory that comes with a family's env, perhaps with arguments bound.

    It may also be an id's entry point, as `"module:name"`.
    """
    while type(factory) is partial:
        factory = factory.func
    return any(
        _is_original(factory, kind.rpartition(".")[0], "env" if each.turn_based else "parallel_env")
        for each in FAMILIES
        for kind in each.classes
    )


def _is_original(factory: Any, module: str, name: str) -> bool:
    """Whether the factory is `module.name`, and nobody has put another function in its place."""
    is_named = isinstance(factory, str) and factory == f"{module}:{name}"
    if module not in sys.modules:
        return is_named
    own = getattr(sys.modules[module], name, None)
    # PettingZoo's `conversions` makes each `parallel_env`. A replacement has other globals.
    home = conversions if name == "parallel_env" else sys.modules[module]
    return (is_named or factory is own) and getattr(own, "__globals__", None) is vars(home)
