"""How each leaf of a Gymnasium space is keyed, shaped and specified in TorchRL."""

from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np
import torch
from gymnasium import spaces
from numpy.typing import NDArray
from torchrl.data import (  # type: ignore[import-untyped]
    Binary,
    Bounded,
    Categorical,
    MultiCategorical,
    OneHot,
    TensorSpec,
    Unbounded,
)

from supersuit_next._core.errors import VecEnvTypeError
from supersuit_next._core.spaces import Leaf, SpaceTree, bounds

Key: TypeAlias = str | tuple[str, ...]
FLAGS = ("done", "terminated", "truncated")
_DTYPES = ("bool", "uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64")


def keyed_leaves(name: str, tree: SpaceTree, what: str) -> Iterator[tuple[Key, Leaf]]:
    """Each leaf with its key, which is `name` and then its path. Refuse what is not a tensor."""
    for leaf in tree.leaves:
        if leaf.dtype.name not in _DTYPES:
            raise VecEnvTypeError(
                f"TorchRL cannot hold {leaf.space}, the space of {what}{leaf.label}. Wrap the env "
                "so that it is a Box, Discrete, MultiDiscrete or MultiBinary, with one of the "
                f"dtypes {list(_DTYPES)}."
            )
        yield (name, *map(str, leaf.path)) if leaf.path else name, leaf


def tensor_shape(leaf: Leaf, size: torch.Size) -> tuple[int, ...]:
    """The shape of a leaf's tensor. In TorchRL, a Box has at least one dimension of its own."""
    return (*size, *(leaf.shape or ((1,) if isinstance(leaf.space, spaces.Box) else ())))


def observed(leaf: Leaf, rows: Any, size: torch.Size) -> NDArray[Any]:
    """A leaf's part of a batch of observations or states. A Discrete one is one-hot."""
    array: NDArray[Any] = leaf.pick(rows).reshape(tensor_shape(leaf, size))
    if isinstance(leaf.space, spaces.Discrete):
        choices = leaf.space.start + np.arange(leaf.space.n)
        return np.asarray(array[..., None] == choices, np.int64)
    return array


def observation_spec_of(leaf: Leaf, size: torch.Size) -> TensorSpec:
    """The spec of what `observed` gives."""
    space, shape, dtype = leaf.space, tensor_shape(leaf, size), getattr(torch, leaf.dtype.name)
    if isinstance(space, spaces.Discrete):
        return OneHot(int(space.n), (*size, int(space.n)), dtype=torch.int64)
    if isinstance(space, spaces.MultiBinary) or dtype is torch.bool:
        return Binary(shape=shape, dtype=dtype)
    low, high = (torch.tensor(each, dtype=dtype).expand(shape) for each in bounds(space))
    if low.isinf().all() and high.isinf().all():
        return Unbounded(shape, dtype=dtype)
    return Bounded(low, high, shape, dtype=dtype)


def action_spec_of(leaf: Leaf, size: torch.Size) -> TensorSpec:
    """The spec of a leaf of an action. Choices count from 0, wherever the space starts."""
    space, shape, dtype = leaf.space, tensor_shape(leaf, size), getattr(torch, leaf.dtype.name)
    if isinstance(space, spaces.Discrete):
        return Categorical(int(space.n), shape, dtype=dtype)
    if isinstance(space, spaces.MultiDiscrete):
        return MultiCategorical(space.nvec.tolist(), shape, dtype=dtype, remove_singleton=False)
    return observation_spec_of(leaf, size)


def bool_spec(*shape: int) -> TensorSpec:
    """The spec of a flag or a mask."""
    return Categorical(2, shape, dtype=torch.bool)


def to_array(tensor: torch.Tensor) -> NDArray[Any]:
    """The values of a tensor, on whatever device it is, and with or without a gradient."""
    return tensor.numpy(force=True)
