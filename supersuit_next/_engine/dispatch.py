"""Pairing commands with their answers, and ending those that take too long."""

from __future__ import annotations

import math
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from supersuit_next._backends.protocol import Answer, Backend, name_copies
from supersuit_next._core.messages import Build, Command, Reset, Step
from supersuit_next._errors import StepTimeoutError, WorkerError

_LOOK_EVERY = 0.1  # seconds between looks at the workers' health
_BUILD_TIMEOUT = 120.0  # the least that a constructor gets, since it may load a simulator


@dataclass(slots=True, eq=False)
class Job:
    """A command that has been sent."""

    shard: int
    command: Command
    answer: Answer | None = None


class Dispatcher:
    """Keeps each shard's open jobs in order.

    Args:
        on_answer: Told of each job as it is answered, before any later job of its shard.
    """

    def __init__(
        self, backend: Backend, step_timeout: float | None, on_answer: Callable[[Job], None]
    ) -> None:
        self._backend = backend
        self.step_timeout = step_timeout
        self._on_answer = on_answer
        self._open: list[deque[Job]] = [deque() for _ in backend.shards]
        # For how long the caller has waited on each shard's oldest job. Time that the caller
        # spent elsewhere does not count, since a large answer cannot arrive unless it is read.
        self._waited = [0.0] * len(backend.shards)

    def submit(self, shard: int, command: Command) -> Job:
        """Send a command."""
        job = Job(shard, command)
        self._backend.send(shard, command)
        self._open[shard].append(job)
        return job

    def pump(self, *, block: bool = True) -> None:
        """Take the answers that have come. With `block`, wait a little for one."""
        began = time.monotonic()
        for shard, answer in self._backend.receive(_LOOK_EVERY if block else 0.0):
            if isinstance(answer, WorkerError):
                self.fail(shard, answer)
            else:
                self._answer(shard, answer)
        if self.step_timeout is not None:
            self._watch(self.step_timeout, time.monotonic() - began)

    def wait(self, jobs: Sequence[Job], patience: float = math.inf) -> list[Job]:
        """Wait up to `patience` seconds for the jobs, and return those that are still open."""
        deadline = time.monotonic() + patience
        while (late := [job for job in jobs if job.answer is None]) and time.monotonic() < deadline:
            self.pump()
        return late

    def fail(self, shard: int, error: WorkerError) -> None:
        """Answer all of a shard's open jobs with an error."""
        while self._open[shard]:
            self._answer(shard, error)

    def forget(self) -> None:
        """Drop every open job."""
        self._backend.forget()
        self._open = [deque() for _ in self._open]
        self._waited = [0.0] * len(self._open)

    def _answer(self, shard: int, answer: Answer) -> None:
        job = self._open[shard].popleft()
        job.answer = answer
        self._waited[shard] = 0.0
        self._on_answer(job)

    def _watch(self, timeout: float, waited: float) -> None:
        for shard, jobs in enumerate(self._open):
            command = jobs[0].command if jobs else None
            if not isinstance(command, Step | Reset | Build):
                continue
            limit = max(timeout, _BUILD_TIMEOUT) if isinstance(command, Build) else timeout
            self._waited[shard] += waited
            progress = self._backend.progress(shard)
            if progress is None and self._waited[shard] > limit * len(command.copies) + 1.0:
                self._time_out(shard, command, command.copies, limit)
            elif progress is not None and progress.seconds > limit:
                self._time_out(shard, command, [progress.copy], limit)

    def _time_out(self, shard: int, command: Command, slow: Sequence[int], limit: float) -> None:
        copies = self._backend.shards[shard]
        self._backend.kill(shard)
        error = StepTimeoutError(
            f"The {type(command).__name__.lower()} of {name_copies(slow)} took more than {limit:g} "
            f"seconds, so the worker of {name_copies(copies)} was killed. Raise step_timeout if "
            'the env is only slow. reset() rebuilds the lost copies, and on_failure="restart" does '
            "so without an error."
        )
        error.copies = tuple(copies)
        self.fail(shard, error)
