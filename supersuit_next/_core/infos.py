"""The one place where a list of info dicts and Gymnasium's dict of arrays meet."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from functools import cache, lru_cache
from itertools import compress
from typing import TYPE_CHECKING, Any, Literal, overload

import numpy as np
from numpy.typing import NDArray

from supersuit_next._core.arguments import brief
from supersuit_next._core.copying import NUMPY_NUMBERS
from supersuit_next._core.errors import VecEnvTypeError, VecEnvValueError
from supersuit_next._core.info_table import BadInfo, Column, InfoTable

ROW_KEYS = ("agent_mask", "restarted", "episode_seed")
"""The library's own info keys, other than `alive`, `final_obs` and `final_info`."""

_NUMBERS = NUMPY_NUMBERS | {bool, int, float, complex}
_PYTHON_DTYPES = frozenset(map(np.dtype, (bool, int, float, complex)))

_BoolKey = Literal[
    "agent_mask",
    "_agent_mask",
    "restarted",
    "_restarted",
    "_final_obs",
    "_final_info",
    "_episode_seed",
]


class InfoBatch(dict[str, Any]):
    """The infos of all rows, in Gymnasium's layout: a mutable dict with an array per key.

    `infos["_key"]` is a bool array that says which rows have `key`, and a nested dict is batched
    in the same way. The library's own keys have real types:

    | key | type | present |
    |---|---|---|
    | `agent_mask` | bool array | always: True where the row's next action will be used |
    | `final_obs` | object array | in SAME_STEP, when an agent finishes |
    | `final_info` | `InfoBatch` | likewise |
    | `restarted` | bool array | with `on_failure="restart"`, when a copy was rebuilt |
    | `episode_seed` | int array | unless `reseed_episodes=False`: int64, or wider if need be |
    """

    if TYPE_CHECKING:

        @overload
        def __getitem__(self, key: _BoolKey, /) -> NDArray[np.bool_]: ...
        @overload
        def __getitem__(self, key: Literal["final_obs"], /) -> NDArray[np.object_]: ...
        @overload
        def __getitem__(self, key: Literal["final_info"], /) -> InfoBatch: ...
        @overload
        def __getitem__(self, key: Literal["episode_seed"], /) -> NDArray[np.int64]: ...
        @overload
        def __getitem__(self, key: str, /) -> Any: ...
        def __getitem__(self, key: str, /) -> Any: ...


def batch_infos(list_of_dicts: Sequence[Mapping[str, Any]]) -> InfoBatch:
    """Turn one info dict per row into an `InfoBatch` that shares nothing with them.

    Nothing is lost: `unbatch_infos(batch_infos(x), len(x))` equals `x`. A key's dtype comes from
    all its values, and values that no numeric array holds exactly go into an object array.

    Raises:
        ValueError: A key is also another key's mask (`"x"` and `"_x"`), or a value cannot
            be copied, refers to itself or nests past 32 levels.
    """
    if isinstance(list_of_dicts, Mapping) or not all(isinstance(i, Mapping) for i in list_of_dicts):
        raise VecEnvTypeError(f"Expected a list with a dict per row, got {brief(list_of_dicts)}.")
    table = InfoTable()
    try:
        if len(list_of_dicts):
            table.add(range(len(list_of_dicts)), list_of_dicts)
    except BadInfo as bad:
        raise VecEnvValueError(f"In info {bad.row}, {bad}. Leave it out of the info.") from bad
    return batch_table(table, len(list_of_dicts))


def unbatch_infos(batch: Mapping[str, Any], n: int) -> list[dict[str, Any]]:
    """Turn a batch of `n` rows into a new dict per row, with just the keys that the row has.

    A key with no mask belongs to every row. Array values are views of the batch's arrays.
    """
    infos: list[dict[str, Any]] = [{} for _ in range(n)]
    masks: set[str] = set()
    for key in sorted(batch, key=lambda key: len(str(key))):  # a key comes before its mask
        if key not in masks:
            masks.add(f"_{key}")
    for key, column in batch.items():
        if key in masks:
            continue
        values = unbatch_infos(column, n) if isinstance(column, Mapping) else _items(column)
        mask = batch.get(f"_{key}")
        mask = [True] * n if mask is None else _items(mask)
        if len(values) != n or len(mask) != n:
            raise VecEnvValueError(
                f"Expected {n} rows, but info key {key!r} has {len(values)} and its mask has "
                f"{len(mask)}. Pass the number of rows as n."
            )
        pairs = zip(infos, values, strict=True)
        for info, value in pairs if all(mask) else compress(pairs, mask):
            info[key] = value
    return infos


def batch_table(table: InfoTable, n: int) -> InfoBatch:
    """Batch a table whose rows are all below `n`. The table must not be used again."""
    batch = InfoBatch()
    everyone, all_true = _all_rows(n)
    for key, column in table.items():
        mask_key = f"_{key}"
        if key in batch or mask_key in batch:
            raise VecEnvValueError(
                f"The info key {key!r} collides with another key or its mask: a batch keeps the "
                "mask of 'x' under '_x'. Rename one of them."
            )
        values = _batch_column(column, n)
        if column.rows == everyone:
            mask = all_true.copy()
        else:
            mask = np.zeros(n, np.bool_)
            mask[column.rows] = True
            if isinstance(values, np.ndarray):
                values = spread(values, column.rows, n)
        batch[key], batch[mask_key] = values, mask
    return batch


@lru_cache(maxsize=8)
def _all_rows(n: int) -> tuple[list[int], NDArray[np.bool_]]:
    """The numbers and the mask of a key that every row has. Neither may be changed."""
    return list(range(n)), np.ones(n, np.bool_)


def _batch_column(column: Column, n: int) -> NDArray[Any] | InfoBatch:
    """The column's values as an array in its own order, or as a nested batch of all `n` rows."""
    stacked = column.stacked()
    if stacked is not None:
        return stacked
    values = column.values
    if column.kind in _NUMBERS:
        try:
            return np.fromiter(values, column.kind, len(values))
        except OverflowError:
            pass  # an int is too large
    kinds = set(map(type, values))
    if all(issubclass(kind, dict) for kind in kinds) and _can_nest(values):
        nested = InfoTable()
        nested.add(column.rows, values)
        return batch_table(nested, n)
    numbers = _exact_numbers(values, kinds)
    return np.fromiter(values, object, len(values)) if numbers is None else numbers


def _can_nest(dicts: list[dict[Any, Any]]) -> bool:
    """Whether their keys can be a batch's. Others would be lost, or break Gymnasium's wrappers."""
    return all(isinstance(key, str) and not key.startswith("_") for key in set().union(*dicts))


def _exact_numbers(values: list[Any], kinds: set[type]) -> NDArray[Any] | None:
    """The values as one numeric array, if one holds them all exactly."""
    if kinds <= _NUMBERS:
        dtypes: set[np.dtype[Any]] = set(map(np.dtype, kinds))
    elif kinds == {np.ndarray}:
        forms = {(value.shape, value.dtype) for value in values}
        dtypes = {dtype for _, dtype in forms}
        if len({shape for shape, _ in forms}) > 1 or any(d.kind not in "biufc" for d in dtypes):
            return None
    else:
        return None
    if len(dtypes) > 1 and np.dtype(bool) in dtypes:
        return None  # True is not a count
    try:
        array = np.array(values, np.result_type(*dtypes))
    except OverflowError:
        return None
    if len(dtypes) > 1:
        # Only integers can have been rounded. Python compares them with floats exactly.
        for value, kept in zip(values, array, strict=True):
            original = np.asarray(value)
            if original.dtype.kind in "iuO" and original.tolist() != kept.tolist():
                return None
    return array


def spread(values: NDArray[Any], rows: Any, n: int) -> NDArray[Any]:
    """An array of `n` rows, with `values` in those chosen, and 0 or None in the others."""
    shape = (n, *values.shape[1:])
    array = np.full(shape, None) if values.dtype.hasobject else np.zeros(shape, values.dtype)
    array[rows] = values
    return array


def _items(array: Any) -> list[Any]:
    """The rows of an array. Numbers that Python has a type for come back in that type."""
    if isinstance(array, np.ndarray) and array.ndim == 1 and array.dtype in _PYTHON_DTYPES:
        items: list[Any] = array.tolist()
        return items
    return list(array)


def register_infos_with_torch() -> None:
    """Let torch's tree functions look inside an `InfoBatch`, if torch has been imported by now.

    To torch, a subclass of dict is a leaf. TorchRL would then not find `final_obs`, and fail.
    """
    pytree = sys.modules.get("torch.utils._pytree")
    if pytree is not None:
        _register(pytree)


@cache
def _register(pytree: Any) -> None:
    if InfoBatch not in pytree.SUPPORTED_NODES:
        pytree.register_pytree_node(
            InfoBatch,
            lambda infos: (list(infos.values()), list(infos)),
            lambda values, keys: InfoBatch(zip(keys, values, strict=True)),
        )
