"""Saved states: what goes into one, and its stored format, from which no code is ever run.

docs/formats.md describes the format. The keys that each `save` returns are a part of it, and so
are the keys and values of each identity. To change one, raise its version and convert older states
as they are read: those in tests/resume/stored must go on loading.
"""

import hashlib
import io
import json
from collections import deque
from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np
from gymnasium.spaces import GraphInstance
from numpy.typing import NDArray

from supersuit_next._core.arguments import brief
from supersuit_next._core.errors import VecEnvTypeError, VecEnvValueError

State: TypeAlias = dict[str, Any]

VERSIONS = {
    "supersuit_next state": 2,
    "supersuit_next checkpoint": 2,
    "supersuit_next preprocessing": 1,
}
_LONGEST_HEADER = 1 << 20  # bytes. A structured array's header names each of its fields.
_COLLECTIONS = {kind.__name__: kind for kind in (list, tuple, set, frozenset)}


def keeps_state(thing: Any) -> bool:
    """Whether a user's env or wrapper can save itself. To forward that would leave itself out."""
    return all(callable(getattr(type(thing), name, None)) for name in ("get_state", "set_state"))


def pack(kind: str, value: Any) -> State:
    """Plain data in the stored form, which shares nothing with it. `kind` says what it is."""
    arrays: dict[str, Any] = {}
    tree = json.dumps(_encode(value, arrays))
    np.savez_compressed(file := io.BytesIO(), tree=np.array(tree.encode()), **arrays)
    data = file.getvalue()
    return {"format": kind, "version": VERSIONS[kind], "data": data, "sha256": _digest(data)}


def unpack(kind: str, stored: Any, writer: str) -> Any:
    """The value that `writer` gave to `pack`, or an error that says what is wrong with `stored`."""
    if not isinstance(stored, Mapping) or stored.get("format") != kind:
        raise VecEnvValueError(f"Expected a {kind}, as {writer}() makes, got {brief(stored)}.")
    version, data = stored.get("version"), stored.get("data")
    newest = VERSIONS[kind]
    if type(version) is int and version > newest:
        raise VecEnvValueError(
            f"The state has version {version}, but this release reads those up to {newest}. "
            "Upgrade supersuit_next."
        )
    is_known = version in range(1, newest + 1)
    if not is_known or not isinstance(data, bytes) or stored.get("sha256") != _digest(data):
        raise VecEnvValueError("The state is damaged: it fails its checksum. Load an earlier one.")
    with np.load(io.BytesIO(data), allow_pickle=False, max_header_size=_LONGEST_HEADER) as arrays:
        return _decode(json.loads(arrays["tree"].item()), arrays)


def require_same(
    saved: State, here: State, cure: str = "Load it into one that is made the same way"
) -> None:
    """Raise unless the description of what was saved equals that of what is to load it."""
    for what in here | saved:
        if saved.get(what) != (value := here.get(what)):
            raise VecEnvValueError(
                f"The state was saved with {what} {brief(saved.get(what))}, but here there is "
                f"{brief(value)}. {cure}. Nothing was changed."
            )


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _encode(value: Any, arrays: dict[str, NDArray[Any]]) -> Any:
    """A JSON scalar as it is, and anything else as a list that begins with its kind."""
    kind = type(value)
    if value is None or kind in (bool, int, float, str):
        return value
    if kind is np.ndarray and value.dtype == object:
        return ["objects", value.shape, _encode(list(value.flat), arrays)]
    if kind is np.ndarray and not value.flags.c_contiguous:
        # The order of the axes in memory decides how torch and NumPy round what they make of it.
        axes = np.argsort(np.negative(value.strides), kind="stable")
        in_order = _encode(value.transpose(axes).copy(), arrays)
        return ["transposed", axes.argsort().tolist(), in_order]
    if (kind is np.ndarray or isinstance(value, np.generic)) and not value.dtype.hasobject:
        arrays[name := f"a{len(arrays)}"] = np.asarray(value)
        return ["array" if kind is np.ndarray else "scalar", name]
    if kind is bytes:
        return ["bytes", _encode(np.frombuffer(value, np.uint8), arrays)]
    if kind is dict:
        return ["dict", *([_encode(k, arrays), _encode(v, arrays)] for k, v in value.items())]
    if kind is deque:
        return ["deque", value.maxlen, *(_encode(each, arrays) for each in value)]
    if kind is GraphInstance or kind in _COLLECTIONS.values():
        return [kind.__name__, *(_encode(each, arrays) for each in value)]
    raise VecEnvTypeError(
        f"A state holds only plain data, but one of its values is a {kind.__name__}: "
        f"{brief(value)}. In set_attr, reset options, get_state() and a model's state, use "
        "numbers, strings, NumPy arrays, and lists, tuples, sets and dicts of those."
    )


def _decode(node: Any, arrays: Mapping[str, NDArray[Any]]) -> Any:
    match node:
        case ["array", name]:
            return arrays[name]
        case ["scalar", name]:
            return arrays[name][()]
        case ["transposed", axes, array]:
            return _decode(array, arrays).transpose(axes)
        case ["objects", shape, items]:
            return np.fromiter(_decode(items, arrays), object).reshape(shape)
        case ["bytes", array]:
            return _decode(array, arrays).tobytes()
        case ["dict", *pairs]:
            return {_decode(key, arrays): _decode(value, arrays) for key, value in pairs}
        case ["deque", most, *items]:
            return deque((_decode(each, arrays) for each in items), most)
        case ["GraphInstance", *items]:
            return GraphInstance(*(_decode(each, arrays) for each in items))
        case [kind, *items]:
            return _COLLECTIONS[kind](_decode(each, arrays) for each in items)
    return node
