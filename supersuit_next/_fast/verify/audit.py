"""Whether the code that a fast path replaces is the code that it was verified against.

Code is named as "module", or as "module:Class" for one class and what it uses from its module.
`verified.json` has the digests of each verified release. CONTRIBUTING.md says how to add one.
"""

import ast
import builtins
import gc
import json
import pkgutil
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import Enum
from functools import cache
from itertools import chain
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from supersuit_next._fast.verify.source import Source, read_source

WRAPPERS: tuple[str, ...] = (
    "pettingzoo.utils.conversions:aec_to_parallel_wrapper",
    "pettingzoo.utils.wrappers.base:BaseWrapper",
    "pettingzoo.utils.wrappers.order_enforcing:OrderEnforcingWrapper",
    "pettingzoo.utils.wrappers.assert_out_of_bounds:AssertOutOfBoundsWrapper",
    "pettingzoo.utils.wrappers.clip_out_of_bounds:ClipOutOfBoundsWrapper",
    "pettingzoo.utils.env:AECEnv",
    "pettingzoo.utils.agent_selector",
)
"""The parts of PettingZoo that both fast paths reproduce or bypass."""

# What Python itself puts in a class or a module, some of it long after the import.
_BOOKKEEPING = frozenset(
    {"__dict__", "__weakref__", "__slotnames__", "__warningregistry__", "__builtins__", "__doc__"}
    | {"__annotations__", "__annotations_cache__", "__annotate__", "__annotate_func__"}
)


@dataclass(frozen=True, slots=True, eq=False)
class Audit:
    """The verdict on some modules.

    Attributes:
        reason: Why they cannot be relied on, as a phrase for users, or None if they can.
    """

    reason: str | None


def audit(modules: tuple[str, ...]) -> Audit:
    """Tell whether `modules`, which are already imported, are verified and have not been patched.

    The very same object is returned until a name in them or in their classes is rebound, or a list
    or dict there is edited. A change to data alone gives a new object, but no reason. Edits inside
    other objects, such as an array or a function, are not watched for.
    """
    watch = _watches.get(modules)
    if watch is not None and watch.is_current():
        return watch.verdict
    fresh = _watches[modules] = _Watch(modules)
    if watch is not None and watch.means_the_same(fresh):
        fresh.verdict = watch.verdict
    return fresh.verdict


class _Watch:
    """An audit, with a snapshot of all that it looked at."""

    def __init__(self, modules: tuple[str, ...]) -> None:
        by_id = {id(space): space for entry in modules for space in _namespaces(entry)}
        namespaces = by_id.values()
        bound = [item for space in namespaces for item in space.items()]
        bound = [(name, value) for name, value in bound if name not in _BOOKKEEPING]
        # Each of mpe2's constructors writes its name in the `metadata` that they all share.
        constants = _containers([value for name, value in bound if name != "metadata"])
        self._meaningful = (*chain.from_iterable(bound), *gc.get_referents(*constants))

        self._names = {entry.partition(":")[0] for entry in modules}
        self._containers = (*namespaces, *constants)
        self._saved = self._snapshot()  # kept alive, so that nothing else gets their addresses
        self._addresses = _addresses(self._saved)
        self.verdict = Audit(next(chain.from_iterable(map(_objections, modules)), None))

    def is_current(self) -> bool:
        return _addresses(self._snapshot()) == self._addresses

    def means_the_same(self, other: "_Watch") -> bool:
        same_objects = _addresses(self._meaningful) == _addresses(other._meaningful)
        return same_objects and self.verdict.reason == other.verdict.reason

    def _snapshot(self) -> list[object]:
        # `get_referents` lists the contents of all the lists and dicts in one call.
        contents = gc.get_referents(*self._containers)
        contents += map(sys.modules.get, self._names)
        return contents


_watches: dict[tuple[str, ...], _Watch] = {}


def _addresses(objects: Sequence[object]) -> bytes:
    """Their ids, packed. Comparing these is the quickest way to apply `is` to many objects.

    `==` would not do: a float32 can equal a float, and a proxy the function that it wraps.
    """
    return np.fromiter(objects, object, len(objects)).tobytes()


def _containers(values: list[Any]) -> list[Any]:
    """Return the lists and dicts among `values`, however deeply they are nested."""
    found = {}
    while values:
        value = values.pop()
        if type(value) in (list, dict) and id(value) not in found:
            found[id(value)] = value
            values += gc.get_referents(value)
    return list(found.values())


def locate(entry: str) -> tuple[ModuleType, Source] | None:
    """Return the module that `entry` names and its source, if it is imported and has any."""
    name, _, only = entry.partition(":")
    module = sys.modules.get(name)
    if module is None or (source := read_source(module, only)) is None:
        return None
    return module, source


def _namespaces(entry: str) -> list[dict[str, Any]]:
    if (found := locate(entry)) is None:
        return []
    module, source = found
    defined = [vars(module).get(node.name) for node in source.definitions]
    # A class shows only a proxy, whose one referent is the dict itself.
    proxies = [vars(each) for each in defined if isinstance(each, type)]
    return [vars(module), *gc.get_referents(*proxies)]


@cache
def _verified() -> frozenset[tuple[str, str]]:
    releases = json.loads(pkgutil.get_data(__name__, "verified.json") or "")
    return frozenset(pair for digests in releases.values() for pair in digests.items())


def _objections(entry: str) -> Iterator[str]:
    found, name = locate(entry), entry.replace(":", ".")
    if found is None:
        yield f"the source of {name} cannot be read"
    elif (entry, found[1].digest) not in _verified():
        yield f"{name} differs from the source that was verified"
    else:
        yield from (f"{patched} has been patched" for patched in _patches(*found))


def _patches(module: ModuleType, source: Source) -> Iterator[str]:
    """Yield the names in `module` that are not bound to the code that its source gives them."""
    space, prefix = vars(module), module.__name__
    for node in source.definitions:
        value = space.get(node.name)
        if isinstance(node, ast.FunctionDef):
            if not _is_compiled_from(value, node.name, module, source):
                yield f"{prefix}.{node.name}"
        elif isinstance(value, type) and (value.__module__, value.__name__) == (prefix, node.name):
            yield from _class_patches(value, node, module, source)
        else:
            yield f"{prefix}.{node.name}"
    for name, (origin, attribute) in source.imports.items():
        exporter = sys.modules.get(origin)
        original = getattr(exporter, attribute, None) if attribute else exporter
        if space.get(name) is not original and (_is_code(original) or _is_code(space.get(name))):
            yield f"{prefix}.{name}"
    # A global can also hide a builtin.
    for name in sorted(space.keys() & vars(builtins).keys() - source.code.keys()):
        if not name.startswith("_"):
            yield f"{prefix}.{name}"


def _class_patches(
    cls: type, node: ast.ClassDef, module: ModuleType, source: Source
) -> Iterator[str]:
    methods = [each.name for each in node.body if isinstance(each, ast.FunctionDef)]
    for name in methods:
        if not _is_compiled_from(vars(cls).get(name), f"{node.name}.{name}", module, source):
            yield f"{node.name}.{name}"
    if issubclass(cls, Enum):  # Its metaclass adds methods.
        return
    for name, value in vars(cls).items():
        if name in methods or name in _BOOKKEEPING or (name == "__hash__" and value is None):
            continue  # The last comes with any `__eq__`.
        if _is_code(value) or any(_is_code(vars(base).get(name)) for base in cls.__mro__):
            yield f"{node.name}.{name}"


def _is_code(value: object) -> bool:
    return callable(value) or hasattr(type(value), "__get__") or isinstance(value, ModuleType)


def _is_compiled_from(value: Any, name: str, module: ModuleType, source: Source) -> bool:
    """Tell whether `value` is `name` by its code, which `functools.wraps` does not copy."""
    if type(value) is property:
        functions = [each for each in (value.fget, value.fset, value.fdel) if each is not None]
    else:
        functions = [value.__func__ if type(value) in (staticmethod, classmethod) else value]
    return all(
        type(function) is FunctionType
        and function.__globals__ is vars(module)
        and function.__code__ in source.code.get(name, ())
        for function in functions
    )
