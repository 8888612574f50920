"""Checking the caller's actions, and writing them into the buffers."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from gymnasium import Space, spaces
from numpy.typing import NDArray

from supersuit_next._core.arguments import brief
from supersuit_next._core.arrays import as_numbers, cast, first_row
from supersuit_next._core.batch import ALL, Index
from supersuit_next._core.copying import snapshot
from supersuit_next._core.errors import NO_COPY_STEPPED, VecEnvTypeError, VecEnvValueError
from supersuit_next._core.layout import Team
from supersuit_next._core.spaces import Leaf, bounds


class ActionWriter:
    """Checks one team's actions and writes them to `out`, which has an array for each leaf.

    A row whose `live` flag is False is padding. Its action is never checked, and never used.
    """

    def __init__(self, team: Team, out: Sequence[NDArray[Any]], live: NDArray[np.bool_]) -> None:
        self._team = team
        self._live = live
        self._leaves = [
            (leaf, array, _invalid_finder(leaf, team.takes_nan))
            for leaf, array in zip(team.action.leaves, out, strict=True)
        ]

    def write(self, actions: Any, rows: Index = ALL) -> None:
        """Write one action for each of `rows`, or raise."""
        tree, live = self._team.action, self._live if rows is ALL else self._live[rows]
        parts = list(self._split(tree.space, actions, "")) if tree.nested else (actions,)
        for which, (leaf, out, find_invalid) in enumerate(self._leaves):
            part = parts[which]
            if leaf.fixed:
                shape = (len(live), *leaf.shape)
                if type(part) is not np.ndarray or part.shape != shape or part.dtype != leaf.dtype:
                    part = self._convert(leaf, part, rows, live)
                if (bad := first_row(find_invalid(part), live)) is not None:
                    raise self._value_error(leaf, rows, bad, part[bad])
            else:
                part = self._objects(leaf, part, rows, live)
            out[rows] = part

    def _split(self, space: Space[Any], actions: Any, label: str) -> Iterator[Any]:
        """The batch of each leaf. Gymnasium batches a Dict or Tuple space entry by entry."""
        if isinstance(space, spaces.Dict):
            if not isinstance(actions, Mapping) or actions.keys() != space.keys():
                raise self._shape_error(label, f"a dict with a batch under {list(space)}", actions)
            for key, child in space.items():
                yield from self._split(child, actions[key], f"{label}[{key!r}]")
        elif isinstance(space, spaces.Tuple):
            if not isinstance(actions, tuple | list) or len(actions) != len(space):
                raise self._shape_error(label, f"a tuple of {len(space)} batches", actions)
            for index, child in enumerate(space):
                yield from self._split(child, actions[index], f"{label}[{index}]")
        else:
            yield actions

    def _convert(self, leaf: Leaf, part: Any, rows: Index, live: NDArray[np.bool_]) -> NDArray[Any]:
        shape = (len(live), *leaf.shape)
        array = as_numbers(part)
        if array is None:
            array = self._convert_live_rows(leaf, part, rows, live)
        if not leaf.shape and array.shape == (len(live), 1):
            array = array[:, 0]
        if array.shape != shape:
            raise self._shape_error(leaf.label, f"of shape {shape}, one for each row", array)
        converted, changed = cast(array, leaf.dtype)
        if changed is not None and (bad := first_row(changed, live)) is not None:
            raise self._value_error(leaf, rows, bad, array[bad])
        return converted

    def _convert_live_rows(
        self, leaf: Leaf, part: Any, rows: Index, live: NDArray[np.bool_]
    ) -> NDArray[Any]:
        """Convert row by row. A batch whose padding rows hold None cannot be converted at once."""
        if not _is_batch(part, len(live)):
            expected = f"an array, list or CPU tensor of shape {(len(live), *leaf.shape)}"
            raise self._shape_error(leaf.label, expected, part, VecEnvTypeError)
        values = []
        for index, is_live in enumerate(live):
            value = as_numbers(part[index] if is_live else leaf.padding)
            if value is None or value.shape not in (leaf.shape, leaf.shape or (1,)):
                raise self._value_error(leaf, rows, index, part[index])
            values.append(value.reshape(leaf.shape))
        return np.stack(values)

    def _objects(self, leaf: Leaf, part: Any, rows: Index, live: NDArray[np.bool_]) -> NDArray[Any]:
        if not _is_batch(part, len(live)):
            raise self._shape_error(leaf.label, f"a tuple of {len(live)}, one for each row", part)
        values = np.full(len(live), None)
        for index in np.flatnonzero(live).tolist():
            if not leaf.space.contains(part[index]):
                raise self._value_error(leaf, rows, index, part[index])
            values[index] = snapshot(part[index])
        return values

    def _value_error(self, leaf: Leaf, rows: Index, index: int, value: Any) -> VecEnvValueError:
        row = int(np.arange(len(self._live))[rows][index])
        shown = row // len(self._team.agents) if self._team.takes_turns else row
        return VecEnvValueError(
            f"The action{leaf.label} in row {shown} ({self._team.who(row)}) is {brief(value)}, but "
            f"expected a value of {leaf.space}. Check what the policy returns. {NO_COPY_STEPPED}"
        )

    def _shape_error(
        self, label: str, expected: str, found: Any, kind: type[Exception] = VecEnvValueError
    ) -> Exception:
        whose = f" of team {self._team.name!r}" if self._team.name else ""
        return kind(
            f"Expected the actions{label}{whose} to be {expected}, got {brief(found)}. Batch them "
            "as batch_space(one row's space, num_envs).sample() does, with Gymnasium's "
            f"batch_space. {NO_COPY_STEPPED}"
        )


def _invalid_finder(leaf: Leaf, takes_nan: bool) -> Callable[[NDArray[Any]], NDArray[np.bool_]]:
    """A function that flags the invalid elements of a batch: NaN, or integers out of range."""
    if not leaf.fixed or isinstance(leaf.space, spaces.Box):
        return partial(np.zeros_like, dtype=np.bool_) if takes_nan else np.isnan
    low, high = (np.asarray(limit, leaf.dtype) for limit in bounds(leaf.space))
    if low.any():
        return lambda part: (part < low) | (part > high)
    # Read as unsigned, a negative number is too high, so one comparison checks both ends.
    unsigned = np.dtype(f"u{leaf.dtype.itemsize}")
    highest = high.astype(unsigned)
    return lambda part: part.view(unsigned) > highest


def _is_batch(value: Any, length: int) -> bool:
    if isinstance(value, np.ndarray):
        return value.ndim > 0 and len(value) == length
    return isinstance(value, Sequence) and not isinstance(value, str) and len(value) == length
