"""The families of batched games. CONTRIBUTING.md says how to add one."""

from functools import partial
from typing import Any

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
    """Whether a family vouches for this factory, which may have some arguments bound."""
    while type(factory) is partial:
        factory = factory.func
    return any(family.is_own_factory(factory) for family in FAMILIES)
