"""Copies of values that an env, a policy or the caller may go on to change."""

import copy
import dataclasses
from argparse import Namespace
from collections import ChainMap, UserDict, UserList, deque
from collections.abc import Callable
from math import inf
from types import SimpleNamespace
from typing import Any, TypeAlias

import numpy as np

from supersuit_next._core.errors import VecEnvTypeError
from supersuit_next._core.pickling import deepcopy_memo
from supersuit_next._core.rebuilding import is_standard

NUMPY_NUMBERS = frozenset(np.dtype(code).type for code in "?bBhHiIlLqQefdgFDG")
IMMUTABLE = NUMPY_NUMBERS | {bool, int, float, complex, str, bytes, type(None)}
_CONTAINERS = (dict, list, tuple, deque, set, frozenset)
_RECORDS = (SimpleNamespace, Namespace, UserDict, UserList, ChainMap)

_Memo: TypeAlias = dict[int, Any]  # deepcopy's: each copy so far, by the id of its original
_Copier: TypeAlias = Callable[[Any, float, _Memo], Any]


def snapshot(value: Any, depth: float = inf, _memo: _Memo | None = None) -> Any:
    """A deep copy, quick for arrays, numbers, strings and plain containers.

    Given a `depth`, containers that nest deeper or hold themselves raise RecursionError.
    """
    kind = type(value)
    if kind in IMMUTABLE:
        return value
    if kind is np.ndarray and not value.dtype.hasobject:
        return value.copy()
    memo = {} if _memo is None else _memo
    if kind is dict or kind is list or kind is tuple:
        return _walk(value, snapshot, depth, memo)
    if depth < inf and isinstance(value, _CONTAINERS):
        # Only to check the depth, since a subclass knows best how to copy itself.
        snapshot(list(value.values() if isinstance(value, dict) else value), depth)
    return copy.deepcopy(value, memo)


def detached(value: Any, _depth: float = inf, _memo: _Memo | None = None) -> Any:
    """A copy of arrays and plain containers, which an env may reuse. Other objects are kept."""
    if isinstance(value, np.ndarray | bytearray | set):
        return value.copy()
    named = isinstance(value, tuple) and hasattr(value, "_make")
    if isinstance(value, dict | list | deque) or type(value) is tuple or named:
        return _walk(value, detached, inf, {} if _memo is None else _memo)
    return value


def own_copy(value: Any) -> Any:
    """A deep copy, as a worker would get. Bare handles, such as locks and files, are shared.

    Raises:
        TypeError: An object has attributes of its own and cannot be copied.
    """

    def copy_or_share(part: Any, depth: float, memo: _Memo) -> Any:
        if type(part) in (dict, list, tuple):
            return _walk(part, copy_or_share, depth, memo, keys=True)
        known = len(memo)
        try:
            return copy.deepcopy(part, memo)
        except Exception as error:
            problem = error
        while len(memo) > known:  # forget the half-made copies
            memo.popitem()
        if isinstance(part, _CONTAINERS + _RECORDS) or dataclasses.is_dataclass(part):
            try:
                return _walk(part, copy_or_share, depth, memo, keys=True)
            except VecEnvTypeError:
                raise
            except Exception as error:  # a subclass may be read-only
                problem = error
        if not is_standard(type(part)) and object.__getstate__(part):
            raise _cannot_copy(f"A {type(part).__name__}", problem) from problem
        return part

    try:
        prepared = deepcopy_memo(value, {})
    except Exception as error:
        raise _cannot_copy("An env", error) from error
    return copy_or_share(value, inf, prepared)


def _cannot_copy(what: str, error: Exception) -> VecEnvTypeError:
    return VecEnvTypeError(
        f"{what} cannot be copied ({error!r}), and each env must get its own. Build it inside the "
        "factory. If the envs are meant to share it, let the factory refer to it: lambda: "
        "MyEnv(shared)."
    )


def _walk(value: Any, each: _Copier, depth: float, memo: _Memo, *, keys: bool = False) -> Any:
    """A container or record like `value`, with what `each` makes of its parts, and its `keys`."""
    if depth < 1:
        raise RecursionError("The value nests too deeply, or refers to itself.")
    if depth == inf and id(value) in memo:  # under a limit, a cycle must run into it
        return memo[id(value)]
    kind, depth = type(value), depth - 1
    if isinstance(value, (tuple, set, frozenset)):
        return getattr(kind, "_make", kind)([each(item, depth, memo) for item in value])
    result = memo[id(value)] = value.copy() if kind is dict else copy.copy(value)
    if keys and isinstance(value, dict):
        for key, item in list(value.items()):
            del result[key]
            result[each(key, depth, memo)] = each(item, depth, memo)
    elif isinstance(value, (dict, list, deque)):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            if type(item) not in IMMUTABLE:
                result[key] = each(item, depth, memo)
    else:
        for name in getattr(value, "__dict__", None) or [f.name for f in dataclasses.fields(value)]:
            object.__setattr__(result, name, each(getattr(value, name), depth, memo))
    return result
