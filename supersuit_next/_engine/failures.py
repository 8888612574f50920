"""Counting faults, and the rule for when one is an error rather than a restart."""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from typing import NamedTuple

from supersuit_next._backends.protocol import name_copies
from supersuit_next._util.errors import VecEnvError

logger = logging.getLogger("supersuit_next")

_CURE = 'reset() rebuilds the lost copies, and on_failure="restart" does so without an error.'


class Fault(NamedTuple):
    """One exception or one lost worker, and the copies that it took."""

    error: VecEnvError
    copies: Sequence[int]


class FailureLog:
    """The supervisor's record of faults.

    Attributes:
        limit: How many restarts are allowed, or None if restarts are off.
        new: The faults that have been neither counted nor raised.
    """

    def __init__(self) -> None:
        self.limit: int | None = None
        self.new: list[Fault] = []
        self._count = 0

    def account(self, also_lost: Callable[[Sequence[int]], str], *, can_reset: bool) -> None:
        """Count and log each new fault as a restart. Raise it if restarts are off or used up."""
        faults, self.new = self.new, []
        for error, copies in faults:
            if self.limit is None:
                error.args = (f"{error} {_CURE}{also_lost(copies)}",) if can_reset else error.args
                raise error
            if self._count >= self.limit:
                used_up = f"All {self.limit} restarts are used up: mend the env, or raise"
                error.args = (f"{used_up} max_restarts. {error}",)
                raise error
            self._count += 1
            which = f"{self._count} of {self.limit}, for {name_copies(copies)}"
            logger.warning("Restart %s.%s %s", which, also_lost(copies), str(error))
