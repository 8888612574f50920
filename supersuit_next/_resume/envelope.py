"""The stored form of plain data, from which no code is ever run. docs/formats.md describes it.

An envelope is a dict with a `format`, a `version`, the `data`, and its `sha256`. The data is a zip
file of NumPy arrays, one of which is a JSON tree that names the others.

Compression lets a small file stand for 1,000 times its size. So `unpack` first has its caller
check an outline, in which the large arrays have their shapes but take no memory.
"""

import hashlib
import io
import json
import math
import zipfile
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from gymnasium.spaces import GraphInstance
from numpy.lib import format as npy
from numpy.typing import NDArray

from supersuit_next._core.arguments import brief
from supersuit_next._core.errors import VecEnvError, VecEnvTypeError, VecEnvValueError
from supersuit_next._core.files import FilePath, explained, read_path
from supersuit_next._core.limits import available_memory
from supersuit_next._core.states import State, damaged


class Format(NamedTuple):
    """One kind of stored data."""

    name: str
    version: int  # the one that this release writes
    writer: str  # for errors

    def version_of(self, stored: Any) -> int:
        """The version of a dict of this format. Anything else is refused."""
        name = stored.get("format") if isinstance(stored, Mapping) else None
        if not isinstance(name, str) or name != self.name:
            raise VecEnvValueError(
                f"Expected a {self.name}, as {self.writer} makes, got {brief(stored)}. It is "
                f"damaged, or was not written by {self.writer}."
            )
        version = stored.get("version")
        if type(version) is not int or version < 1:
            raise damaged(f"its version is {brief(version)}")
        if version > self.version:
            raise VecEnvValueError(
                f"It has version {version}, but this release reads those up to {self.version}. "
                "Upgrade supersuit_next."
            )
        return version


STATE = Format("supersuit_next state", 3, "state_dict()")
CHECKPOINT = Format("supersuit_next checkpoint", 3, "save_checkpoint()")
PREPROCESSING = Format("supersuit_next preprocessing", 1, "FrozenPolicy.save")
STATISTICS = Format("supersuit_next running statistics", 2, "a normalising wrapper's save")

_LONGEST_HEADER = 1 << 20  # bytes. A structured array's header names each of its fields.
_SMALL = 4096  # bytes of an entry that an outline holds in full
_MOST_DEFLATION = 1100  # deflate cannot shrink anything by a larger factor
_COLLECTIONS = {kind.__name__: kind for kind in (list, tuple, set, frozenset)}


def pack(kind: Format, value: Any) -> State:
    """An envelope with this plain data, which shares nothing with it."""
    arrays: dict[str, Any] = {}
    tree = np.array(json.dumps(_encode(value, arrays)).encode())
    np.savez_compressed(file := io.BytesIO(), tree=tree, **arrays)
    if tree.nbytes + _SMALL > _longest_tree(file.getvalue()):  # `unpack` would refuse it
        np.savez(file := io.BytesIO(), tree=tree, **arrays)
    data = file.getvalue()
    return {"format": kind.name, "version": kind.version, "data": data, "sha256": _digest(data)}


def unpack(kind: Format, stored: Any, read: Callable[[Any, int], Any], extra_tree: int = 0) -> Any:
    """What `read` makes of the value in an envelope, or an error that says what is wrong.

    Args:
        read: Takes the value and its version, converts it if need be, and raises unless it fits.
            It may first get an outline, whose large arrays are all zeros. So it must change
            nothing, and refuse nothing because of a zero in an array.
        extra_tree: Bytes of JSON that the caller has reason to expect, beyond the usual limit.
    """
    version, data = kind.version_of(stored), stored.get("data")
    with refusing_damage():
        if not isinstance(data, bytes) or stored.get("sha256") != _digest(data):
            raise damaged("it fails its checksum")
        archive = _Archive(data, _longest_tree(data) + extra_tree)
        outline = read(archive.decode(outline=True), version)
        if not archive.left_out:
            return outline
        if archive.left_out > available_memory():
            raise VecEnvValueError(
                f"The saved data holds {archive.left_out:,} bytes, which is more than the free "
                "memory. Free some, or if the data is damaged, load an earlier one."
            )
        return read(archive.decode(outline=False), version)


def fingerprint(value: Any) -> str:
    """A digest that is the same for equal plain data."""
    arrays: dict[str, NDArray[Any]] = {}
    digest = hashlib.sha256(json.dumps(_encode(value, arrays)).encode())
    for array in arrays.values():
        digest.update(repr((array.dtype, array.shape)).encode() + array.tobytes())
    return digest.hexdigest()


def is_plain(value: Any) -> bool:
    """Whether `pack` can store it."""
    try:
        _encode(value, {})
    except VecEnvTypeError:
        return False
    return True


@contextmanager
def refusing_damage() -> Iterator[None]:
    """For code that takes in stored data, and so may fail in any way if that is damaged."""
    try:
        yield
    except (VecEnvError, Warning):
        raise
    except Exception as error:
        raise damaged(f"taking it in raised {brief(error)}") from error


@contextmanager
def json_file(path: FilePath) -> Iterator[Any]:
    """Give the content of a JSON file. An error in the block refuses the file, by its name."""
    file = read_path("path", path)
    with explained(f"read {file}"):
        content = file.read_bytes()
    try:
        with refusing_damage():
            yield json.loads(content)
    except VecEnvValueError as error:
        raise VecEnvValueError(f"Cannot load {file}: {error}") from error.__cause__


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _longest_tree(data: bytes) -> int:
    """The tree has no outline, so its size is limited by that of the data."""
    return (4 << 20) + 100 * len(data)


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


class _Archive:
    """Reads the data of an envelope.

    Attributes:
        left_out: The bytes of the arrays that the outline does not hold.
    """

    def __init__(self, data: bytes, longest_tree: int) -> None:
        self._zip = zipfile.ZipFile(io.BytesIO(data))
        entries = self._zip.infolist()
        if (
            any(x.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for x in entries)
            or sum(x.file_size for x in entries) > _MOST_DEFLATION * len(data)
            or self._zip.getinfo("tree.npy").file_size > longest_tree
        ):
            raise damaged("it would unpack to far more than its size")
        self.left_out, self._is_outline = 0, False
        self._named: set[str] = set()
        self._unpacked: dict[str, NDArray[Any]] = {}  # so the outline's are not unpacked again
        self._tree = json.loads(self._array("tree").item())
        self._unpacked.clear()

    def decode(self, *, outline: bool) -> Any:
        """The value that was given to `_encode`."""
        self._is_outline, self._named = outline, {"tree"}
        return self._decode(self._tree)

    def _decode(self, node: Any) -> Any:
        match node:
            case None | bool() | int() | float() | str():
                return node
            case ["array", name]:
                return self._array(name)
            case ["scalar", name]:
                return self._array(name)[()]
            case ["transposed", axes, array]:
                return self._decode(array).transpose(axes)
            case ["objects", shape, ["list", *items]]:
                return np.fromiter(map(self._decode, items), object).reshape(shape)
            case ["bytes", ["array", name]]:
                array = self._array(name)
                return array.tobytes() if array.flags.writeable else b""  # else it is left out
            case ["dict", *pairs]:
                return {self._decode(key): self._decode(value) for key, value in pairs}
            case ["deque", most, *items]:
                return deque(map(self._decode, items), most)
            case ["GraphInstance", *items]:
                return GraphInstance(*map(self._decode, items))
            case [str(kind), *items] if kind in _COLLECTIONS:
                return _COLLECTIONS[kind](map(self._decode, items))
        raise damaged("it holds a value of an unknown kind")

    def _array(self, name: str) -> NDArray[Any]:
        """One entry. In an outline, a large one is a read-only view of a single zero."""
        if name in self._named:
            raise damaged("it names an array twice")
        self._named.add(name)
        if name in self._unpacked:
            return self._unpacked[name]
        entry = self._zip.getinfo(f"{name}.npy")
        with self._zip.open(entry) as file:
            start = io.BytesIO(file.read(_SMALL))
            is_short = npy.read_magic(start) == (1, 0)
            header_size = int.from_bytes(start.read(2 if is_short else 4), "little")
            if header_size > _LONGEST_HEADER:
                raise damaged("the header of an array is too long")
            file.seek(npy.MAGIC_LEN)
            read_header = npy.read_array_header_1_0 if is_short else npy.read_array_header_2_0
            shape, _, dtype = read_header(file, max_header_size=_LONGEST_HEADER)
            if (
                dtype.hasobject
                or math.prod(shape) * dtype.itemsize != entry.file_size - file.tell()
            ):
                raise damaged("an array does not have the size that it declares")
            if self._is_outline and entry.file_size > _SMALL:
                self.left_out += entry.file_size
                return np.broadcast_to(np.zeros((), dtype if dtype.itemsize < 64 else "V1"), shape)
            file.seek(0)
            array = npy.read_array(file, allow_pickle=False, max_header_size=_LONGEST_HEADER)
        self._unpacked[name] = array
        return array
