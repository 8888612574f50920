"""The space of an env's global state: the one that it declares, or one that fits what it gives."""

from collections.abc import Mapping
from contextlib import closing, suppress
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from supersuit_next._core import pickling
from supersuit_next._core.arguments import brief
from supersuit_next._core.arrays import as_numbers
from supersuit_next._core.errors import VecEnvValueError
from supersuit_next._envs.layers import find_attribute


def state_space(copy: int, env: Any, *, infer: bool) -> Space[Any]:
    """The env's `state_space` or, if it has none, an unbounded one in the form of its `state()`."""
    space = find_attribute(env, "state_space", None)
    if isinstance(space, Space):
        return space
    problem, cause = f"its state_space is {space!r}", None
    if infer and space is None:
        with suppress(Exception):  # Most envs have no state before a reset.
            return _space_of(env.state())
        try:
            # A clone, since a reset that the user never asked for could change the later games.
            with closing(pickling.loads(pickling.dumps(env, stays_here=True))) as clone:
                clone.reset(seed=0)
                return _space_of(clone.state())
        except Exception as error:
            problem, cause = f"it has no state_space, and a clone gave no state ({error!r})", error
    raise VecEnvValueError(
        f"Copy {copy}: with_state=True needs an env with state() and a state_space, but {problem}. "
        "Add both to the env, or leave with_state out and give the critic the agents' observations."
    ) from cause


def _space_of(state: Any) -> Space[Any]:
    if isinstance(state, Mapping) and state:
        return spaces.Dict({key: _space_of(part) for key, part in state.items()})
    if isinstance(state, tuple) and not all(map(np.isscalar, state)):
        return spaces.Tuple(map(_space_of, state))
    array = as_numbers(state)
    if array is None or not array.size:
        raise ValueError(f"expected numbers, got {brief(state)}")
    # Python's numbers have no fixed type: what starts as 0 may well become 0.5.
    dtype: Any = array.dtype if hasattr(state, "dtype") else np.dtype(np.float64)
    if dtype.kind == "f":
        return spaces.Box(-np.inf, np.inf, array.shape, dtype)
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return spaces.Box(low, high, array.shape, dtype)
