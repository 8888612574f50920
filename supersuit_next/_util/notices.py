"""Warnings that reach the user from wherever they arise, a worker included."""

from __future__ import annotations

import warnings

_held: list[str] | None = None


def notify(message: str) -> None:
    """Warn the user. In a worker, the message goes to the caller with the next reply."""
    if _held is None:
        warnings.warn(message, stacklevel=2)
    else:
        _held.append(message)


def hold_notices() -> list[str]:
    """In a worker: keep all later messages in the list that is returned."""
    global _held
    _held = []
    return _held
