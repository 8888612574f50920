"""A record of what this process's modules hold, which a worker compares with its own imports."""

import hashlib
import importlib
import io
import os
import pickle
import site
import sys
from abc import ABCMeta
from contextlib import suppress
from pathlib import PurePath
from types import CellType, CodeType, FunctionType, ModuleType, NoneType
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium.vector import VectorEnv
from pettingzoo import AECEnv, ParallelEnv

from supersuit_next._core import pickling
from supersuit_next._core.rebuilding import GENERATORS, GLOBAL_GENERATORS, SCALARS, is_plain_object
from supersuit_next._envs.batched import BatchedEnv
from supersuit_next._envs.registries import registries

_INSTALLED = (*site.getsitepackages(), site.getusersitepackages())
# The script travels by value. Ray has env classes, but its modules hold its own connections.
_LEFT_OUT = sys.stdlib_module_names | {"__main__", "__mp_main__", "supersuit_next", "ray"}
_REGISTRIES = frozenset(map(id, registries()))  # which `inheritance` sends entry by entry
_LARGEST = 32 << 20  # the most bytes in one value, since every worker is sent every value
_TOO_LARGE = f"it takes over {_LARGEST >> 20} MB"
_DEEPEST = 4  # levels of classes, and of objects that cannot be pickled whole
_SHORT = 4  # items. A longer container is first tried as a table, which is much quicker.
_FUNCTION_ATTRIBUTES = ("__defaults__", "__kwdefaults__", "__dict__", "__name__", "__qualname__")


class Entry(NamedTuple):
    """What one name is bound to.

    Attributes:
        digest: Equal for equal values, in any process.
        identity: Its id, which shows when two names are bound to one object.
        pickled: The value, or else why it cannot be sent. None if importing its module gives it.
        parts: The entries inside a class, or inside a value that holds something of which the
            worker must keep its own, such as a lock or a random generator.
        defaults: The pickled default arguments of a function that importing its module gives.
    """

    digest: str
    identity: int
    pickled: bytes | str | None
    parts: dict[Any, "Entry"] | None = None
    defaults: bytes | str | None = None


def env_classes() -> list[type]:
    """Every class of env that this process has defined."""
    kinds: list[type] = [ParallelEnv, AECEnv, gymnasium.Env, BatchedEnv]
    for kind in kinds:
        kinds += kind.__subclasses__()
    return kinds


def surveyed_modules() -> dict[str, ModuleType]:
    """The user's own modules, and those of each installed package that defines an env."""
    packages = {kind.__module__.partition(".")[0] for kind in env_classes()}
    found = {}
    for name, module in list(sys.modules.items()):
        package = name.partition(".")[0]
        if type(module) is ModuleType and package not in _LEFT_OUT:
            file = str(vars(module).get("__file__"))
            if file.endswith(".py") and (package in packages or not file.startswith(_INSTALLED)):
                found[name] = module
    return found


def names_in(holder: Any) -> dict[Any, Any]:
    """What a module, class, plain object or dict holds, apart from Python's own notes."""
    if not issubclass(type(holder), (ModuleType, type)):
        return dict(holder if issubclass(type(holder), dict) else vars(holder))
    return {
        name: value
        for name, value in list(vars(holder).items())
        if name.isidentifier() and name != "_abc_impl" and id(value) not in _REGISTRIES
        if not name.startswith("__") or type(value) is FunctionType
    }


def function_in(value: Any) -> FunctionType | None:
    """The function itself, or the one behind a property or another standard decorator."""
    if type(value) is property:
        return function_in(value.fget)
    if type(value) in (staticmethod, classmethod, pickling.CACHED_FUNCTION):
        return function_in(value.__wrapped__)
    if type(value) is not FunctionType:
        return None
    # The standard library's decorators, such as `singledispatch`, keep caches of their own.
    is_decorator = value.__globals__.get("__name__") in sys.stdlib_module_names
    return (is_decorator and function_in(vars(value).get("__wrapped__"))) or value


def held_by(function: FunctionType) -> list[Any]:
    """The function's default arguments, and the values of the variables that it closes over."""
    held = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # it is empty
            held.append(cell.cell_contents)
    return held


class Survey:
    """Describes the values in one module.

    Modules that are surveyed together share `known`, so that a value which several of them have
    imported is looked at only once.
    """

    def __init__(self, module: ModuleType, known: dict[Any, tuple[Entry, Any]]) -> None:
        self._module, self._known = module, known
        # A Ray node may have the files in another folder. A path into it then counts as equal.
        self._folder = os.path.dirname(str(vars(module).get("__file__")))
        for _ in range(str(vars(module).get("__package__") or "").count(".")):
            self._folder = os.path.dirname(self._folder)

    def entries(self, holder: Any, depth: int = _DEEPEST) -> dict[Any, Entry]:
        """An entry for each name in the module, or in a class or object inside it."""
        return {
            name: self._entry(name, value, depth)
            for name, value in names_in(holder).items()
            if not _is_own_pid(name, value)
        }

    def digest(self, value: Any) -> str:
        """A short text that is equal for equal values, in any process."""
        try:
            return self._describe(value, {})
        except Exception:  # an object may do anything when it is looked at
            return type(value).__qualname__

    def _entry(self, name: Any, value: Any, depth: int) -> Entry:
        kind = type(value)
        if issubclass(kind, type) and value.__module__ == self._module.__name__:
            parts = self.entries(value, depth - 1) if depth and value.__name__ == name else None
            return Entry(self.digest(value), id(value), self._pickle(value)[0], parts)
        if (function := function_in(value)) and _is_as_written(function, self._module, name):
            defaults = function.__defaults__, function.__kwdefaults__
            pickled = self._pickle(defaults)[0] if any(defaults) else None
            return Entry(self.digest(value), id(value), None, defaults=pickled)
        if kind is ModuleType and value.__name__ == f"{self._module.__name__}.{name}":
            return Entry(value.__name__, id(value), None)  # the worker may not need this submodule
        if (key := (id(value), self._folder)) not in self._known:
            pickled, by_parts = self._pickle(value)
            has_parts = by_parts and depth and _has_named_parts(value)
            parts = self.entries(value, depth - 1) if has_parts else None
            # Holding on to the value keeps its id from being used again.
            self._known[key] = Entry(self.digest(value), id(value), pickled, parts), value
        return self._known[key][0]

    def _pickle(self, value: Any) -> tuple[bytes | str, bool]:
        """The value's pickle or why there is none, and whether to send its parts one by one."""
        try:
            if _is_simple(value):
                pickled, has_generator = pickle.dumps(value), False
            else:
                pickler = _Pickler(value, self._module)
                pickled, has_generator = pickler.dumps(value), pickler.has_generator
        except Exception as error:
            return f"it cannot be pickled: {error}", True
        return (_TOO_LARGE, False) if len(pickled) > _LARGEST else (pickled, has_generator)

    def _describe(self, value: Any, seen: dict[int, tuple[str, Any]]) -> str:
        kind = type(value)
        if kind in (int, float, bool, NoneType):
            return repr(value)
        if issubclass(kind, (str, PurePath)):
            return repr(os.fspath(value).replace(self._folder, "<folder>"))
        if issubclass(kind, SCALARS):
            return repr(value)
        if issubclass(kind, type):
            return f"{value.__module__}.{value.__qualname__}"
        if issubclass(kind, ModuleType):
            return str(object.__getattribute__(value, "__name__"))
        if kind is FunctionType and not held_by(value):
            return _kind_of(value)
        if id(value) not in seen:
            seen[id(value)] = "<a cycle>", value  # which also keeps its id from being used again
            data = _as_table(value)
            if data is None or os.fsencode(self._folder) in data:
                parts = [self._describe(part, seen) for part in _parts(value)]
                data = repr(sorted(parts) if issubclass(kind, set | frozenset) else parts).encode()
            seen[id(value)] = f"{_kind_of(value)}:{_hash(data)}", value
        return seen[id(value)][0]


def kind_in(digest: str) -> str:
    """The part of a digest that names the value's class, or says where a function is written."""
    return digest.partition(":")[0]


def _kind_of(value: Any) -> str:
    if (function := function_in(value)) is None:
        return type(value).__qualname__
    module, code = function.__globals__.get("__name__"), function.__code__
    return f"def {module}.{code.co_qualname} {code.co_firstlineno} {type(value).__name__}"


def _parts(value: Any) -> list[Any]:
    """The values that make this one what it is. A lock or a generator has none."""
    kind = type(value)
    if issubclass(kind, (*GENERATORS, VectorEnv)) or id(value) in _REGISTRIES:
        return []
    if function := function_in(value):
        return [value.fset if kind is property else None, *held_by(function)]
    if kind is np.ndarray and not value.dtype.hasobject:
        return [f"{value.shape} {value.dtype.str} {_hash(np.ascontiguousarray(value))}"]
    if issubclass(kind, getattr(sys.modules.get("torch"), "Tensor", ())):
        with suppress(Exception):  # its pickle holds an address, so that differs by process
            return [str(value.dtype), value.numpy(force=True)]
    if kind in (list, tuple, set, frozenset, dict):
        return [*value, *value.values()] if kind is dict else list(value)
    if is_plain_object(value):
        return [vars(value)]
    with suppress(Exception):
        reduced = value.__reduce_ex__(4)
        items = [list(each or ()) for each in reduced[3:5]]  # of a list or dict, as iterators
        return [reduced] if type(reduced) is str else [*reduced[:3], *items]
    return []


def _as_table(value: Any) -> bytes | None:
    """Bytes that stand for a long list, tuple or dict of plain data. None for anything else."""
    if type(value) in (list, tuple, dict) and len(value) > _SHORT:
        # Protocol 3 has no form of its own for a set, whose order differs by process.
        pickler = _TablePickler(file := io.BytesIO(), 3)
        pickler.fast = True  # so that it makes no difference which equal parts are one object
        with suppress(Exception):
            pickler.dump(value)
            return file.getvalue()
    return None


class _TablePickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        raise TypeError("not plain data")


def _hash(data: Any) -> str:
    return hashlib.sha1(data, usedforsecurity=False).hexdigest()


def _has_named_parts(value: Any) -> bool:
    """Whether another process can find each of its parts, by an attribute's name or a plain key."""
    return {*map(type, value)} <= {str, int} if type(value) is dict else is_plain_object(value)


def _is_own_pid(name: Any, value: Any) -> bool:
    return type(value) is int and value == os.getpid() and "pid" in str(name).lower()


def _is_as_written(function: FunctionType, module: ModuleType, name: Any) -> bool:
    """Whether it is the module's own function of that name, and holds nothing that can change."""
    is_own = function.__globals__ is vars(module) and function.__code__.co_name == name
    return is_own and _holds_only_constants(function)


def _holds_only_constants(function: FunctionType) -> bool:
    return all(issubclass(type(each), (type, *SCALARS)) for each in held_by(function))


def _is_simple(value: Any) -> bool:
    """Whether it is a scalar, or code that its name stands for. Plain pickle is quick for those."""
    if type(value) is FunctionType:
        is_original = value.__code__.co_qualname == value.__qualname__
        return is_original and _holds_only_constants(value) and pickling.can_be_imported(value)
    if type(value) in (type, ABCMeta):
        return pickling.can_be_imported(value)
    return type(value) in SCALARS


class _Pickler(pickling.Pickler):
    """Pickles one value of a module."""

    def __init__(self, value: Any, module: ModuleType) -> None:
        super().__init__()
        self._module, self.has_generator = module, False
        self._value, self._function = value, function_in(value)

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if kind in GENERATORS and value not in GLOBAL_GENERATORS:
            self.has_generator = True
            # It gets a new one. With a copy, every worker would draw the same numbers.
            return np.random.default_rng if kind is np.random.Generator else kind, ()
        if kind is np.ndarray and value.nbytes > _LARGEST:
            raise ValueError(_TOO_LARGE)  # before any memory is spent on a copy
        if issubclass(kind, VectorEnv):
            raise TypeError("it holds a vector env")
        # A patch is found under the name of what it replaced, so that name must not stand for it.
        if kind is pickling.CACHED_FUNCTION and value is self._value:
            return pickling.reduce_cached(value)
        if kind is not FunctionType:
            return super().reducer_override(value)
        name = str(value.__globals__.get("__name__"))
        module = None if name == "__main__" else sys.modules.get(name)
        has_module = getattr(module, "__dict__", None) is value.__globals__
        is_top_level = has_module and "<" not in value.__code__.co_qualname
        is_plain = is_top_level and not held_by(value)
        is_the_patch = value is self._function and not is_plain
        if not is_the_patch and pickling.can_be_imported(value):
            return super().reducer_override(value)
        is_library = str(value.__globals__.get("__file__")).startswith(_INSTALLED)
        if is_top_level or (has_module and (is_library or module is self._module)):
            # Such as the method that a patch wraps. It must go on seeing its module's variables.
            state = {each: getattr(value, each) for each in _FUNCTION_ATTRIBUTES}
            return _function, (value.__code__, name), (state, value.__closure__), None, None, _fill
        return self._dynamic_function_reduce(value)


def _function(code: CodeType, module: str) -> FunctionType:
    cells = tuple(CellType() for _ in code.co_freevars)
    return FunctionType(code, vars(importlib.import_module(module)), closure=cells)


def _fill(function: FunctionType, state: tuple[dict[str, Any], Any]) -> None:
    """Finish a function. What it holds comes after it in the pickle, as that may refer to it."""
    attributes, cells = state
    for name, value in attributes.items():
        setattr(function, name, value)
    for own, sent in zip(function.__closure__ or (), cells or (), strict=True):
        own.cell_contents = sent.cell_contents
