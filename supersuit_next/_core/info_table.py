"""Infos collected by column, so that they are cheap to snapshot, send, merge and batch."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from supersuit_next._core.arrays import form_of, join_exact

MAX_DEPTH = 32

NUMPY_NUMBERS = frozenset(np.dtype(code).type for code in "?bBhHiIlLqQefdgFDG")
_IMMUTABLE = NUMPY_NUMBERS | {bool, int, float, complex, str, bytes, type(None)}
_ARRAYS = frozenset({np.ndarray})
_DICTS = frozenset({dict})


class BadInfo(Exception):
    """An info cannot be kept. Whoever knows the row's agent turns this into an error."""

    def __init__(self, row: int, key: Any, problem: str) -> None:
        super().__init__(f"key {key!r} {problem}")
        self.row = row


@dataclass(slots=True)
class Column:
    """The values of one key. Joined end to end, `parts` has one value for each of `rows`.

    A part is a list of values, or an array whose items are the values. Which it is never changes
    the batch, so it does not matter how the rows were split among workers.
    """

    rows: list[int] = field(default_factory=list)
    parts: list[list[Any] | NDArray[Any]] = field(default_factory=list)

    def stacked(self) -> NDArray[Any] | None:
        """All the values as one new array, if the parts are arrays of one kind."""
        arrays = [part for part in self.parts if isinstance(part, np.ndarray)]
        if len(arrays) == len(self.parts) and len({(a.shape[1:], a.dtype) for a in arrays}) == 1:
            return np.concatenate(arrays)
        return None

    def values(self) -> list[Any]:
        """All the values, in the order of `rows`."""
        return list(chain.from_iterable(self.parts))


class InfoTable(dict[Any, Column]):
    """A column for each key, holding snapshots: nothing that an env does later changes them."""

    def add(self, rows: Sequence[int], infos: Sequence[Mapping[Any, Any]]) -> None:
        """Take a snapshot of one info for each of `rows`."""
        keys = list(infos[0])
        # The fast path: plain dicts with the same keys in the same order move as whole columns.
        if _DICTS.issuperset(map(type, infos)) and [*chain(*infos)] == keys * len(infos):
            values: list[Any] = [*chain(*map(dict.values, infos))]  # type: ignore[arg-type]
            for place, key in enumerate(keys):
                self._append(key, rows, values[place :: len(keys)])
            return
        for row, info in zip(rows, infos, strict=True):
            for key, value in info.items():
                self._append(key, (row,), [value])

    def compact(self) -> None:
        """Join each column's parts where that makes it quicker to pickle."""
        for column in self.values():
            stacked = column.stacked()
            if stacked is None:
                values = column.values()
                kinds = set(map(type, values))
                alike = len(kinds) == 1 and kinds <= NUMPY_NUMBERS
                column.parts = [np.array(values) if alike else values]
            else:
                column.parts = [stacked]

    def renumber(self, new_rows: Mapping[int, int]) -> None:
        """Move each value to another row, for a batch that holds only some copies."""
        for column in self.values():
            column.rows = [new_rows[row] for row in column.rows]

    def _append(self, key: Any, rows: Sequence[int], values: list[Any]) -> None:
        part: list[Any] | NDArray[Any] | None = values
        if not _IMMUTABLE.issuperset(map(type, values)):
            part = _stack(values)
        if part is None:
            part = [_keep(row, key, value) for row, value in zip(rows, values, strict=True)]
        column = self.get(key)
        if column is None:
            column = self[key] = Column()
        column.rows += rows
        column.parts.append(part)


def merge(tables: Iterable[InfoTable]) -> InfoTable:
    """One table with the rows of all, which are used up."""
    merged = InfoTable()
    for table in tables:
        for key, column in table.items():
            target = merged.setdefault(key, column)
            if target is not column:
                target.rows += column.rows
                target.parts += column.parts
    return merged


def _stack(values: list[Any]) -> NDArray[Any] | None:
    """A copy of like numeric arrays as one array, else None."""
    first = values[0]
    if not _ARRAYS.issuperset(map(type, values)) or not first.ndim:
        return None
    joined = join_exact(values, form_of(first)) if first.dtype.kind in "biufc" else None
    if joined is None:
        return None
    return np.ndarray((len(values), *first.shape), first.dtype, bytearray(joined))


def _keep(row: int, key: Any, value: Any) -> Any:
    try:
        return _snapshot(value, MAX_DEPTH)
    except RecursionError:
        raise BadInfo(row, key, f"refers to itself, or nests past {MAX_DEPTH} levels") from None
    except Exception as error:
        raise BadInfo(row, key, f"cannot be copied or pickled ({error})") from error


def _snapshot(value: Any, depth: int) -> Any:
    kind = type(value)
    if kind in _IMMUTABLE:
        return value
    if kind is np.ndarray and not value.dtype.hasobject:
        return value.copy()
    if not isinstance(value, dict | list | tuple):
        return copy.deepcopy(value)
    if not depth:
        raise RecursionError
    items = [
        _snapshot(v, depth - 1) for v in (value.values() if isinstance(value, dict) else value)
    ]
    if kind is dict:
        return dict(zip(value, items, strict=True))
    # A subclass has now passed the depth check, and knows best how to copy itself.
    return kind(items) if kind in (list, tuple) else copy.deepcopy(value)
