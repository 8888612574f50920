"""The form of an action mask: one flat bool array per row."""

from __future__ import annotations

from typing import Any

import numpy as np
from gymnasium import Space, spaces
from numpy.typing import NDArray

from supersuit_next._util.arrays import as_numbers
from supersuit_next._util.errors import VecEnvTypeError

MASKABLE = (spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)
MASK_KEYS = ("action_mask", "action_masks")  # as a key of an observation or info, or as a method


def mask_width(space: Space[Any]) -> int:
    """How many choices a row's mask covers."""
    if isinstance(space, spaces.Discrete):
        return int(space.n)
    if isinstance(space, spaces.MultiDiscrete):
        return int(space.nvec.sum())
    if isinstance(space, spaces.MultiBinary):
        return 2 * int(np.prod(space.shape))
    raise VecEnvTypeError(
        f"Action masks need a Discrete, MultiDiscrete or MultiBinary action space, got {space}."
    )


def flat_mask(mask: Any, space: Space[Any]) -> NDArray[np.bool_]:
    """A flat mask from a flat one, or from one in the form that `space.sample` takes."""
    array = as_numbers(mask)
    if array is None:  # MultiDiscrete's has an array per dimension, of any lengths
        if not isinstance(mask, tuple | list):
            raise ValueError("not numbers")
        return np.concatenate([flat_mask(each, space) for each in mask])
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
