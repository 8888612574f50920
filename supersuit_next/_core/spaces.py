"""A nested space as a flat list of leaves, each stored in one array, and the form of its masks."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium import Space, spaces
from numpy.typing import NDArray

from supersuit_next._core.arrays import as_numbers
from supersuit_next._core.copying import snapshot
from supersuit_next._core.errors import VecEnvTypeError

_FIXED_SIZE = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)


@dataclass(frozen=True, eq=False)
class Leaf:
    """A space that is neither a Dict nor a Tuple, and how one row of it is stored."""

    path: tuple[Any, ...]  # the keys and indices that lead to it
    space: Space[Any]
    shape: tuple[int, ...]
    dtype: np.dtype[Any]  # `object` if its values vary in size
    padding: Any
    fixed: bool  # every value has the same size, so that it can live in shared memory

    @property
    def label(self) -> str:
        """The path as Python would index it, for error messages."""
        return "".join(f"[{key!r}]" for key in self.path)

    def pick(self, value: Any) -> Any:
        """This leaf's part of a value, or of a batch, of the whole space."""
        for key in self.path:
            value = value[key]
        return value

    def row(self, array: NDArray[Any], index: int) -> Any:
        """A copy of one row of `array`, in the type that the space samples."""
        if not self.fixed:
            return snapshot(array[index])
        if isinstance(self.space, spaces.Discrete):
            return array[index]
        return array[index, ...].copy()


class SpaceTree:
    """A space with its leaves, in a fixed order."""

    def __init__(self, space: Space[Any]) -> None:
        self.space = space
        self.leaves = tuple(_leaf(path, part) for path, part, keys in walk(space) if keys is None)
        self.nested = isinstance(space, spaces.Dict | spaces.Tuple)

    def nest(self, parts: Iterable[Any]) -> Any:
        """Put one part per leaf into the space's dicts and tuples."""
        if self.flat_keys:
            return dict(zip(self.flat_keys, parts, strict=True))
        return _nest(self.space, iter(parts))

    def batch(self, arrays: Sequence[NDArray[Any]]) -> Any:
        """An array per leaf as Gymnasium batches the space. Fixed-size leaves are not copied."""
        parts: Sequence[Any] = arrays
        if self._has_objects:
            parts = [tuple(map(snapshot, x)) if x.dtype.hasobject else x for x in arrays]
        return self.nest(parts) if self.nested else parts[0]

    def row(self, arrays: Sequence[NDArray[Any]], index: int) -> Any:
        """A copy of one row, as a value of the space."""
        return self.nest(
            leaf.row(array, index) for leaf, array in zip(self.leaves, arrays, strict=True)
        )

    def rows(self, arrays: Sequence[NDArray[Any]], indices: Sequence[int]) -> list[Any]:
        """`row` for each of `indices`, far quicker for one plain array or a Dict of them."""
        if (self.nested and not self.flat_keys) or not all(x.shape for x in self.leaves):
            return [self.row(arrays, index) for index in indices]
        if not self.nested:
            return [arrays[0][index].copy() for index in indices]
        parts = list(zip(self.flat_keys, arrays, strict=True))
        return [{key: array[index].copy() for key, array in parts} for index in indices]

    def padding(self) -> Any:
        """A fresh copy of what a row holds while its agent is not in the game."""
        return self.nest(snapshot(leaf.padding) for leaf in self.leaves)

    @cached_property
    def flat_keys(self) -> list[Any]:
        """The keys of a Dict that holds only leaves. For any other space, it is empty."""
        is_dict = isinstance(self.space, spaces.Dict)
        flat = is_dict and sum(keys is not None for *_, keys in walk(self.space)) == 1
        return [leaf.path[0] for leaf in self.leaves] if flat else []

    @cached_property
    def _has_objects(self) -> bool:
        return not all(leaf.fixed for leaf in self.leaves)


def bounds(space: Space[Any]) -> tuple[Any, Any]:
    """The lowest and highest value of each element of a fixed-size space, both inclusive."""
    if isinstance(space, spaces.Box):
        return space.low, space.high
    if isinstance(space, spaces.Discrete):
        return space.start, space.start + (space.n - 1)
    if isinstance(space, spaces.MultiDiscrete):
        return space.start, space.start + (space.nvec - 1)
    return 0, 1


def walk(space: Any, path: tuple[Any, ...] = ()) -> Iterator[tuple[Any, Space[Any], Any]]:
    """The space and each within it, as its path, itself, and its keys (None for a leaf)."""
    keys: Any = None
    if isinstance(space, spaces.Dict | spaces.Tuple):
        keys = list(space) if isinstance(space, spaces.Dict) else range(len(space))
    yield path, space, keys
    for key in keys or ():
        yield from walk(space[key], (*path, key))


def _leaf(path: tuple[Any, ...], space: Space[Any]) -> Leaf:
    if isinstance(space, _FIXED_SIZE):
        return Leaf(path, space, space.shape or (), np.dtype(space.dtype), _padding(space), True)
    return Leaf(path, space, (), np.dtype(object), _padding(space), False)


def _nest(space: Space[Any], parts: Iterator[Any]) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: _nest(child, parts) for key, child in space.spaces.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_nest(child, parts) for child in space.spaces)
    return next(parts)


def _padding(space: Space[Any]) -> Any:
    """The member of a leaf space that is nearest to zero, or the smallest."""
    if isinstance(space, _FIXED_SIZE):
        zeros = np.zeros(space.shape or (), space.dtype)
        nearest = np.asarray(np.clip(zeros, *bounds(space)), space.dtype)
        return nearest[()] if isinstance(space, spaces.Discrete) else nearest
    if isinstance(space, spaces.Text):
        return min(space.character_set) * space.min_length
    if isinstance(space, spaces.OneOf):
        return np.int64(0), SpaceTree(space.spaces[0]).padding()
    if isinstance(space, spaces.Sequence):
        return _repeat_padding(space.feature_space, 0) if space.stack else ()
    if isinstance(space, spaces.Graph):
        return spaces.GraphInstance(_repeat_padding(space.node_space, 1), None, None)
    return None  # a custom space: nothing is known about its members


def _repeat_padding(space: Space[Any], count: int) -> Any:
    tree = SpaceTree(space)
    return tree.nest(
        np.full((count, *leaf.shape), leaf.padding) if leaf.fixed else (leaf.padding,) * count
        for leaf in tree.leaves
    )


MASKABLE = (spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)
MASK_KEYS = ("action_mask", "action_masks")  # as a key of an observation or info
MASK_METHODS = ("action_masks", "action_mask", "get_avail_actions")  # the last is SMAC's


def is_maskable(space: Space[Any]) -> bool:
    """Whether masks apply to an action space, or to some part of a Tuple or Dict one."""
    return any(isinstance(part, MASKABLE) for _, part, _ in walk(space))


def mask_paths(space: Space[Any]) -> list[tuple[Any, ...]]:
    """The keys that lead to each mask that an observation space declares, outermost first."""
    paths = (path for path, _, _ in walk(space) if path and path[-1] in MASK_KEYS)
    return sorted(paths, key=len)


def mask_key(space: Space[Any]) -> str | None:
    """The entry for the action mask, if the observation space has one."""
    keys = space.spaces if isinstance(space, spaces.Dict) else ()
    return next((key for key in MASK_KEYS if key in keys), None)


def observed_mask(tree: SpaceTree) -> int | None:
    """Which leaf of an observation is its action mask, if the space has one array at its top."""
    paths = [leaf.path if leaf.fixed else () for leaf in tree.leaves]
    return next((paths.index((key,)) for key in MASK_KEYS if (key,) in paths), None)


def mask_width(space: Space[Any]) -> int:
    """How many choices a row's mask covers."""
    if not is_maskable(space):
        raise VecEnvTypeError(
            "Action masks need a Discrete, MultiDiscrete or MultiBinary action space, or a Tuple "
            f"or Dict that holds one, got {space}."
        )
    return _width(space)


def mask_columns(space: Space[Any]) -> dict[tuple[Any, ...], slice]:
    """By the path of each maskable leaf of an action space: its columns in a flat mask."""
    columns, end = {}, 0
    for path, part, _ in walk(space):
        if isinstance(part, MASKABLE):
            columns[path] = slice(end, end := end + _width(part))
    return columns


def _width(space: Space[Any]) -> int:
    if isinstance(space, spaces.Discrete):
        return int(space.n)
    if isinstance(space, spaces.MultiDiscrete):
        return int(space.nvec.sum())
    if isinstance(space, spaces.MultiBinary):
        return 2 * int(np.prod(space.shape))
    if isinstance(space, spaces.Dict):
        return sum(map(_width, space.values()))
    return sum(map(_width, space)) if isinstance(space, spaces.Tuple) else 0


def flat_mask(mask: Any, space: Space[Any]) -> NDArray[np.bool_]:
    """A flat mask from a flat one, or from one in the form that `space.sample` takes.

    Raises:
        ValueError: It is no mask for this space.
    """
    flags = _flatten(mask, space)
    if flags.size != _width(space):
        raise ValueError("the wrong width")
    return flags


def fits_mask(mask: Any, space: Space[Any]) -> bool:
    """Whether `flat_mask` takes it."""
    try:
        flat_mask(mask, space)
    except ValueError:
        return False
    return True


def _flatten(mask: Any, space: Space[Any]) -> NDArray[np.bool_]:
    array = None if isinstance(mask, Mapping) else as_numbers(mask)
    if isinstance(space, spaces.Dict | spaces.Tuple) and (array is None or array.ndim > 1):
        return _join_parts(mask, space)
    if array is None:  # MultiDiscrete's has an array per dimension, of any lengths
        if not isinstance(mask, tuple | list):
            raise ValueError("not numbers")
        return np.concatenate([_flatten(each, space) for each in mask])
    if isinstance(space, spaces.MultiBinary) and array.shape == space.shape:
        # Each entry is 0 or 1 to force that value, or 2 to leave the choice free.
        free = array == 2
        legal = np.stack([free | (array == 0), free | (array == 1)], axis=-1)
        if not legal.any(axis=-1).all():
            raise ValueError("not 0, 1 or 2")
        return legal.reshape(-1)
    flags = array.astype(np.bool_)
    # A mask of logits, 0 where legal and -inf where not, would come out the wrong way round.
    if (flags != array).any():
        raise ValueError("not 0 or 1")
    return flags.reshape(-1)


def _join_parts(mask: Any, space: Any) -> NDArray[np.bool_]:
    """The flat mask of a Dict or Tuple, from one for each part. None leaves a part free."""
    if isinstance(space, spaces.Dict):
        if not isinstance(mask, Mapping) or not mask.keys() <= space.keys():
            raise ValueError("not a dict with the space's keys")
        pairs = [(mask.get(key), part) for key, part in space.items()]
    elif isinstance(mask, Mapping) or not np.iterable(mask):
        raise ValueError("not a sequence")
    else:
        pairs = list(zip(mask, space, strict=True))
    return np.concatenate(
        [np.ones(_width(part), np.bool_) if x is None else flat_mask(x, part) for x, part in pairs]
    )
