"""Reading arguments that name teams."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from supersuit_next._util.arguments import brief
from supersuit_next._util.errors import VecEnvTypeError, VecEnvValueError


def by_team(what: str, value: Any, names: Sequence[str]) -> list[Any]:
    """The entries of a dict that must have one for each of `names`, in that order."""
    expected = f"Expected {what} to be a dict with an entry for each of the teams {list(names)}"
    if not isinstance(value, Mapping):
        raise VecEnvTypeError(f"{expected}, got {brief(value)}.")
    missing = [name for name in names if name not in value]
    if missing or len(value) != len(names):
        extra = [key for key in value if key not in names]
        cures = [f"{cure} {keys}" for cure, keys in (("add", missing), ("drop", extra)) if keys]
        raise VecEnvValueError(f"{expected}, got {list(value)}: {' and '.join(cures)}.")
    return [value[name] for name in names]
