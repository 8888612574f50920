"""What the modules behind an env hold, in words that any process agrees on."""

import contextlib
import inspect
import site
import sys
from collections.abc import Callable, Iterable, Mapping
from itertools import takewhile
from types import FunctionType, ModuleType
from typing import Any, NamedTuple, TypeAlias

import numpy as np

_DEPTH = 2  # of imports, from a module that defines an env
_MOST_ITEMS = 1000  # in a constant
_INSTALLED = (*site.getsitepackages(), site.getusersitepackages())


class Place(NamedTuple):
    """A name in a module, or in one of its classes."""

    module: str
    owner: str  # the class, or ""
    name: str

    def __str__(self) -> str:
        return ".".join(filter(None, self))

    def holder(self) -> Any:
        """The module or class, or None if this process has not imported it."""
        module = sys.modules.get(self.module)
        return getattr(module, "__dict__", {}).get(self.owner) if self.owner else module

    def look(self) -> str | None:
        """`describe` what is there, or give None if this process has not imported it."""
        if (space := getattr(self.holder(), "__dict__", None)) is None:
            return None
        return describe(space[self.name]) if self.name in space else ""


Survey: TypeAlias = dict[Place, str]


def survey(module: str) -> Survey:
    """The constants and the code in a module and its classes, apart from functions in place."""
    found = dict(vars(sys.modules[module]))
    spaces: dict[str, Mapping[str, Any]] = {"": found}
    for name, value in found.items():
        if issubclass(type(value), type) and describe(value) == f"<{module}.{name}>":
            spaces[name] = dict(vars(value))
    surveyed = {}
    for owner, space in spaces.items():
        for name, value in space.items():
            place, what = Place(module, owner, name), describe(value)
            # Python keeps its own notes under such names, and envs write in their `metadata`.
            is_note = name == "metadata" or (name[:2] == "__" and type(value) is not FunctionType)
            if what and what != f"<{place}>" and name.isidentifier() and not is_note:
                surveyed[place] = what
    return surveyed


def describe(value: Any) -> str:
    """Words for code, in angle brackets, or for plain data. Anything else gets none."""
    kind = type(value)
    if kind in (staticmethod, classmethod, property):
        return describe(value.fget if kind is property else value.__func__)
    if kind is FunctionType:  # by its code, which `functools.wraps` does not copy
        return f"<{value.__globals__.get('__name__')}.{value.__code__.co_qualname}>"
    if issubclass(kind, type):
        return f"<{value.__module__}.{value.__qualname__}>"
    if issubclass(kind, ModuleType):
        return f"<{vars(value).get('__name__')}>"
    if kind in (type(None), bool, int, float, str, bytes) or issubclass(kind, np.number):
        return repr(value)
    if kind is np.ndarray and value.size <= _MOST_ITEMS:
        return describe(value.tolist())
    if kind in (tuple, list, dict) and len(value) <= _MOST_ITEMS:
        with contextlib.suppress(RecursionError):  # a cycle, which must be followed only once
            parts = [*takewhile(bool, map(describe, value.items() if kind is dict else value))]
            return f"[{', '.join(parts)}]" if len(parts) == len(value) else ""
    if kind.__module__ in ("functools", "unittest.mock") or inspect.ismethod(value):
        return f"<a {kind.__name__}>"
    return ""


def is_code(description: str) -> bool:
    """Whether `describe` was given code, and not data."""
    return description.startswith("<")


def uses(module: str) -> set[str]:
    """The modules near this one from which it has imported something."""
    values = list(vars(sys.modules[module]).values())
    used = {vars(each).get("__name__") for each in values if issubclass(type(each), ModuleType)}
    used |= {each.__module__ for each in values if issubclass(type(each), FunctionType | type)}
    return {each for each in filter(_may_hold_an_env, map(str, used)) if is_near(each, module)}


def reach(roots: Iterable[str], uses: Callable[[str], set[str]] = uses) -> list[str]:
    """These modules and those that they use, apart from the script, which travels by value."""
    found = {root for root in roots if _may_hold_an_env(root)}
    last = set(found)
    for _ in range(_DEPTH):
        last = {used for module in last for used in uses(module)} - found
        found |= last
    return sorted(found - {"__main__"})


def is_near(module: str, other: str) -> bool:
    """Whether `module` is in the package of `other`, or among the user's own files."""
    return module.partition(".")[0] == other.partition(".")[0] or not is_installed(module)


def is_installed(module: str) -> bool:
    """Whether its file is in `site-packages`."""
    file = getattr(sys.modules.get(module), "__dict__", {}).get("__file__")
    return isinstance(file, str) and file.startswith(_INSTALLED)


def _may_hold_an_env(module: str) -> bool:
    package = module.partition(".")[0]
    is_known = package == "supersuit_next" or package in sys.stdlib_module_names
    return not is_known and isinstance(sys.modules.get(module), ModuleType)
