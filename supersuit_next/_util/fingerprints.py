"""Saying what a clone of an EzPickle env has lost.

Such an env is pickled or copied as its constructor's arguments, which drops later edits and its
game. So its attributes are noted beforehand, and compared with the clone's.
"""

import dis
import inspect
import pickle
import secrets
import sys
import zlib
from argparse import Namespace
from collections import deque
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import pairwise
from types import CodeType, SimpleNamespace
from typing import Any

import numpy as np
from gymnasium.utils import EzPickle

from supersuit_next._util.errors import notify

_PLAY = ("reset", "step", "observe", "render", "state", "close", "seed")
_MUTATORS = {"append", "extend", "add", "update", "pop", "popleft", "remove", "clear", "fill"}
# These differ with no edit: Gymnasium's bookkeeping, Atari's pointer and MAgent2's scratch space.
_NO_EDITS = frozenset({"_np_random", "spec", "ale", "obs_bufs"})
_EDITS = "later edits are lost", "Pass a factory that builds the env and makes the edit"
_GAME = "its game and edits are lost", "Fetch plain attributes, or use call to work on it in place"
_checked: deque[bytes] = deque(maxlen=16)  # so that many clones of one pickle cost one check


def fingerprint(envs: Sequence[Any], *, with_game: bool = False) -> bytes:
    """What `check` needs of the envs. Without `with_game`, what play changes is left out."""
    notes = []
    for env in envs:
        ignored = _NO_EDITS
        if not with_game:
            ignored |= _changed_by_play(frozenset(type(part) for _, part in _parts(env, ignored)))
        notes.append((ignored, {path: _describe(part) for path, part in _parts(env, ignored)}))
    return secrets.token_bytes(8) + pickle.dumps((notes, _GAME if with_game else _EDITS))


def check(clones: Sequence[Any], originals: bytes, result: Any = None) -> Any:
    """Warn if the clones differ from the `fingerprint` of their originals. Return `result`."""
    if originals[:8] not in _checked:
        notes, (loss, cure) = pickle.loads(originals[8:])
        lost: dict[str, None] = {}
        for clone, (ignored, old) in zip(clones, notes, strict=True):
            new = {path: _describe(part) for path, part in _parts(clone, ignored)}
            lost |= {path[1:]: None for path in old | new if old.get(path) != new.get(path)}
        if lost:
            names = ", ".join([*lost][:8]) + " and more" * (len(lost) > 8)
            notify(
                f"An env that uses EzPickle is copied by running its constructor again, so {loss}. "
                f"The copy differs in {names}. {cure}."
            )
        _checked.append(originals[:8])
    return result


class Fingerprinted:
    """For a `__reduce__`: it is unpickled or deep-copied as `env`, with a warning of lost edits."""

    def __init__(self, env: Any) -> None:
        self.env = env

    def __reduce__(self) -> tuple[Any, ...]:
        envs = [env for _, env in _parts(self.env, _NO_EDITS) if isinstance(env, EzPickle)]
        return check, (envs, fingerprint(envs), self.env)


def holds(env: Any, seed: int) -> bool:
    """Whether the seed is among all that the env holds, apart from notes known to be harmless."""
    parts = _parts(env, _NO_EDITS | {"_np_random_seed", "NanToRandom._seed"})
    return any(type(part) in (int, str) and part in (seed, str(seed)) for _, part in parts)


def is_standard(kind: type) -> bool:
    """Whether the class is the standard library's."""
    return getattr(kind, "__module__", "").partition(".")[0] in sys.stdlib_module_names


def _parts(env: Any, ignored: frozenset[str]) -> Iterator[tuple[str, Any]]:
    """All that the env holds, by path, nearest first."""
    queue, seen = deque([("", env)]), set()
    while queue:
        path, value = queue.popleft()
        yield path, value
        if id(value) in seen:
            continue
        seen.add(id(value))
        kind = type(value)
        if issubclass(kind, dict):
            queue += [(f"{path}[{k!r}]", v) for k, v in value.items() if isinstance(k, str | int)]
        elif issubclass(kind, list | tuple):
            queue += [(f"{path}[{index}]", item) for index, item in enumerate(value)]
        elif kind in (SimpleNamespace, Namespace) or not is_standard(kind):
            for name, part in getattr(value, "__dict__", {}).items():
                if ignored.isdisjoint([name, *(f"{b.__name__}.{name}" for b in kind.__mro__)]):
                    queue.append((f"{path}.{name}", part))


def _describe(value: Any) -> object:
    """Plain data that stands for one part, and is the same in any process."""
    if issubclass(type(value), int | float | str | bytes | np.generic | np.dtype):
        return repr(value)
    if type(value) is np.ndarray and not value.dtype.hasobject:
        return value.shape, zlib.crc32(value.tobytes())
    return getattr(value if callable(value) else type(value), "__qualname__", "")


@lru_cache(32)
def _changed_by_play(classes: frozenset[type]) -> frozenset[str]:
    """The attributes that play can write: `Class.x` where that is certain, and otherwise `x`."""
    bases = {base for kind in classes for base in kind.__mro__}
    todo, reached, changed = set(_PLAY), {"__init__"}, set[str]()
    while todo:
        reached.add(name := todo.pop())
        for base, member in ((base, vars(base)[name]) for base in bases if name in vars(base)):
            for function in (getattr(member, "fget", member), getattr(member, "fset", member)):
                if code := getattr(inspect.unwrap(function), "__code__", None):
                    todo |= set(code.co_names) - reached
                    changed.update(_written(code, base.__name__))
    return frozenset(changed)


def _written(code: CodeType, owner: str) -> Iterator[str]:
    """The `x` of each `a.x = 1`, `a.x[i] = 1` and `a.x.append(1)` in a method of `owner`."""
    loaded: dict[Any, str] = {}  # the last attribute of the expression that starts at each place
    for before, op in pairwise(dis.get_instructions(code)):
        start = op.positions and (op.positions.lineno, op.positions.col_offset)
        name = f"{owner}.{op.argval}" if before.argrepr.endswith("self") else op.argval
        if op.opname == "STORE_ATTR":
            yield name
        elif op.opname in ("STORE_SUBSCR", "STORE_SLICE") or op.argval in _MUTATORS:
            yield loaded.get(start, "")
        elif op.opname == "LOAD_ATTR":
            loaded[start] = name
