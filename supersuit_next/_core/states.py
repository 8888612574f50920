"""What every part needs in order to save itself and to load.

A part's `save` gives plain data under literal keys, and its `load` takes that. The keys are a file
format, so `_resume/fields.py` declares each of them.
"""

from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np

from supersuit_next._core.arguments import brief
from supersuit_next._core.errors import VecEnvValueError

State: TypeAlias = dict[str, Any]


def keeps_state(thing: Any) -> bool:
    """Whether a user's env or wrapper has `get_state` and `set_state`, not just forwarded."""
    return all(callable(getattr(type(thing), name, None)) for name in ("get_state", "set_state"))


def damaged(reason: str) -> VecEnvValueError:
    """The error for stored data that no release has written."""
    return VecEnvValueError(f"The saved data is damaged: {reason}. Load an earlier one.")


def require_same(
    saved: State, here: State, cure: str = "Load it into one that is made the same way"
) -> None:
    """Raise unless the description of what was saved equals that of what is to load it."""
    for what in here | saved:
        if saved.get(what) != (value := here.get(what)):
            raise VecEnvValueError(
                f"The state was saved with {what} {brief(saved.get(what))}, but here there is "
                f"{brief(value)}. {cure}. Nothing was changed."
            )


def require_like(here: Any, saved: Any, name: str = "a field") -> None:
    """Raise unless `saved` has an array of the same shape and kind wherever `here` has one."""
    if isinstance(here, np.ndarray) and here.ndim:
        form = here.shape, here.dtype.kind
        if not isinstance(saved, np.ndarray) or (saved.shape, saved.dtype.kind) != form:
            raise damaged(f"{name} should have {here.dtype} values in the shape {here.shape}")
    elif isinstance(here, Mapping) and isinstance(saved, Mapping):
        for key in here.keys() & saved.keys():
            require_like(here[key], saved[key], repr(key))
    elif isinstance(here, list | tuple) and any(isinstance(x, np.ndarray) for x in here):
        if not isinstance(saved, list | tuple) or len(saved) != len(here):
            raise damaged(f"{name} should have {len(here)} entries")
        for own, theirs in zip(here, saved, strict=True):
            require_like(own, theirs, name)
