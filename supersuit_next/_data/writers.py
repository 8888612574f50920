"""Writing values of a space into a copy's rows, refusing any that do not fit."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from supersuit_next._data.spaces import Leaf
from supersuit_next._util.arguments import brief
from supersuit_next._util.arrays import as_numbers, cast


def is_large(leaf: Leaf) -> bool:
    """Whether copying a row of this leaf costs more than the Python call that does it."""
    return leaf.nbytes > 2048


class Misfit(Exception):
    """`values[index]` does not fit its space. Whoever knows its agent turns this into an error."""

    def __init__(self, index: int, problem: str) -> None:
        super().__init__(problem)
        self.index = index


class LeafWriter:
    """Writes one leaf of a space into the rows of one copy.

    The array is looked up in `arrays` on each write, because a large one may have been lent to the
    caller and replaced.
    """

    def __init__(self, leaf: Leaf, arrays: list[NDArray[Any]], which: int, rows: slice) -> None:
        self._leaf = leaf
        self._arrays = arrays
        self._which = which
        self._rows = rows
        self._path, self._fixed = leaf.path, leaf.fixed
        self._count = rows.stop - rows.start
        self._shape = leaf.shape
        self._dtype = np.dtype(leaf.dtype.str)  # NumPy's own object, which compares by identity
        small = leaf.fixed and not is_large(leaf)
        self._bytes = arrays[which][rows].reshape(-1).view(np.uint8).data if small else None

    def write(self, values: Sequence[Any], places: Sequence[int], absent: Sequence[int]) -> None:
        """Write `values` (of the whole space) to the rows at `places`, and pad the `absent`."""
        if self._path:
            values = pick_all(self._leaf, values)
        if not self._fixed:
            self._write_objects(values, places, absent)
            return
        shape, dtype = self._shape, self._dtype
        # The fast paths: every value is an array of exactly the right shape and dtype.
        try:
            for value in values:
                if value.shape != shape or (value.dtype is not dtype and value.dtype != dtype):
                    break
            else:
                if self._bytes is not None and len(values) == self._count:
                    self._bytes[:] = b"".join(values)  # several times as quick as NumPy's way
                else:
                    self._write_exact(values, places, absent)
                return
        except (AttributeError, TypeError, ValueError, BufferError):
            pass
        block: Any = self._convert_together(values) if self._bytes is not None else None
        if block is None:
            block = [conform(self._leaf, value, index) for index, value in enumerate(values)]
        self._write_exact(block, places, absent)

    def _write_exact(self, values: Any, places: Sequence[int], absent: Sequence[int]) -> None:
        out = self._arrays[self._which][self._rows]
        if len(values) == self._count:
            out[...] = values
            return
        out[absent] = self._leaf.padding
        if self._bytes is None:  # indexing with a list would copy large values twice
            for place, value in zip(places, values, strict=True):
                out[place] = value
        elif places:
            out[places] = values

    def _write_objects(
        self, values: Sequence[Any], places: Sequence[int], absent: Sequence[int]
    ) -> None:
        out = self._arrays[self._which][self._rows]
        for place in absent:
            out[place] = copy.deepcopy(self._leaf.padding)
        for place, value in zip(places, values, strict=True):
            out[place] = copy.deepcopy(value)

    def _convert_together(self, values: Sequence[Any]) -> NDArray[Any] | None:
        """All the values in one conversion, or None if they need a look one by one."""
        shape, dtype = self._shape, self._dtype
        block = as_numbers(values)
        if block is None or block.shape != (len(values), *shape):
            return None
        if block.dtype.kind == "f" and dtype.kind != "f":
            return None  # stacking may have rounded large integers
        block, changed = cast(block, dtype)
        return None if changed is not None and changed.any() else block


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


def leaf_writers(
    leaves: Sequence[Leaf], arrays: list[NDArray[Any]], rows: slice
) -> list[LeafWriter]:
    """A writer for each leaf that has an array in `arrays`."""
    return [LeafWriter(leaves[which], arrays, which, rows) for which in range(len(arrays))]
