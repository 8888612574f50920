"""The changes that `set_attr` and `call` make: telling them from reads, and making them again.

Each function that takes `copy` and `env` is a query, which runs beside the env.
"""

import enum
import gc
import random
import sys
import zlib
from collections import deque
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from operator import is_
from types import SimpleNamespace
from typing import Any, NamedTuple, Self

import numpy as np
from gymnasium import Space

from supersuit_next._core.copying import IMMUTABLE, own_copy
from supersuit_next._core.errors import EnvError
from supersuit_next._envs.layers import layers, owners
from supersuit_next._shard import queries

_CONTAINERS = (dict, list, tuple, set, deque, SimpleNamespace)


class Edit(NamedTuple):
    """A `set_attr`, or a `call` that changed the env."""

    name: str
    args: tuple[Any, ...]  # for a `set_attr`, its value
    kwargs: dict[str, Any] | None  # None for a `set_attr`
    after_reset: bool  # whether the env had been reset by then
    times: int = 1


class Effect(enum.Enum):
    """What a call did to the env, as far as its Python objects show."""

    READ = enum.auto()  # it changed nothing, and returned a value
    UNSEEN = enum.auto()  # it returned None, so it may have changed native code or a global
    STORED = enum.auto()  # it only stored its arguments, as a setter does
    CHANGED = enum.auto()


class Called(NamedTuple):
    """The result of a call, and its effect."""

    result: Any
    effect: Effect
    places: Hashable = None  # where the arguments were `STORED`


def watch_call(
    name: str, args: tuple[Any, ...], kwargs: dict[str, Any], copy: int, env: Any
) -> Called:
    """Call the method, and compare the env before and after."""
    args, kwargs = own_copy((args, kwargs))
    holders, data = _parts(env)
    before, digests = [*map(gc.get_referents, holders)], [*map(_digest, data)]
    result = queries.call_with(name, args, kwargs, copy, env)
    if digests != [*map(_digest, data)]:
        return Called(result, Effect.CHANGED)
    arguments, places = {*map(id, [*args, *kwargs.values()])}, []
    for holder, old in zip(holders, before, strict=True):
        new = gc.get_referents(holder)
        if len(old) != len(new):
            return Called(result, Effect.CHANGED)
        if not all(map(is_, old, new)):
            changed = [place for place, value in enumerate(new) if value is not old[place]]
            # `level += 2` also leaves its argument behind, if the level was 0.
            if any(id(new[place]) not in arguments or _is_zero(old[place]) for place in changed):
                return Called(result, Effect.CHANGED)
            places.append((id(holder), *changed))
    if places:
        return Called(result, Effect.STORED, tuple(places))
    return Called(result, Effect.UNSEEN if result is None else Effect.READ)


def need_a_game(edits: Mapping[int, Sequence[Edit]], copy: int, env: Any) -> bool:
    """Whether a new env must be reset first, since an edit may use what only `reset` creates."""
    return any(edit.kwargs is not None or not owners(env, edit.name) for edit in edits[copy])


@dataclass(frozen=True)
class MakeEdits:
    """Makes each copy's edits, in order. It is a class so that a simulator can see what they are.

    A `call` comes here only to be repeated on a new env.
    """

    by_copy: Mapping[int, Sequence[Edit]]

    @classmethod
    def setting(cls, name: str, values: Mapping[int, Any]) -> Self:
        """The query for one `set_attr`, given each copy's value."""
        return cls({copy: [Edit(name, (value,), None, False)] for copy, value in values.items()})

    def numbers(self, copy: int) -> dict[str, Any] | None:
        """What the copy's edits set, or None unless they only set immutable values."""
        edits = self.by_copy[copy]
        if all(edit.kwargs is None and type(edit.args[0]) in IMMUTABLE for edit in edits):
            return {edit.name: edit.args[0] for edit in edits}
        return None

    def __call__(self, copy: int, env: Any) -> None:
        for edit in self.by_copy[copy]:
            if edit.kwargs is None:
                queries.set_attribute(edit.name, edit.args[0], copy, env)
                continue
            try:
                for _ in range(edit.times):
                    queries.call(edit.name, edit.args, edit.kwargs, copy, env)
            except EnvError as error:
                error.args = (
                    "A new env could not be given the edits of the one that it replaces. If a call "
                    f"fits only the game in which it is made, use set_attr in its place. {error}",
                )
                raise


def _parts(env: Any) -> tuple[list[Any], list[Any]]:
    """All that the env holds: the objects that refer to others, and its arrays and generators."""
    holders: list[Any] = []
    data: list[Any] = []
    seen: set[int] = set()
    found = layers(env)
    while found:
        done = len(holders)
        for part in found:
            if type(part) in IMMUTABLE or id(part) in seen:
                continue
            seen.add(id(part))
            if isinstance(part, np.ndarray | np.random.BitGenerator | random.Random):
                data.append(part)
            elif isinstance(part, _CONTAINERS) or _may_hold_state(part):
                holders.append(part)
        found = gc.get_referents(*holders[done:])
    return holders, data


def _may_hold_state(part: Any) -> bool:
    """Spaces, classes, modules, functions, loggers and the like are not a part of the game."""
    package = str(type(part).__module__).partition(".")[0]
    return package not in sys.stdlib_module_names and not isinstance(part, type | Space)


def _digest(part: Any) -> object:
    if isinstance(part, np.ndarray):
        return zlib.crc32(part.tobytes())
    return repr(part.state) if isinstance(part, np.random.BitGenerator) else part.getstate()


def _is_zero(value: Any) -> bool:
    return type(value) is int and value == 0
