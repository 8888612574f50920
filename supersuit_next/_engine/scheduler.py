"""Pairing commands with their answers, and ending those that take too long."""

from __future__ import annotations

import math
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from supersuit_next._backends.protocol import Answer, Backend, name_copies
from supersuit_next._shard.commands import Apply, Build, Command, Park, Reset, Step
from supersuit_next._util.errors import StepTimeoutError, WorkerError

_LOOK_EVERY = 0.1  # seconds between looks at the workers' health
_FINISH_GRACE = 0.5  # seconds in which an unwanted command may finish by itself
_ABANDON_GRACE = 2.0  # and then in which it may be given up
# Under a `step_timeout`, the least time for anything else: a constructor may load a simulator.
_OTHER_TIMEOUT = 120.0
_NAMES: dict[type, str] = {Step: "step", Reset: "reset", Build: "construction", Apply: "call"}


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
        # For how long each shard has owed an answer and shown no sign of what it is doing.
        self._silent = [0.0] * len(backend.shards)
        self._watched_at = time.monotonic()

    def submit(self, shard: int, command: Command) -> Job:
        """Send a command."""
        job = Job(shard, command)
        self._backend.send(shard, command)
        self._open[shard].append(job)
        return job

    def pump(self, *, block: bool = True) -> None:
        """Take the answers that have come. With `block`, wait a little for one."""
        for shard, answer in self._backend.receive(_LOOK_EVERY if block else 0.0):
            if isinstance(answer, WorkerError):
                self.fail(shard, answer)
            else:
                self._answer(shard, answer)
        if self.step_timeout is not None:
            self._watch(self.step_timeout)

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

    def kill(self, shard: int, error: WorkerError) -> None:
        """End a shard's worker, and answer its open jobs with an error."""
        self._backend.kill(shard)
        self.fail(shard, error)

    def loss(self, shard: int, what: str) -> WorkerError:
        """The error that says what happened to a shard's worker."""
        copies = self._backend.shards[shard]
        error = WorkerError(f"The worker of {name_copies(copies)} {what}.")
        error.copies = tuple(copies)
        return error

    def call_off(self, shards: Sequence[int]) -> list[int]:
        """Drop every open job, and return those of `shards` that will not stop working on them."""
        self._backend.forget()
        self._open = [deque() for _ in self._open]
        self._silent = [0.0] * len(self._open)
        # A shard shows that it is idle by answering a command that does nothing.
        late = self.wait([self.submit(shard, Park(())) for shard in shards], _FINISH_GRACE)
        deadline = time.monotonic() + _ABANDON_GRACE
        while late and time.monotonic() < deadline:
            for job in late:
                self._backend.interrupt(job.shard)
            late = self.wait(late, 0.05)
        return [job.shard for job in late]

    def _answer(self, shard: int, answer: Answer) -> None:
        job = self._open[shard].popleft()
        job.answer = answer
        self._silent[shard] = 0.0
        self._on_answer(job)

    def _watch(self, timeout: float) -> None:
        """Kill each worker whose oldest job has taken too long."""
        now = time.monotonic()
        # Of a long absence little counts: the caller may have been suspended, or the job be new.
        passed, self._watched_at = min(now - self._watched_at, 2 * _LOOK_EVERY), now
        for shard, jobs in enumerate(self._open):
            if not jobs:
                continue
            command = jobs[0].command
            limit = timeout if isinstance(command, Step | Reset) else max(timeout, _OTHER_TIMEOUT)
            progress = self._backend.progress(shard)
            if progress is None:
                self._silent[shard] += passed
                copies = getattr(command, "copies", None) or self._backend.shards[shard]
                if self._silent[shard] > limit * len(copies) + 1.0:
                    self._time_out(shard, command, copies, limit)
            elif progress.seconds > limit:
                self._time_out(shard, command, [progress.copy], limit)
            else:
                self._silent[shard] = 0.0

    def _time_out(self, shard: int, command: Command, slow: Sequence[int], limit: float) -> None:
        copies = self._backend.shards[shard]
        error = StepTimeoutError(
            f"The {_NAMES.get(type(command), 'work')} of {name_copies(slow)} took more than "
            f"{limit:g} seconds, so the worker of {name_copies(copies)} was killed. Raise "
            "step_timeout if the env is only slow."
        )
        error.copies = tuple(copies)
        self.kill(shard, error)
