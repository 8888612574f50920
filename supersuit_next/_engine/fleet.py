"""Keeping every copy in being: building them, rebuilding lost ones, and closing them."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

from supersuit_next._backends.protocol import Backend, name_copies
from supersuit_next._core import queries
from supersuit_next._core.buffers import Buffers, Part
from supersuit_next._core.building import BUILD_OPTIONS
from supersuit_next._core.layout import CopySpec, Layout, check_same
from supersuit_next._core.messages import (
    Apply,
    Build,
    Close,
    Command,
    Configure,
    Factory,
    Park,
    Reply,
    Reset,
    Revive,
    Rules,
    Step,
)
from supersuit_next._core.stepper import Stepper
from supersuit_next._engine.dispatch import Dispatcher, Job
from supersuit_next._engine.episodes import Episodes
from supersuit_next._errors import EnvError, VecEnvError, WorkerError
from supersuit_next._options import Settings

logger = logging.getLogger("supersuit_next")

_FINISH_GRACE = 0.5  # seconds in which an unwanted command may finish by itself
_ABANDON_GRACE = 2.0  # seconds after which a worker that will not give it up is killed


class Fleet:
    """The copies of one vector env, on one backend.

    Attributes:
        rebuilt: The copies that were restarted, until whoever reports that takes them out.
    """

    layout: Layout
    buffers: Buffers

    def __init__(
        self,
        backend: Backend,
        factories: Sequence[Factory],
        options: Mapping[str, Any],
        settings: Settings,
    ) -> None:
        self._backend = backend
        self.shards = backend.shards
        self.shard_of = [shard for shard, copies in enumerate(self.shards) for _ in copies]
        self._factories = factories
        self._build_options = {name: options[name] for name in BUILD_OPTIONS if name in options}
        self._settings = settings
        self.dispatcher = Dispatcher(backend, settings.step_timeout, self._note)
        self.rebuilt: set[int] = set()
        self._faults: list[EnvError | WorkerError] = []  # not yet counted or raised
        self._broken: set[int] = set()  # copies that must be built again
        self._dead: set[int] = set()  # shards that need a new worker
        self._restarts = 0
        self._last_good: Buffers | None = None
        self._attributes: dict[str, dict[int, Any]] = {}  # what `set_attr` gave each copy

    @property
    def restarts(self) -> bool:
        """Whether lost copies are rebuilt without an error."""
        return self._settings.on_failure == "restart"

    @property
    def whole(self) -> bool:
        """Whether no copy is lost."""
        return not self._broken

    def build(self) -> list[CopySpec]:
        """Build every copy for the first time."""
        specs: dict[int, CopySpec] = {}
        copies = list(range(len(self._factories)))
        while copies:
            specs |= self._build(copies)
            self._take_stock()
            copies, self._broken = sorted(self._broken), set()
        self._spec = specs[0]
        return [specs[copy] for copy in sorted(specs)]

    def launch(self, layout: Layout, settings: Settings, episodes: Episodes) -> None:
        """Make the buffers. `settings` now has what the factories' own vector envs asked for."""
        self.layout, self._settings, self._episodes = layout, settings, episodes
        self.dispatcher.step_timeout = settings.step_timeout
        self.buffers = self._backend.allocate(layout)

    def configure(self, rules: Rules) -> None:
        """Make every shard, and any that replaces it, follow these rules."""
        self._configure = Configure(self.layout, rules)
        self.run(range(self.layout.num_copies), lambda copies: self._configure)

    def run(self, copies: Iterable[int], make: Callable[[list[int]], Command]) -> dict[int, Any]:
        """Send `make(its copies)` to each shard, and return the values by copy.

        If a worker is lost and restarts are on, its new copies get the command again.
        """
        values: dict[int, Any] = {}
        copies = list(copies)
        while copies:
            jobs = self._send(copies, make)
            values |= _values(jobs, excused=(WorkerError,) if self.restarts else ())
            copies = [copy for copy in copies if copy in self._broken and copy not in values]
            if self.restarts:
                self.repair()
        return values

    def remember_attribute(self, name: str, value: Any, copies: Iterable[int]) -> None:
        """Have rebuilt copies get this attribute again."""
        by_copy = self._attributes.pop(name, {})
        self._attributes[name] = by_copy | dict.fromkeys(copies, queries.own_copy(value))

    def repair(self) -> None:
        """Rebuild the lost copies. Raise the fault instead if restarts are off or used up."""
        while self._broken:
            self._take_stock()
            copies = sorted(self._broken)
            for copy, spec in self._build(copies).items():
                check_same(self._spec, spec, copy)
            self._prepare(copies)
            self._broken = self._newly_lost()

    def settle(self, rules: Rules) -> None:
        """After an error or an interrupt: end what is still running, and rebuild what is lost."""
        self._quiet()
        self._faults.clear()
        self.repair()
        self.configure(rules)
        self.rebuilt.clear()

    def close(self, timeout: float, *, settled: bool) -> None:
        """Close every copy that can be reached, end the workers, then raise any copy's error."""
        try:
            if not settled:
                self._quiet()
            alive = [shard for shard in range(len(self.shards)) if shard not in self._dead]
            jobs = [self.dispatcher.submit(shard, Close()) for shard in alive]
            for job in self.dispatcher.wait(jobs, timeout):
                self._kill(job.shard, f"did not close its envs within {timeout:g} seconds")
        finally:
            self._backend.close()
        _values(jobs, excused=(WorkerError,))

    def _note(self, job: Job) -> None:
        """Record what an answer says about the copies' health."""
        answer, command = job.answer, job.command
        if isinstance(answer, WorkerError):
            if job.shard not in self._dead:
                self._dead.add(job.shard)
                self._lose(answer)
        elif self.restarts and isinstance(answer, Reply):
            if isinstance(command, Build | Step | Reset):
                for error in answer.errors.values():
                    if isinstance(error, EnvError):
                        self._lose(error)
            if isinstance(command, Step | Reset | Park) and command.copies:
                # A worker may die halfway through a row, so the rows cannot be their own backup.
                good = [copy for copy in command.copies if copy not in answer.errors]
                self._last_good = self._last_good or Buffers(self.layout)
                self._last_good.unpack(self.buffers.pack(good, Part.CURRENT, shared=True))

    def _lose(self, fault: EnvError | WorkerError) -> None:
        self._faults.append(fault)
        self._broken.update(_copies_of(fault))

    def _newly_lost(self) -> set[int]:
        return {copy for fault in self._faults for copy in _copies_of(fault)}

    def _take_stock(self) -> None:
        """Count and log the new faults, and replace dead workers."""
        faults, self._faults = self._faults, []
        limit = self._settings.max_restarts
        for fault in faults:
            if not self.restarts:
                raise fault
            if self._restarts >= limit:
                used_up = f"All {limit} restarts are used up: mend the env, or raise max_restarts."
                fault.args = (f"{used_up} {fault}",)
                raise fault
            self._restarts += 1
            names = name_copies(_copies_of(fault))
            logger.warning("Restart %d of %d, for %s. %s", self._restarts, limit, names, fault)
        for shard in sorted(self._dead):
            self.dispatcher.fail(shard, self._loss(shard, "was replaced"))
            self._backend.replace(shard)
            self._dead.remove(shard)

    def _build(self, copies: list[int]) -> dict[int, CopySpec]:
        def build(own: list[int]) -> Build:
            return Build(own, [self._factories[copy] for copy in own], self._build_options)

        excused = (WorkerError, EnvError) if self.restarts else ()
        return _values(self._send(copies, build), excused)

    def _prepare(self, copies: list[int]) -> None:
        """Make new envs take up where the lost ones left off, as far as that can be done."""
        seeds = {copy: self._episodes.lose(copy) for copy in copies}

        def send(among: Iterable[int], make: Callable[[list[int]], Command]) -> None:
            lost = self._newly_lost()
            sound = [copy for copy in among if copy in seeds and copy not in lost]
            _values(self._send(sound, make), excused=(WorkerError,))

        def revive(last_good: Buffers, own: list[int]) -> Revive:
            parcel = last_good.pack(own, Part.CURRENT)
            self.buffers.unpack(parcel)
            return Revive(own, [seeds[copy] for copy in own], parcel)

        send(copies, lambda own: self._configure)
        for name, values in self._attributes.items():
            send(values, partial(Apply, function=partial(_set_again, name, values)))
        if self._last_good:
            send(copies, partial(revive, self._last_good))
        if self.restarts:
            self.rebuilt.update(copies)

    def _send(self, copies: Iterable[int], make: Callable[[list[int]], Command]) -> list[Job]:
        jobs = [self.dispatcher.submit(shard, make(own)) for shard, own in self.by_shard(copies)]
        while any(job.answer is None for job in jobs) and (self.restarts or not self._faults):
            self.dispatcher.pump()
        if self._faults and not self.restarts:
            raise self._faults.pop(0)
        return jobs

    def by_shard(self, copies: Iterable[int]) -> list[tuple[int, list[int]]]:
        """Group copies by the shard that holds them."""
        groups: dict[int, list[int]] = {}
        for copy in copies:
            groups.setdefault(self.shard_of[copy], []).append(copy)
        return list(groups.items())

    def _quiet(self) -> None:
        """Return once every worker is dead, or has shown itself idle by answering a no-op."""
        self.dispatcher.forget()
        alive = [shard for shard in range(len(self.shards)) if shard not in self._dead]
        late = self.dispatcher.wait(
            [self.dispatcher.submit(s, Park(())) for s in alive], _FINISH_GRACE
        )
        deadline = time.monotonic() + _ABANDON_GRACE
        while late and time.monotonic() < deadline:
            for job in late:
                self._backend.interrupt(job.shard)
            late = self.dispatcher.wait(late, 0.05)
        for job in late:
            self._kill(job.shard, "was stuck in an earlier call")

    def _kill(self, shard: int, reason: str) -> None:
        self._backend.kill(shard)
        error = self._loss(shard, f"{reason}, so it was killed")
        logger.warning("%s", error)
        self.dispatcher.fail(shard, error)

    def _loss(self, shard: int, what: str) -> WorkerError:
        error = WorkerError(f"The worker of {name_copies(self.shards[shard])} {what}.")
        error.copies = tuple(self.shards[shard])
        return error


def _copies_of(fault: EnvError | WorkerError) -> Sequence[int]:
    return (fault.copy,) if isinstance(fault, EnvError) else fault.copies


def _set_again(name: str, values: Mapping[int, Any], stepper: Stepper) -> None:
    queries.set_attribute(name, values[stepper.copy], stepper)


def _values(jobs: Sequence[Job], excused: tuple[type[VecEnvError], ...]) -> dict[int, Any]:
    """The answers' values by copy. Raise the first error that is not of an `excused` type."""
    values: dict[int, Any] = {}
    for job in jobs:
        answer = job.answer
        for error in answer.errors.values() if isinstance(answer, Reply) else [answer]:
            if error is not None and not isinstance(error, excused):
                raise error
        if isinstance(answer, Reply):
            values |= answer.values
    return values
