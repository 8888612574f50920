"""The record of what has been lost, and the rule for when a loss is an error."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from typing import TypeAlias

from supersuit_next._backends.protocol import name_copies
from supersuit_next._engine.scheduler import Job
from supersuit_next._shard.commands import Build, Reply, Reset, Step
from supersuit_next._util.errors import EnvError, WorkerError
from supersuit_next._util.options import Settings

logger = logging.getLogger("supersuit_next")

Fault: TypeAlias = EnvError | WorkerError

_CURE = 'reset() rebuilds the lost copies, and on_failure="restart" does so without an error.'


class Losses:
    """Reads the copies' health from the answers.

    Attributes:
        restarts: Whether lost copies are rebuilt without an error.
        faults: Those that have been neither counted nor raised.
        copies: The copies that must be built again.
        shards: The shards that need a new worker.
    """

    def __init__(self, settings: Settings) -> None:
        self.follow(settings)
        self.faults: list[Fault] = []
        self.copies: set[int] = set()
        self.shards: set[int] = set()
        self._count = 0

    def follow(self, settings: Settings) -> None:
        """Take `on_failure` and `max_restarts` from these settings."""
        self.restarts = settings.on_failure == "restart"
        self._limit = settings.max_restarts

    def note(self, job: Job) -> None:
        """Record what an answer says was lost. Without restarts, an env that raises is kept."""
        answer = job.answer
        if isinstance(answer, WorkerError):
            if job.shard not in self.shards:
                self._add(answer)
                # Last, so that an interrupt never leaves a dead shard with copies that seem sound.
                self.shards.add(job.shard)
        elif isinstance(answer, Reply) and isinstance(job.command, Build | Step | Reset):
            for error in answer.errors.values() if self.restarts else ():
                if isinstance(error, EnvError):
                    self._add(error)

    def newly_lost(self) -> set[int]:
        """The copies lost since the last `account`."""
        return {copy for fault in self.faults for copy in _copies_of(fault)}

    def account(self, *, can_reset: bool) -> None:
        """Count and log each new fault as a restart. Raise it if restarts are off or used up."""
        faults, self.faults = self.faults, []
        for fault in faults:
            if not self.restarts:
                fault.args = (f"{fault} {_CURE}",) if can_reset else fault.args
                raise fault
            if self._count >= self._limit:
                fault.args = (
                    f"All {self._limit} restarts are used up: mend the env, or raise max_restarts. "
                    f"{fault}",
                )
                raise fault
            self._count += 1
            names = name_copies(_copies_of(fault))
            logger.warning(
                "Restart %d of %d, for %s. %s", self._count, self._limit, names, str(fault)
            )

    def _add(self, fault: Fault) -> None:
        self.copies.update(_copies_of(fault))
        self.faults.append(fault)


def _copies_of(fault: Fault) -> Sequence[int]:
    return (fault.copy,) if isinstance(fault, EnvError) else fault.copies
