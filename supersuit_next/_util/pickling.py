"""Pickling with cloudpickle that leaves the sender's own classes alone.

cloudpickle sends a class from a script or notebook by value. When such a pickle comes home, as a
clone or inside an info, loading it overwrites the original class's methods and attributes with
copies, which no longer see the script's globals. So a class that stays here, or that a worker
sends back to its caller, goes as a token instead.
"""

import io
import operator
import pickle
import secrets
import types
from typing import Any
from weakref import WeakKeyDictionary, WeakValueDictionary

import cloudpickle
from gymnasium.utils import EzPickle

from supersuit_next._util.fingerprints import Fingerprinted, check, fingerprint

_own_tokens: WeakKeyDictionary[Any, int] = WeakKeyDictionary()
_own_by_token: WeakValueDictionary[int, Any] = WeakValueDictionary()
_received_tokens: WeakKeyDictionary[type, int] = WeakKeyDictionary()


def dumps(value: Any, *, stays_here: bool = False, is_reply: bool = False) -> bytes:
    """Pickle `value` for another process or, with `stays_here`, for this one.

    `loads` warns if an EzPickle env in it has lost an edit or, if it `is_reply`, its game.
    """
    file = io.BytesIO()
    pickler = _Pickler(file, stays_here, is_reply)
    pickler.dump(value)
    if pickler.sent or pickler.rebuilt:
        # The pickler remembers these objects, so they load as the very ones inside `value`.
        envs = list(pickler.rebuilt)
        pickler.dump((dict(pickler.sent), envs, envs and fingerprint(envs, with_game=is_reply)))
    return file.getvalue()


def loads(data: bytes | bytearray) -> Any:
    """Load what `dumps` made."""
    file = io.BytesIO(data)
    unpickler = pickle.Unpickler(file)
    value = unpickler.load()
    if file.tell() < len(data):
        tokens, clones, originals = unpickler.load()
        _received_tokens.update(tokens)
        if clones:
            check(clones, originals)
    return value


class Pickled:
    """What `dumps` made of a value. Sent to another process, it arrives as that value."""

    def __init__(self, data: bytes) -> None:
        self._data = data

    def __reduce__(self) -> tuple[Any, ...]:
        return loads, (self._data,)


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO, stays_here: bool, is_reply: bool) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self._stays_here, self._is_reply = stays_here, is_reply
        self.sent: dict[type, int] = {}
        self.rebuilt: list[EzPickle] = []

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Fingerprinted):  # `loads` checks, and one warning is enough
            return operator.getitem, ((value.env,), 0)
        if isinstance(value, EzPickle):
            self.rebuilt.append(value)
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
            self.sent[value] = _token(value)
        return by_value


def _token(value: Any) -> int:
    token = _own_tokens.setdefault(value, secrets.randbits(63))
    _own_by_token[token] = value
    return token


def _own(token: int) -> Any:
    return _own_by_token[token]
