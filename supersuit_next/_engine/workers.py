"""Building the copies, talking to their shards, knowing which are lost, and closing them."""

import logging
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

from supersuit_next._backends.protocol import Backend, worker_error
from supersuit_next._backends.wire import dump_for_worker
from supersuit_next._core.errors import EnvError, VecEnvError, WorkerError, notify
from supersuit_next._core.layout import CopySpec, name_copies
from supersuit_next._core.options import Settings
from supersuit_next._core.pickling import Pickled
from supersuit_next._engine.scheduler import Job, Scheduler
from supersuit_next._envs.building import BUILD_OPTIONS
from supersuit_next._envs.factories import Factory
from supersuit_next._shard import commands as cmd
from supersuit_next._shard.commands import Command, Reply

logger = logging.getLogger("supersuit_next")

Make: TypeAlias = Callable[[list[int]], Command]  # the command for these copies of one shard

_CURE = 'reset() rebuilds the lost copies, and on_failure="restart" does so without an error.'
_OLD_CURE = "reset() rebuilds the lost copies."  # SuperSuit's names take no options


class Workers:
    """The shards of one vector env, whether they are in workers or in this process.

    A fault is a dead worker, or with restarts an env that raised. Its copies are lost at once. The
    fault itself waits until `count_restarts` counts it, or raises it.

    Args:
        on_answer: Told of answers, as `Scheduler` describes.

    Attributes:
        restarts: Whether a fault leads to a restart, and not to an error.
        lost: The copies that have no env at present.
    """

    def __init__(
        self, backend: Backend, options: Mapping[str, Any], on_answer: Callable[[Job], None]
    ) -> None:
        self._backend = backend
        self._options = {name: options[name] for name in BUILD_OPTIONS if name in options}
        self.scheduler = Scheduler(backend, None, on_answer)
        self.are_remote = backend.shard is None
        self.lost: set[int] = set()
        self._faults: list[tuple[VecEnvError, Sequence[int]]] = []  # not yet counted or raised
        self._dead_shards: set[int] = set()
        self._num_restarts = 0
        self._launched = self._closed = False

    def follow(self, settings: Settings) -> None:
        """Take the timeout and the rules for restarts from these settings."""
        self.restarts = settings.on_failure == "restart"
        self._max_restarts, self._old_names = settings.max_restarts, settings.old_names
        self.scheduler.step_timeout = settings.step_timeout

    def build_all(self, factories: Sequence[Factory]) -> list[CopySpec]:
        """Build every copy for the first time, unless the first few show that they will not fit."""
        shards = self._backend.shards
        self._factories: list[Any] = [factories[own.start : own.stop] for own in shards]
        if self.are_remote:  # as they are now, whatever happens to a config later
            self._factories = [Pickled(dump_for_worker(f, factory=True)) for f in self._factories]
        specs: dict[int, CopySpec] = {}
        groups: Sequence[tuple[int, Sequence[int]]] = list(enumerate(shards))
        while groups:
            specs |= self.build(groups)
            groups, self.lost = self.scheduler.by_shard(sorted(self.lost)), set()
        self._launched = True
        return [specs[copy] for copy in sorted(specs)]

    def build(self, groups: Sequence[tuple[int, Sequence[int]]]) -> dict[int, CopySpec]:
        """Replace dead workers, and return the specs of the copies built. The others are lost."""
        self.count_restarts()
        for shard in sorted(self._dead_shards):
            self.scheduler.fail(shard, self._error(shard, "was replaced"))
            self._backend.replace(shard)
            self._dead_shards.remove(shard)
        jobs = self.send(
            (i, cmd.Build(own, self._factories[i], self._options)) for i, own in groups
        )
        check_jobs(jobs, excused=(WorkerError, EnvError) if self.restarts else ())
        specs = values_of(jobs)
        self.lost.update(copy for _, own in groups for copy in own if copy not in specs)
        return specs

    def send(self, commands: Iterable[tuple[int, Command]]) -> list[Job]:
        """Send each shard its command, and wait. Without restarts, a lost worker is an error."""
        jobs = [self.scheduler.submit(*each) for each in commands]
        while any(job.answer is None for job in jobs):
            self.scheduler.poll()
            if not self.restarts:
                self.count_restarts()
        return jobs

    def send_to(self, copies: Iterable[int], make: Make) -> list[Job]:
        """Likewise, for the shards of these copies. Dead workers are left out."""
        groups = self.scheduler.by_shard(copies)
        return self.send((i, make(own)) for i, own in groups if i not in self._dead_shards)

    def lose(self, error: VecEnvError, copies: Sequence[int]) -> None:
        """Record a fault, which has taken these copies."""
        self.lost.update(copies)
        self._faults.append((error, copies))

    def lose_worker(self, shard: int, error: WorkerError) -> None:
        """Record that a worker has died, unless that is known."""
        if shard not in self._dead_shards:
            self.lose(error, error.copies)
            # Last, so that an interrupt never leaves a dead shard with copies that are not lost.
            self._dead_shards.add(shard)

    def newly_lost(self) -> set[int]:
        """The copies that were taken by the faults that have not been counted yet."""
        return {copy for _, copies in self._faults for copy in copies}

    def count_restarts(self) -> None:
        """Count and log each new fault as a restart. Raise it if restarts are off or used up."""
        faults, self._faults = self._faults, []
        for error, copies in faults:
            if not self.restarts:
                cure = _OLD_CURE if self._old_names else _CURE
                error.args = (f"{error} {cure}",) if self._launched else error.args
                raise error
            if self._num_restarts >= self._max_restarts:
                cure = "mend the env, or raise max_restarts"
                error.args = (f"All {self._max_restarts} restarts are used up: {cure}. {error}",)
                raise error
            self._num_restarts += 1
            which = f"{self._num_restarts} of {self._max_restarts}, for {name_copies(copies)}"
            logger.warning("Restart %s. %s", which, str(error))

    def call_off(self) -> None:
        """End every command that is still running, and forget the faults that it met."""
        self._stop_commands()
        self._faults.clear()

    def close(self, timeout: float | None, *, settled: bool, terminate: bool = False) -> None:
        """Close every copy that can be reached, end the workers, then raise any copy's error."""
        if self._closed:
            return
        try:
            if terminate and self.are_remote:
                for shard in self._alive():
                    self._backend.kill(shard)
                return
            if not settled:
                self._stop_commands()
            jobs = [self.scheduler.submit(shard, cmd.Close()) for shard in self._alive()]
            for job in self.scheduler.wait(jobs, math.inf if timeout is None else timeout):
                self._kill(job.shard, f"did not close its envs within {timeout:g} seconds")
        finally:
            self._backend.close()
            self._closed = True
        check_jobs(jobs)

    def _alive(self) -> list[int]:
        return [i for i in range(len(self._backend.shards)) if i not in self._dead_shards]

    def _stop_commands(self) -> None:
        for shard in self.scheduler.call_off(self._alive()):
            self._kill(shard, "was stuck in an earlier call")

    def _kill(self, shard: int, reason: str) -> None:
        error = self._error(shard, f"{reason}, so it was killed")
        logger.warning("%s", error)
        self.scheduler.kill(shard, error)

    def _error(self, shard: int, what: str) -> WorkerError:
        copies = self._backend.shards[shard]
        return worker_error(copies, f"The worker of {name_copies(copies)} {what}.")


def values_of(jobs: Iterable[Job]) -> dict[int, Any]:
    """The value that each copy gave, in the jobs that went well."""
    replies = [job.answer for job in jobs if isinstance(job.answer, Reply)]
    return {copy: value for reply in replies for copy, value in reply.values.items()}


def check_jobs(
    jobs: Sequence[Job], excused: tuple[type[VecEnvError], ...] = (WorkerError,)
) -> None:
    """Pass on the warnings. Raise the first error that is not of an `excused` type."""
    replies = [job.answer for job in jobs if isinstance(job.answer, Reply)]
    for message in dict.fromkeys(each for reply in replies for each in reply.warnings):
        notify(message)
    for job in jobs:
        answer = job.answer
        for error in answer.errors.values() if isinstance(answer, Reply) else [answer]:
            if error is not None and not isinstance(error, excused):
                raise error
