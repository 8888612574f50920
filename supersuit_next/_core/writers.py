"""Writing values of a space into a copy's rows, refusing any that do not fit."""

from collections.abc import Mapping, Sequence
from functools import reduce
from operator import getitem
from typing import Any

import numpy as np
from gymnasium import Space
from numpy.typing import NDArray

from supersuit_next._core.arguments import brief
from supersuit_next._core.arrays import as_numbers, cast
from supersuit_next._core.copying import snapshot
from supersuit_next._core.spaces import MASK_KEYS, Leaf, SpaceTree, walk

_LARGE = 2048  # bytes from which copying a row costs more than the Python call that does it


class Misfit(Exception):
    """`values[index]` does not fit its space. The caller raises an error that names its agent."""

    def __init__(self, index: int, problem: str) -> None:
        super().__init__(problem)
        self.index = index


class LeafWriter:
    """Writes one leaf of a space into `rows`, which are those of one copy."""

    def __init__(self, leaf: Leaf, rows: NDArray[Any]) -> None:
        self._leaf = leaf
        self._rows = rows
        self._path, self._fixed, self._shape = leaf.path, leaf.fixed, leaf.shape
        self._dtype = np.dtype(leaf.dtype.str)  # NumPy's own object, which compares by identity
        small = leaf.fixed and rows[:1].nbytes <= _LARGE
        self._bytes = rows.reshape(-1).view(np.uint8).data if small else None
        self._large_rows = list(rows) if leaf.fixed and not small else []

    def write(self, values: Sequence[Any], places: Sequence[int], absent: Sequence[int]) -> None:
        """Write `values` (of the whole space) to the rows at `places`, and pad the `absent`."""
        if self._path:
            values = pick_all(self._leaf, values)
        if absent:
            pad(self._leaf, self._rows, absent)
        if not self._fixed:
            for place, value in zip(places, values, strict=True):
                self._rows[place] = snapshot(value)
            return
        shape, dtype = self._shape, self._dtype
        try:
            for value in values:
                if value.shape != shape or (value.dtype is not dtype and value.dtype != dtype):
                    values = self._converted(values)
                    break
            else:
                if self._bytes is not None and not absent:
                    self._bytes[:] = b"".join(values)  # several times as quick as NumPy's way
                    return
        except (AttributeError, TypeError, ValueError, BufferError):  # no arrays, or strided ones
            values = self._converted(values)
        if self._large_rows:  # indexing with a list would copy large values twice
            for index, place in enumerate(places):
                self._large_rows[place][...] = values[index]
        elif places:
            self._rows[places if absent else ...] = values

    def _converted(self, values: Sequence[Any]) -> Any:
        """The values in the leaf's shape and dtype: small ones all at once, if they all fit."""
        block = None if self._large_rows else as_numbers(values)
        if block is not None and block.shape == (len(values), *self._shape):
            converted, changed = cast(block, self._dtype)
            if changed is None or not changed.any():
                return converted
        return [conform(self._leaf, value, index) for index, value in enumerate(values)]


class NestCheck:
    """Finds the entries of a Dict or Tuple value that no leaf has, which would be cut off.

    It writes nothing. It has a `LeafWriter`'s method so that it can follow those in one list.
    """

    def __init__(self, space: Space[Any]) -> None:
        self._nests = [(path, keys) for path, _, keys in walk(space) if keys is not None]

    def write(self, values: Sequence[Any], places: Sequence[int], absent: Sequence[int]) -> None:
        """Refuse a Tuple that is too long, and a Dict with keys that its space lacks."""
        for path, keys in self._nests:
            for index, whole in enumerate(values):
                value = reduce(getitem, path, whole) if path else whole
                if not hasattr(value, "__len__") or len(value) == len(keys):
                    continue
                where = "".join(f"[{key!r}]" for key in path)
                if isinstance(keys, range):
                    found = f"has {len(value)}: {brief(value)}"
                    raise Misfit(
                        index, f"{where} should have {len(keys)} items, but {found}".strip()
                    )
                known = (*keys, *MASK_KEYS)  # a mask is read even if the space leaves it out
                extra = [k for k in value if k not in known] if isinstance(value, Mapping) else []
                if extra:
                    problem = (
                        f"has the keys {extra}, which its Dict space lacks and no row can hold"
                    )
                    raise Misfit(index, f"{where} {problem}".strip())


class RowWriter:
    """The fast path for single rows, of a space that is one array or a Dict of them."""

    def __init__(self, tree: SpaceTree, arrays: Sequence[NDArray[Any]]) -> None:
        self._keyed = bool(tree.flat_keys)
        self._usable = self._keyed == tree.nested and all(leaf.shape for leaf in tree.leaves)
        self._parts = [
            (leaf.path[0] if leaf.path else None, leaf.shape, np.dtype(leaf.dtype.str), array)
            for leaf, array in zip(tree.leaves, arrays, strict=True)
        ]

    def write(self, row: int, value: Any) -> bool:
        """Write a value of exactly the space's form. Return False for any other value."""
        parts = self._parts
        if not self._keyed:
            value = {None: value}
        if not self._usable or type(value) is not dict or len(value) != len(parts):
            return False
        for key, shape, dtype, array in parts:
            part = value.get(key)
            if type(part) is not np.ndarray or part.dtype is not dtype or part.shape != shape:
                return False
            array[row] = part
        return True


def tree_writers(
    tree: SpaceTree, arrays: Sequence[NDArray[Any]], rows: slice
) -> list[LeafWriter | NestCheck]:
    """The writers that together write values of the whole space into `rows` of `arrays`."""
    writers = [LeafWriter(leaf, a[rows]) for leaf, a in zip(tree.leaves, arrays, strict=True)]
    return [*writers, NestCheck(tree.space)] if tree.nested else [*writers]


def pad(leaf: Leaf, array: NDArray[Any], rows: Any) -> None:
    """Fill some rows of a leaf's array with padding."""
    array[rows] = leaf.padding if leaf.fixed else np.fromiter([leaf.padding], object)


def pick_all(leaf: Leaf, values: Sequence[Any]) -> list[Any]:
    """The leaf's part of each value of the whole space."""
    picked: list[Any] = []
    try:
        for value in values:
            picked.append(leaf.pick(value))
    except (LookupError, TypeError):
        raise Misfit(
            len(picked), f"should have an entry {leaf.label}, but is {brief(value)}"
        ) from None
    return picked


def conform(leaf: Leaf, value: Any, index: int = 0) -> NDArray[Any]:
    """The value as an array of the leaf's shape and dtype, if that keeps its meaning."""
    shape, dtype = leaf.shape, leaf.dtype
    if type(value) is np.ndarray and value.shape == shape and value.dtype == dtype:
        return value
    where = f"at {leaf.label} " if leaf.path else ""
    array = as_numbers(value)
    if array is None or array.shape != shape:
        found = brief(value if array is None else array)
        raise Misfit(index, f"{where}should be numbers of shape {shape}, but is {found}")
    converted, changed = cast(array, dtype)
    if changed is not None and changed.any():
        found = brief(array[changed].flat[0])
        raise Misfit(index, f"{where}holds {found}, which its dtype {dtype} cannot hold")
    return converted
