"""The commands in flight: pairing them with their answers, and ending those that take too long."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from supersuit_next._backends.protocol import Answer, Backend, worker_error
from supersuit_next._core.errors import StepTimeoutError, VecEnvError, WorkerError
from supersuit_next._core.layout import name_copies
from supersuit_next._engine.masks import TeamMasks
from supersuit_next._shard.commands import Apply, Build, Clear, Command, NewGame, Reply, Reset, Step

_LOOK_EVERY = 0.1  # seconds between checks of the workers' health
_FINISH_GRACE = 0.5  # seconds in which an unwanted command may finish by itself
_ABANDON_GRACE = 2.0  # further seconds in which it may be interrupted
# With a `step_timeout`, other commands get at least so many seconds: a constructor may be slow.
_OTHER_TIMEOUT = 120.0
_NAMES: dict[type, str] = {Step: "step", Reset: "reset", Build: "construction", Apply: "call"}


@dataclass(slots=True, eq=False)
class PendingStep:
    """What one step or reset does to some copies of one shard.

    That takes one command, or more if the engine must order an autoreset or a copy is lost.
    """

    shard: int
    copies: Sequence[int]
    waiting: int = 0  # how many of its commands are unanswered
    replies: list[Reply] = field(default_factory=list)
    due: list[int] = field(default_factory=list)  # copies that wait for their autoreset
    plans: dict[int, NewGame] = field(default_factory=dict)  # of its `Reset`s, by copy
    # These stay empty unless something fails:
    failed: list[Job] = field(default_factory=list)  # those that the supervisor has yet to handle
    errors: dict[int, VecEnvError] = field(default_factory=dict)  # to be raised, by copy
    restarted: list[int] = field(default_factory=list)  # copies that were rebuilt
    cut_short: list[int] = field(default_factory=list)  # and those of them that were not stepped


@dataclass(slots=True, eq=False)
class Job:
    """A command that has been sent, and the step that it is part of, if any."""

    shard: int
    command: Command
    step: PendingStep | None
    answer: Answer | None = None


class Scheduler:
    """Keeps each shard's open jobs in order.

    Args:
        on_answer: Called with each job that fails, before any later job of its shard is taken.

    Attributes:
        tells_all: Whether `on_answer` is also called with the jobs that succeed.
        answered: The steps whose commands have all been answered, in that order.
        masks: The action masks of each team that the caller has asked about. Every reply
            updates them.
    """

    def __init__(
        self, backend: Backend, step_timeout: float | None, on_answer: Callable[[Job], None]
    ) -> None:
        self._backend = backend
        self.shards = backend.shards
        self.step_timeout = step_timeout
        self._on_answer = on_answer
        self.tells_all = False
        self.answered: deque[PendingStep] = deque()
        self.masks: dict[int, TeamMasks] = {}
        self._open: list[deque[Job]] = [deque() for _ in self.shards]
        # By shard: for how many seconds it has had an open job and reported no progress.
        self._silent = [0.0] * len(self.shards)
        self._watched_at = time.monotonic()

    def submit(self, shard: int, command: Command, step: PendingStep | None = None) -> Job:
        """Send a command."""
        job = Job(shard, command, step)
        self._backend.send(shard, command)
        self._open[shard].append(job)
        if step is not None:
            step.waiting += 1
        return job

    def submit_resets(self, step: PendingStep, plans: Mapping[int, NewGame]) -> None:
        """Begin these games as a part of `step`."""
        if copies := sorted(plans):
            step.plans |= plans
            self.submit(step.shard, Reset(copies, [plans[copy] for copy in copies]), step)

    def poll(self, *, block: bool = True) -> None:
        """Take the answers that have come. With `block`, wait a little for one."""
        for shard, answer in self._backend.receive(_LOOK_EVERY if block else 0.0):
            if isinstance(answer, WorkerError):
                self.fail(shard, answer)
            else:
                self._take(shard, answer)
        if self.step_timeout is not None:
            self._watch(self.step_timeout)

    def wait(self, jobs: Sequence[Job], patience: float) -> list[Job]:
        """Wait up to `patience` seconds for the jobs, and return those that are still open."""
        deadline = time.monotonic() + patience
        self.poll(block=False)
        while (late := [job for job in jobs if job.answer is None]) and time.monotonic() < deadline:
            self.poll()
        return late

    def by_shard(self, copies: Iterable[int]) -> list[tuple[int, list[int]]]:
        """Group copies by the shard that holds them, which `split` shared out evenly."""
        if len(self.shards) == 1:
            return [(0, own)] if (own := list(copies)) else []
        groups: dict[int, list[int]] = {}
        count, total = len(self.shards), self.shards[-1].stop
        for copy in copies:
            groups.setdefault(copy * count // total, []).append(copy)
        return list(groups.items())

    def fail(self, shard: int, error: WorkerError) -> None:
        """Answer all of a shard's open jobs with an error."""
        while self._open[shard]:
            self._take(shard, error)

    def kill(self, shard: int, error: WorkerError) -> None:
        """End a shard's worker, and answer its open jobs with an error."""
        self._backend.kill(shard)
        self.fail(shard, error)

    def call_off(self, shards: Sequence[int]) -> list[int]:
        """Drop every open job, and return those of `shards` that will not stop working on them."""
        self._backend.forget()
        self._open = [deque() for _ in self._open]
        self._silent = [0.0] * len(self._open)
        self.answered.clear()
        # A shard shows that it is idle by answering a command that does nothing.
        late = self.wait([self.submit(shard, Clear(())) for shard in shards], _FINISH_GRACE)
        deadline = time.monotonic() + _ABANDON_GRACE
        while late and time.monotonic() < deadline:
            for job in late:
                self._backend.interrupt(job.shard)
            late = self.wait(late, 0.05)
        return [job.shard for job in late]

    def _take(self, shard: int, answer: Answer) -> None:
        job = self._open[shard].popleft()
        job.answer, self._silent[shard] = answer, 0.0
        if self.masks and isinstance(answer, Reply):
            for team, copies, data in answer.masks:
                self.masks[team].current.keep(copies, data)
            for team, copies, data in answer.final_masks:
                self.masks[team].final.keep(copies, data)
        failed = not isinstance(answer, Reply) or answer.errors
        if failed or self.tells_all:
            self._on_answer(job)
        if (step := job.step) is not None:
            if isinstance(answer, Reply):
                step.replies.append(answer)
                step.due += answer.due
            if failed:
                step.failed.append(job)
            step.waiting -= 1
            if not step.waiting:
                self.answered.append(step)

    def _watch(self, timeout: float) -> None:
        """Kill each worker that has been in one env's call, or has been silent, for too long."""
        now = time.monotonic()
        # A long gap between calls counts as a short one: this process may have been suspended.
        passed, self._watched_at = min(now - self._watched_at, 2 * _LOOK_EVERY), now
        for shard, jobs in enumerate(self._open):
            if not jobs:
                continue
            command, copies = jobs[0].command, self.shards[shard]
            limit = timeout if isinstance(command, Step | Reset) else max(timeout, _OTHER_TIMEOUT)
            progress = self._backend.progress(shard)
            self._silent[shard] = self._silent[shard] + passed if progress is None else 0.0
            if progress.seconds > limit if progress else self._silent[shard] > limit + 1.0:
                slow = [progress.copy] if progress else getattr(command, "copies", None) or copies
                message = (
                    f"The {_NAMES.get(type(command), 'work')} of {name_copies(slow)} took more "
                    f"than {limit:g} seconds, so the worker of {name_copies(copies)} was killed. "
                    "Raise step_timeout if the env is only slow."
                )
                self.kill(shard, worker_error(copies, message, StepTimeoutError))
