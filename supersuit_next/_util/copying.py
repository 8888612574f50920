"""Copies of observations and actions, whose arrays an env or a policy may reuse."""

from __future__ import annotations

import copy
from typing import Any

import numpy as np

_IMMUTABLE = (int, float, np.number)


def snapshot(value: Any) -> Any:
    """A deep copy, quick for arrays and numbers."""
    if isinstance(value, np.ndarray):
        return value.copy()
    return value if isinstance(value, _IMMUTABLE) else copy.deepcopy(value)
