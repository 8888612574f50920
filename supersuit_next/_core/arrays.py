"""Turning values into arrays without changing what they mean."""

import math
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

TRUE, FALSE = np.array(True), np.array(False)  # NumPy writes these more quickly than Python's


def any_set(flags: NDArray[np.bool_]) -> bool:
    """`flags.any()` for a plain array of bools, at a fraction of its fixed cost."""
    return flags.tobytes() != bytes(flags.nbytes)


def all_set(flags: NDArray[np.bool_]) -> bool:
    """`flags.all()`, likewise."""
    return 0 not in flags.tobytes()


def as_numbers(value: Any) -> NDArray[Any] | None:
    """`value` (an array, nested list or CPU tensor) as an array of real numbers, else None."""
    try:
        if hasattr(value, "detach"):  # a torch tensor, which may carry a gradient
            value = value.detach()
        array = np.asarray(value)
        if array.dtype.hasobject:
            array = np.asarray(array.tolist())
    except (TypeError, ValueError, RuntimeError):
        return None
    return array if array.dtype.kind in "biuf" else None


def whole_rows(array: NDArray[Any]) -> NDArray[Any]:
    """A view of a contiguous array with each row as one item. NumPy writes those more quickly."""
    if array.dtype.hasobject:
        return array
    return np.ndarray(len(array), _item(array.itemsize, array.shape[1:]), array)


def put_rows(array: NDArray[Any], rows: NDArray[np.intp], values: NDArray[Any]) -> None:
    """`array[rows] = values`, but quicker. Both arrays must be contiguous, and of one dtype.

    `values` has a row for each of `rows`, or one row for them all.
    """
    assert values.dtype == array.dtype
    items = whole_rows(array)
    items.put(rows, values if items is array else np.ndarray(len(values), items.dtype, values))


@cache
def _item(itemsize: int, shape: tuple[int, ...]) -> np.dtype[np.void]:
    return np.dtype((np.void, itemsize * math.prod(shape)))


def cast(
    array: NDArray[Any], dtype: np.dtype[Any]
) -> tuple[NDArray[Any], NDArray[np.bool_] | None]:
    """Convert numbers to `dtype`, and mark the elements whose meaning changed (None if none can).

    Rounding to a narrower float keeps the meaning. Overflow and lost fractions do not, nor does an
    integer from a float beyond 2**53: NumPy makes those of a list that mixes types, by rounding.
    """
    if array.dtype == dtype:
        return array, None
    with np.errstate(all="ignore"):
        converted = array.astype(dtype)
    if dtype.kind == "f":
        return converted, np.isinf(converted) & np.isfinite(array)
    if array.dtype == np.float64 and dtype.itemsize == 8:
        return converted, (converted != array) | (np.abs(array) >= 2**53)
    return converted, converted != array


def first_row(flags: NDArray[np.bool_], among: NDArray[np.bool_] | None = None) -> int | None:
    """The first row of `flags` that has any element set, counting only the rows in `among`."""
    if not any_set(flags):
        return None
    rows = flags.reshape(len(flags), -1).any(axis=1)
    found = np.flatnonzero(rows if among is None else rows & among)
    return int(found[0]) if len(found) else None
