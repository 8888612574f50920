"""Infos collected by column, so that they are cheap to snapshot, send, merge and batch."""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping, Sequence
from functools import partial
from itertools import takewhile
from operator import is_not
from typing import Any

import numpy as np
from numpy.typing import NDArray

from supersuit_next._core.copying import IMMUTABLE, NUMPY_NUMBERS, snapshot

MAX_DEPTH = 32

_ARRAY = np.ndarray


class BadInfo(Exception):
    """An info cannot be kept. The caller raises an error that names the row's agent."""

    def __init__(self, row: int, key: Any, problem: str) -> None:
        super().__init__(f"key {key!r} {problem}")
        self.row = row


class Column:
    """Snapshots of one key's values, one for each of `rows`.

    While all are numeric arrays of one shape and dtype, they are kept as bytes in `packed`, and
    otherwise in `values`. The batch is the same either way.

    Attributes:
        kind: The type of every value, if they share one that is immutable.
        form: The shape and dtype of the packed values.
    """

    __slots__ = ("form", "kind", "packed", "rows", "values")

    def __init__(self, example: Any) -> None:
        self.rows: list[int] = []
        self.values: list[Any] = []
        self.packed: bytearray | None = None
        self.kind: type | None = type(example) if type(example) in IMMUTABLE else None
        self.form: Any = None
        numeric = type(example) is np.ndarray and example.dtype.kind in "biufc"
        if numeric and example.ndim and example.size:
            self.packed, self.form = bytearray(), (example.shape, example.dtype)

    def append(self, row: int, key: Any, value: Any) -> None:
        """Add a snapshot of one value."""
        alike = type(value) is np.ndarray and (value.shape, value.dtype) == self.form
        if self.packed is not None and alike:
            self.packed += value.tobytes()
        else:
            self.kind = self.kind if type(value) is self.kind else None
            self.unpack().append(_keep(row, key, value))
        self.rows.append(row)

    def extend(self, other: Column) -> None:
        """Add the values of another column."""
        if self.packed is not None and other.packed is not None and self.form == other.form:
            self.packed += other.packed
        else:
            self.unpack().extend(other.unpack())
            self.kind = self.kind if self.kind is other.kind else None
        self.rows += other.rows

    def stacked(self) -> NDArray[Any] | None:
        """The packed values as one array, if they are packed."""
        if self.packed is None:
            return None
        return np.ndarray((len(self.rows), *self.form[0]), self.form[1], self.packed)

    def last(self, rows: list[int]) -> NDArray[Any] | None:
        """A new array of the values of `rows`, if they are packed and were the last to be added."""
        if self.packed is None or self.rows[-len(rows) :] != rows:
            return None
        shape, dtype = self.form
        size = len(self.packed) // len(self.rows) * len(rows)
        return np.ndarray((len(rows), *shape), dtype, self.packed[-size:])

    def unpack(self) -> list[Any]:
        """Keep the values as a list from now on, and return it."""
        stacked = self.stacked()
        if stacked is not None:
            self.values, self.packed = list(stacked), None
        return self.values

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle few and simple objects, because this is much of a step on a worker."""
        if self.packed is not None:
            return _from_packed, (self.rows, self.packed, self.form[0], self.form[1].str)
        values = np.array(self.values) if self.kind in NUMPY_NUMBERS else self.values
        return _from_values, (self.rows, values, self.kind is not None)


def _from_packed(rows: list[int], packed: bytearray, shape: tuple[int, ...], dtype: str) -> Column:
    column = Column(...)
    column.rows, column.packed, column.form = rows, packed, (shape, np.dtype(dtype))
    return column


def _from_values(rows: list[int], values: Sequence[Any], alike: bool) -> Column:
    column = Column(values[0] if alike else ...)
    column.rows, column.values = rows, list(values)
    return column


class InfoTable(dict[Any, Column]):
    """A column for each key, holding snapshots: nothing that an env does later changes them."""

    __slots__ = ()

    def add(self, rows: Sequence[int], infos: Sequence[Mapping[Any, Any]]) -> None:
        """Take a snapshot of one info for each of `rows`."""
        if not self.add_alike(rows, infos):
            self._add_by_row(rows, infos, ())

    def add_alike(self, rows: Sequence[int], infos: Sequence[Any]) -> bool:
        """The fast path of `add`, for dicts of one size. False, with nothing added, for others.

        It goes a key at a time, for as long as the values are like those before them. Plain loops
        beat `map` and `itemgetter` here, since each value needs a look anyway.
        """
        first = infos[0]
        width = len(first) if type(first) is dict else -1
        for info in infos:
            if type(info) is not dict or len(info) != width:
                return False
        keys = self if len(self) == width else first  # all copies usually have the same keys
        for key, column in self.items() if keys is self else self._columns(first):
            try:
                if column.packed is None:
                    kind, values = column.kind, column.values
                    for info in infos:
                        if type(value := info[key]) is not kind:
                            column.kind = None
                            value = _keep(rows[len(values) - len(column.rows)], key, value)
                        values.append(value)
                else:
                    shape, dtype = column.form
                    arrays: list[Any] = []
                    for info in infos:
                        if type(value := info[key]) is not _ARRAY or value.shape != shape:
                            raise TypeError
                        if value.dtype is not dtype and value.dtype != dtype:
                            raise TypeError
                        arrays.append(value)
                    column.packed += b"".join(arrays)  # a TypeError too, if one is strided
            except (KeyError, TypeError):
                del column.values[len(column.rows) :]
                self._add_by_row(rows, infos, done=[*takewhile(partial(is_not, key), keys)])
                break
            column.rows += rows
        return True

    def add_array(self, key: Any, rows: list[int], values: NDArray[Any]) -> None:
        """Take a snapshot of one key's values, which are stacked with one for each of `rows`."""
        if not rows:
            return
        column = Column(values[0])
        if column.packed is not None:
            column.rows, column.packed = rows, bytearray(values.tobytes())
        elif values.dtype.kind in "biufc" and values.ndim == 1:
            column.rows, column.values = rows, list(values)
        else:
            for row, value in zip(rows, values, strict=True):
                column.append(row, key, value)
        if self.setdefault(key, column) is not column:
            self[key].extend(column)

    def drop(self, rows: Container[int]) -> list[tuple[int, dict[Any, Any]]]:
        """Take out these rows' values. Return each with its row, as an info of one key."""
        dropped: list[tuple[int, dict[Any, Any]]] = []
        for key, column in list(self.items()):
            kept: list[tuple[int, dict[Any, Any]]] = []
            # A `BadInfo` leaves the values that came before it without rows.
            for row, value in zip(column.rows, column.unpack(), strict=False):
                (dropped if row in rows else kept).append((row, {key: value}))
            del self[key]
            if kept:
                self.add(*zip(*kept, strict=True))
        return dropped

    def renumber(self, new_rows: Mapping[int, int]) -> None:
        """Move each value to another row, for a batch that holds only some copies."""
        for column in self.values():
            column.rows = [new_rows[row] for row in column.rows]

    def __reduce__(self) -> tuple[Any, ...]:
        return InfoTable, (dict(self),)

    def _add_by_row(
        self, rows: Sequence[int], infos: Sequence[Mapping[Any, Any]], done: Sequence[Any]
    ) -> None:
        for row, info in zip(rows, infos, strict=True):
            for key, column in self._columns(info):
                if key not in done:
                    column.append(row, key, info[key])

    def _columns(self, info: Mapping[Any, Any]) -> list[tuple[Any, Column]]:
        """Each of the info's keys with its column, which is made if the key is new."""
        return [(key, self.get(key) or self.setdefault(key, Column(info[key]))) for key in info]


def merge(tables: Iterable[InfoTable]) -> InfoTable:
    """One table with the rows of all. The others must not be used again."""
    merged = InfoTable()
    for table in tables:
        for key, column in table.items():
            target = merged.setdefault(key, column)
            if target is not column:
                target.extend(column)
    return merged


def _keep(row: int, key: Any, value: Any) -> Any:
    try:
        return snapshot(value, depth=MAX_DEPTH)
    except RecursionError:
        raise BadInfo(row, key, f"refers to itself, or nests past {MAX_DEPTH} levels") from None
    except Exception as error:
        raise BadInfo(row, key, f"cannot be copied or pickled ({error})") from error
