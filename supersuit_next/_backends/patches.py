"""A script's patches to an env's classes and modules, which a new interpreter does not inherit.

The caller lists what those hold, and a worker compares the list with what it imported. A clone
brings the patches with it. A factory may well make them itself, and to wrap a method twice would be
as wrong as not at all, so there a worker only says what is still missing once the env is built.
"""

import ast
import contextlib
import importlib
import inspect
import pickle
import site
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache
from itertools import takewhile
from types import FunctionType, ModuleType
from typing import Any, NamedTuple, TypeAlias

import gymnasium
import numpy as np
from pettingzoo import AECEnv, ParallelEnv

from supersuit_next._envs.layers import layers
from supersuit_next._util import pickling
from supersuit_next._util.errors import notify

_DEPTH = 2  # of imports, from a module that defines an env
_MOST_ITEMS = 1000  # in a constant
_MUTATORS = frozenset({"add", "append", "clear", "extend", "pop", "remove", "setdefault", "update"})
_PURE_CALLS = frozenset({"array", "asarray", "dict", "float", "int", "list", "sqrt", "tuple"})
_INSTALLED = (*site.getsitepackages(), site.getusersitepackages())


class _Place(NamedTuple):
    module: str
    owner: str  # a class in it, or ""
    name: str

    def __str__(self) -> str:
        return ".".join(filter(None, self))

    def namespace(self) -> Any:
        module = sys.modules.get(self.module)
        return getattr(module, "__dict__", {}).get(self.owner) if self.owner else module


Survey: TypeAlias = dict[_Place, str]  # what is in each place, in words that any process agrees on

_callers: dict[str, list[Survey]] = {}  # in a worker: by each module that defines an env


def export_survey() -> bytes:
    """What the modules behind every env class of this process hold, for `import_survey`."""
    kinds: list[type] = [ParallelEnv, AECEnv, gymnasium.Env]
    for kind in kinds:
        kinds += kind.__subclasses__()
    survey, uses = cache(_survey), cache(_uses)
    roots = {kind.__module__ for kind in kinds}
    return pickle.dumps({root: [*map(survey, _reach([root], uses))] for root in roots})


def import_survey(exported: bytes) -> None:
    """In a worker: keep what `export_survey` gave, for `report_lost`."""
    _callers.update(pickle.loads(exported))


def report_lost(envs: Iterable[Any] | None) -> None:
    """In a worker: warn of the caller's patches that these envs lack, or with None that any do."""
    roots = _callers if envs is None else _roots(envs)
    surveys = [survey for root in roots for survey in _callers.get(root, ())]
    if lost := _differences({place: what for each in surveys for place, what in each.items()}):
        notify(
            f"Your process has patched {', '.join(sorted(map(str, lost)))}, but a worker is a new "
            "interpreter, and its envs run without that. Pass a function that makes the patch and "
            "then builds the env, or an instance whose patches can be pickled."
        )


class Patches:
    """All that may be a patch to an env's code, to be made again beside its clones."""

    def __init__(self, env: Any) -> None:
        self._roots = sorted(_roots([env]) - {"__main__"})
        modules = _reach(_roots([env]), _uses)
        self._survey = {place: what for each in modules for place, what in _survey(each).items()}
        self._values: dict[_Place, bytes] = {}
        for place in self._survey:
            with contextlib.suppress(Exception):  # `report_lost` tells of it
                self._values[place] = pickling.dumps(vars(place.namespace())[place.name])

    def apply(self) -> None:
        """In a worker: make those that are missing."""
        for module in (
            *self._roots,
            *{p.module for p in self._survey if not _is_installed(p.module)},
        ):
            with contextlib.suppress(ImportError):  # its classes then travel by value
                importlib.import_module(module)
        for place in self._values.keys() & _differences(self._survey):
            with contextlib.suppress(Exception):
                setattr(place.namespace(), place.name, pickling.loads(self._values[place]))
        self._roots, self._survey = [], {}


def _roots(envs: Iterable[Any]) -> set[str]:
    kinds = {type(layer) for env in envs for layer in layers(env)}
    return {base.__module__ for kind in kinds for base in kind.__mro__}


def _reach(roots: Iterable[str], uses: Callable[[str], set[str]]) -> list[str]:
    """These modules, and those that they use from their own packages or from the user's files."""
    found = {root for root in roots if _may_hold_an_env(root)}
    last = set(found)
    for _ in range(_DEPTH):
        last = {used for module in last for used in uses(module)} - found
        found |= last
    return sorted(found - {"__main__"})  # which travels by value


def _uses(module: str) -> set[str]:
    package, values = module.partition(".")[0], list(vars(sys.modules[module]).values())
    used = {vars(each).get("__name__") for each in values if issubclass(type(each), ModuleType)}
    used |= {each.__module__ for each in values if issubclass(type(each), FunctionType | type)}
    return {
        each
        for each in filter(_may_hold_an_env, map(str, used))
        if each.partition(".")[0] == package or not _is_installed(each)
    }


def _may_hold_an_env(module: str) -> bool:
    package = module.partition(".")[0]
    is_known = package == "supersuit_next" or package in sys.stdlib_module_names
    return not is_known and isinstance(sys.modules.get(module), ModuleType)


def _is_installed(module: str) -> bool:
    file = getattr(sys.modules.get(module), "__dict__", {}).get("__file__")
    return isinstance(file, str) and file.startswith(_INSTALLED)


def _survey(module: str) -> Survey:
    """The constants and the code in a module and its classes, apart from functions in place."""
    found = dict(vars(sys.modules[module]))
    spaces: dict[str, Mapping[str, Any]] = {"": found}
    for name, value in found.items():
        if issubclass(type(value), type) and _describe(value) == f"<{module}.{name}>":
            spaces[name] = dict(vars(value))
    survey = {}
    for owner, space in spaces.items():
        for name, value in space.items():
            place, what = _Place(module, owner, name), _describe(value)
            # Python keeps its own notes under such names, and envs write in their `metadata`.
            is_note = name == "metadata" or (name[:2] == "__" and type(value) is not FunctionType)
            if what and what != f"<{place}>" and name.isidentifier() and not is_note:
                survey[place] = what
    return survey


def _describe(value: Any) -> str:
    """Words for code, in angle brackets, or for plain data. Anything else gets none."""
    kind = type(value)
    if kind in (staticmethod, classmethod, property):
        return _describe(value.fget if kind is property else value.__func__)
    if kind is FunctionType:  # by its code, which `functools.wraps` does not copy
        return f"<{value.__globals__.get('__name__')}.{value.__code__.co_qualname}>"
    if issubclass(kind, type):
        return f"<{value.__module__}.{value.__qualname__}>"
    if issubclass(kind, ModuleType):
        return f"<{vars(value).get('__name__')}>"
    if kind in (type(None), bool, int, float, str, bytes) or issubclass(kind, np.number):
        return repr(value)
    if kind is np.ndarray and value.size <= _MOST_ITEMS:
        return _describe(value.tolist())
    if kind in (tuple, list, dict) and len(value) <= _MOST_ITEMS:
        with contextlib.suppress(RecursionError):  # a cycle, which must be followed only once
            parts = [*takewhile(bool, map(_describe, value.items() if kind is dict else value))]
            return f"[{', '.join(parts)}]" if len(parts) == len(value) else ""
    if kind.__module__ in ("functools", "unittest.mock") or inspect.ismethod(value):
        return f"<a {kind.__name__}>"
    return ""


def _differences(survey: Survey) -> list[_Place]:
    """The places, among those imported here, in which the caller has a patch that we lack."""
    found = []
    for place, what in survey.items():
        space = getattr(place.namespace(), "__dict__", None)
        if space is None or (place.name in space and _describe(space[place.name]) == what):
            continue
        if not _is_own_doing(place, what):
            found.append(place)
    return found


def _is_own_doing(place: _Place, what: str) -> bool:
    """Whether the module's source accounts for the caller's value.

    It may be what the source says, or differ by process, or be state: a flag, a counter or a cache
    that starts empty and that the module writes. That must never be set without its cause.
    """
    try:
        tree: Any = ast.parse(inspect.getsource(sys.modules[place.module]))
    except (OSError, SyntaxError, TypeError):
        return False
    scopes = [each for each in tree.body if getattr(each, "name", None) == place.owner] or [tree]
    if _describe(_as_written(scopes[-1], place)) == what:
        return True  # it is ours that differs, as after a factory's own patch
    written = any(
        place.name in _written(node)
        for function in ast.walk(tree)
        if isinstance(function, ast.FunctionDef)
        for node in ast.walk(function)
    )
    for value in _assigned(scopes[-1], place.name):
        if what[0] != "<" and not _is_pure(value):
            return True
        with contextlib.suppress(ValueError, TypeError):
            first = ast.literal_eval(value)
            if _describe(first) == what or (written and not first):
                return True
    return written and what[0] != "<" and not any(_assigned(scopes[-1], place.name))


def _as_written(scope: Any, place: _Place) -> Any:
    """What the scope's imports and pure assignments put in the place, if they are run again."""
    names: dict[str, Any] = {place.name: object()}
    for node in scope.body:
        assigns = isinstance(node, ast.Assign | ast.AnnAssign) and _is_pure(node)
        stores = (n for n in ast.walk(node) if isinstance(getattr(n, "ctx", None), ast.Store))
        if isinstance(node, ast.Import | ast.ImportFrom) or (
            assigns and all(isinstance(each, ast.Name) for each in stores)
        ):
            with contextlib.suppress(Exception):
                code = compile(ast.Module([node], []), place.module, "exec")
                exec(code, vars(sys.modules[place.module]), names)
    return names[place.name]


def _is_pure(node: ast.AST) -> bool:
    calls = [each.func for each in ast.walk(node) if isinstance(each, ast.Call)]
    return _PURE_CALLS.issuperset(map(_last_name, calls))


def _assigned(scope: ast.AST, name: str) -> Iterator[ast.expr]:
    for node in ast.iter_child_nodes(scope):
        if isinstance(node, ast.Assign | ast.AnnAssign):
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            if node.value and name in (_last_name(n) for t in targets for n in ast.walk(t)):
                yield node.value
        elif not isinstance(node, ast.FunctionDef | ast.ClassDef):
            yield from _assigned(node, name)


def _written(node: ast.AST) -> list[str]:
    """The names of module and class attributes that this piece of a function may write."""
    match node:
        case ast.Global(names):
            return names
        case ast.Attribute(owner, name, ast.Store()) if _last_name(owner) != "self":
            return [name]
        case ast.Subscript(owner, _, ast.Store()):
            return [_last_name(owner)]
        case ast.Call(ast.Attribute(owner, method)) if method in _MUTATORS:
            return [_last_name(owner)]
    return []


def _last_name(node: ast.AST) -> str:
    return getattr(node, "attr", None) or getattr(node, "id", "")
