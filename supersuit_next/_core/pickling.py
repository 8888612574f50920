"""Pickling with cloudpickle, corrected wherever its copy would behave unlike the original.

- An env that uses EzPickle keeps its edits. See `rebuilding`.
- The global generators of `random` and NumPy stand for those of the process that loads the pickle.
- Functions under `lru_cache`, and pygame's surfaces, can be pickled.
- cloudpickle sends a class from a script or notebook by value. When such a pickle comes back, as a
  clone or inside an info, loading it overwrites the original class's methods and attributes with
  copies, which no longer see the script's globals. So a class that stays here, or that a worker
  sends back to its caller, goes as a token instead.
"""

import copy
import functools
import importlib
import io
import operator
import pickle
import secrets
import sys
import types
from collections.abc import Collection
from typing import Any
from weakref import WeakKeyDictionary, WeakValueDictionary

import cloudpickle

from supersuit_next._core.rebuilding import (
    GLOBAL_GENERATORS,
    Contents,
    Reduced,
    construct,
    is_rebuilt,
    rebuilt_in,
    restore,
)

CACHED_FUNCTION = type(functools.cache(print))

_own_tokens: WeakKeyDictionary[Any, int] = WeakKeyDictionary()
_own_by_token: WeakValueDictionary[int, Any] = WeakValueDictionary()
_received_tokens: WeakKeyDictionary[type, int] = WeakKeyDictionary()


def dumps(value: Any, *, stays_here: bool = False, is_reply: bool = False) -> bytes:
    """Pickle `value` for another process or, with `stays_here`, for this one.

    If it `is_reply`, an env in it keeps the game that is under way, or is refused.
    """
    return Pickler(stays_here, is_reply).dumps(value)


def loads(data: bytes | bytearray, _outside: Any = None) -> Any:
    """Load what `dumps` made."""
    file = io.BytesIO(data)
    unpickler = _Unpickler(file)
    unpickler.outside = _outside
    value = unpickler.load()
    if file.tell() < len(data):
        _received_tokens.update(unpickler.load())
    return value


def deepcopy_memo(value: Any, memo: dict[int, Any]) -> dict[int, Any]:
    """Prepare and return `memo`, so that `deepcopy` treats `value` as `dumps` would."""
    memo |= {id(generator): generator for generator in GLOBAL_GENERATORS}
    if envs := [env for env in rebuilt_in(value) if id(env) not in memo]:
        pickler = Pickler(stays_here=True)
        pickler.dump(envs)
        # A wrapper may refer to a part of its env, so each part that was copied goes into the memo.
        parts = [pickler.parts[key] for key in pickler.memo.copy() if key in pickler.parts]
        _, copies = loads(dumps((envs, parts), stays_here=True))
        memo |= dict(zip(map(id, parts), copies, strict=True))
    return memo


class Pickled:
    """What `dumps` made of a value. Sent to another process, it arrives as that value."""

    def __init__(self, data: bytes) -> None:
        self._data = data

    def __reduce__(self) -> Reduced:
        return loads, (self._data,)


class WithEdits:
    """Stands for an env in what a `__reduce__` or `__getstate__` returns.

    Any pickler, and `deepcopy`, turn it into a copy of the env with the edits that EzPickle loses.
    """

    def __init__(self, env: Any) -> None:
        self.env = env

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return copy.deepcopy(self.env, deepcopy_memo(self.env, memo))

    def __reduce__(self) -> Reduced:
        # The other pickler builds each env, so that whatever else refers to it gets the same one.
        envs = rebuilt_in(self.env)
        edits = [(env, _PartPickler(None, {id(env)}).dumps(_State(env))) for env in envs]
        return _with_edits, (self.env, edits)


def _with_edits(outermost: Any, edits: list[tuple[Any, bytes]]) -> Any:
    for env, data in edits:
        restore(env, loads(data, env))
    return outermost


class _State:
    """Stands for an env's `Contents.state`, which must come after the env itself in a pickle."""

    def __init__(self, env: Any) -> None:
        self.env = env


class _Unpickler(pickle.Unpickler):
    outside: Any

    def persistent_load(self, pid: Any) -> Any:
        return self.outside


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Makes one pickle. The arguments are those of `dumps`."""

    def __init__(self, stays_here: bool = False, is_reply: bool = False) -> None:
        self._file = io.BytesIO()
        super().__init__(self._file, pickle.HIGHEST_PROTOCOL)
        self._stays_here, self._is_reply = stays_here, is_reply
        self._sent: dict[type, int] = {}
        self._special: dict[int, Reduced] = {}
        self.parts: dict[int, Any] = {}  # of the EzPickle envs so far, by id

    def dumps(self, value: Any) -> bytes:
        """The pickle, for `loads`."""
        self.dump(value)
        if self._sent:
            # The pickler remembers these classes, so they load as the very ones inside `value`.
            self.dump(dict(self._sent))
        return self._file.getvalue()

    def reducer_override(self, value: Any) -> Any:
        """How to pickle the value, or NotImplemented for the usual way."""
        kind = type(value)
        if id(value) in self._special:
            return self._special[id(value)]
        if kind is WithEdits:
            return _same(value.env)
        if is_rebuilt(value):
            return construct, (kind, value.__getstate__()), _State(value), None, None, restore
        if kind is _State:
            contents = Contents(value.env, self._can_pickle, with_game=self._is_reply)
            self.parts |= contents.parts
            self._special |= contents.special_parts()
            return _same(contents.state())
        for index, generator in enumerate(GLOBAL_GENERATORS):
            if value is generator:
                return _global_generator, (index,)
        if kind is CACHED_FUNCTION and not can_be_imported(value):
            return reduce_cached(value)
        if kind.__name__ == "Surface" and kind.__module__.startswith("pygame"):
            return _reduce_surface(value)
        return self._reduce_code(value)

    def _reduce_code(self, value: Any) -> Any:
        is_class = isinstance(value, type)
        if is_class and self._is_reply and value in _received_tokens:
            return _own, (_received_tokens[value],)
        by_value = super().reducer_override(value)
        if by_value is NotImplemented:
            return by_value
        # A closure may hold state, such as the env itself, so a clone needs its own.
        stateless = isinstance(value, types.FunctionType) and not (
            value.__closure__ or value.__defaults__ or value.__kwdefaults__
        )
        if self._stays_here and (is_class or stateless):
            return _own, (_token(value),)
        if is_class:
            self._sent[value] = _token(value)
        return by_value

    def _can_pickle(self, part: Any, others: Collection[int]) -> bool:
        try:
            _PartPickler(part, others, self._stays_here, self._is_reply).dump(part)
        except Exception:
            return False
        return True


class _PartPickler(Pickler):
    """Pickles `part` without the `others`, given by id. `loads` puts `_outside` in their place."""

    def __init__(self, part: Any, others: Collection[int], *modes: bool) -> None:
        super().__init__(*modes)
        self._part, self._others = part, others

    def persistent_id(self, value: Any) -> int | None:
        return 0 if id(value) in self._others and value is not self._part else None


def _same(value: Any) -> Reduced:
    return operator.getitem, ((value,), 0)


def _token(value: Any) -> int:
    token = _own_tokens.setdefault(value, secrets.randbits(63))
    _own_by_token[token] = value
    return token


def _own(token: int) -> Any:
    return _own_by_token[token]


def _global_generator(index: int) -> Any:
    return GLOBAL_GENERATORS[index]


def can_be_imported(function: Any) -> bool:
    """Whether another process finds it under its own name."""
    found = None if function.__module__ == "__main__" else sys.modules.get(function.__module__)
    for name in getattr(function, "__qualname__", "").split("."):
        found = getattr(found, name, None)
    return found is function


def reduce_cached(function: Any) -> Reduced:
    """How to pickle a function under `lru_cache` by value. Its cache starts empty."""
    return _cached, (function.__wrapped__, function.cache_parameters())


def _cached(function: Any, parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


def _reduce_surface(surface: Any) -> Reduced:
    pygame = sys.modules["pygame"]
    if surface.get_parent() is not None or surface is pygame.display.get_surface():
        raise TypeError("cannot pickle a pygame window or subsurface")
    flags = pygame.SRCALPHA if surface.get_masks()[3] else 0
    form = surface.get_size(), flags, surface.get_bitsize(), surface.get_masks()
    palette = [tuple(color) for color in surface.get_palette()] if form[2] == 8 else None
    pixels = surface.get_buffer().raw
    pixels = b"" if pixels == bytes(len(pixels)) else pixels  # mpe2's blank screen is 2 MB
    return _surface, (form, palette, pixels, surface.get_colorkey(), surface.get_alpha())


def _surface(form: tuple[Any, ...], palette: Any, pixels: bytes, colorkey: Any, alpha: Any) -> Any:
    surface = importlib.import_module("pygame").Surface(*(form[:3] if palette else form))
    if palette:
        surface.set_palette(palette)
    if pixels:
        surface.get_buffer().write(pixels)
    surface.set_colorkey(colorkey)
    if alpha != surface.get_alpha():
        surface.set_alpha(alpha)
    return surface
