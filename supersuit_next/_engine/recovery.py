"""Keeping every copy in being: building them, rebuilding lost ones, and closing them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

from supersuit_next._backends.protocol import Backend
from supersuit_next._backends.wire import dump_for_worker
from supersuit_next._data.layout import CopySpec, Layout, check_same
from supersuit_next._engine.episodes import Episodes
from supersuit_next._engine.handover import Handover
from supersuit_next._engine.losses import Losses, logger
from supersuit_next._engine.scheduler import Dispatcher, Job
from supersuit_next._envs.building import BUILD_OPTIONS
from supersuit_next._shard.commands import Build, Close, Command, Configure, Factory, Reply, Rules
from supersuit_next._util.errors import EnvError, VecEnvError, WorkerError
from supersuit_next._util.options import Settings
from supersuit_next._util.pickling import Pickled


class Fleet:
    """The copies of one vector env, on one backend.

    Attributes:
        handover: It holds the buffers, and is there from `launch` until `close`.
        rebuilt: The copies that were restarted, until whoever reports that takes them out.
    """

    handover: Handover

    def __init__(self, backend: Backend, options: Mapping[str, Any], settings: Settings) -> None:
        self._backend = backend
        self.shards = backend.shards
        self.shard_of = [shard for shard, copies in enumerate(self.shards) for _ in copies]
        self._build_options = {name: options[name] for name in BUILD_OPTIONS if name in options}
        self.losses = Losses(settings)
        self.dispatcher = Dispatcher(backend, settings.step_timeout, self._note)
        self.rebuilt: set[int] = set()
        self._launched = self._closed = False

    def build(self, factories: Sequence[Factory], *, remote: bool) -> list[CopySpec]:
        """Build every copy for the first time."""
        self._factories = _frozen(factories, self.shards) if remote else factories
        specs: dict[int, CopySpec] = {}
        copies = list(range(len(factories)))
        while copies:
            specs |= self._build(copies)
            self._take_stock()
            copies, self.losses.copies = sorted(self.losses.copies), set()
        self._spec = specs[0]
        return [specs[copy] for copy in sorted(specs)]

    def launch(self, layout: Layout, settings: Settings, episodes: Episodes) -> None:
        """Make the buffers. `settings` now has what the factories' own vector envs asked for."""
        self._layout, self._episodes = layout, episodes
        self.losses.follow(settings)
        self.dispatcher.step_timeout = settings.step_timeout
        self.handover = Handover(layout, self._backend.allocate(layout))
        self._launched = True

    def configure(self, rules: Rules) -> None:
        """Make every shard, and any that replaces it, follow these rules."""
        self._configure = Configure(self._layout, rules)
        self.run(range(self._layout.num_copies), lambda copies: self._configure)

    def run(self, copies: Iterable[int], make: Callable[[list[int]], Command]) -> dict[int, Any]:
        """Send `make(its copies)` to each shard, and return the values by copy.

        Copies that are lost and restarted meanwhile get the command again.
        """
        values: dict[int, Any] = {}
        copies = list(copies)
        while copies:
            jobs = self._send((shard, make(own)) for shard, own in self.by_shard(copies))
            rebuilt = self.repair()
            values |= _values(jobs, excused=(WorkerError,))
            copies = [copy for copy in copies if copy in rebuilt]
        return values

    def by_shard(self, copies: Iterable[int]) -> list[tuple[int, list[int]]]:
        """Group copies by the shard that holds them."""
        groups: dict[int, list[int]] = {}
        for copy in copies:
            groups.setdefault(self.shard_of[copy], []).append(copy)
        return list(groups.items())

    def repair(self) -> set[int]:
        """Rebuild and return the lost copies. Raise the fault if restarts are off or used up."""
        rebuilt: set[int] = set()
        while self.losses.copies:
            self._take_stock()
            copies = sorted(self.losses.copies)
            for copy, spec in self._build(copies).items():
                check_same(self._spec, spec, copy)
            self._hand_over(copies)
            self.losses.copies = self.losses.newly_lost()
            rebuilt.update(copies)
        return rebuilt

    def settle(self, rules: Rules) -> None:
        """After an error or an interrupt: end what is still running, and rebuild what is lost."""
        self._quiet()
        self.losses.faults.clear()
        self.repair()
        self.configure(rules)
        self.rebuilt.clear()

    def close(self, timeout: float, *, settled: bool) -> None:
        """Close every copy that can be reached, end the workers, then raise any copy's error."""
        if self._closed:
            return
        try:
            if not settled:
                self._quiet()
            jobs = [self.dispatcher.submit(shard, Close()) for shard in self._alive()]
            for job in self.dispatcher.wait(jobs, timeout):
                self._kill(job.shard, f"did not close its envs within {timeout:g} seconds")
        finally:
            self._backend.close()
            self._closed = True
            if self._launched:
                del self.handover
        _values(jobs, excused=(WorkerError,))

    def _note(self, job: Job) -> None:
        if self.losses.restarts:
            self.losses.note(job)
            if self._launched:
                self.handover.note(job)
        elif type(job.answer) is not Reply:
            self.losses.note(job)

    def _take_stock(self) -> None:
        """Account for the new faults, and replace dead workers."""
        self.losses.account(can_reset=self._launched)
        for shard in sorted(self.losses.shards):
            self.dispatcher.fail(shard, self.dispatcher.loss(shard, "was replaced"))
            self._backend.replace(shard)
            self.losses.shards.remove(shard)

    def _build(self, copies: list[int]) -> dict[int, CopySpec]:
        jobs = self._send(
            (shard, Build(own, [self._factories[copy] for copy in own], self._build_options))
            for shard, own in self.by_shard(copies)
        )
        return _values(jobs, excused=(WorkerError, EnvError) if self.losses.restarts else ())

    def _hand_over(self, copies: list[int]) -> None:
        """Make new envs take up where the lost ones left off, as far as that can be done."""
        seeds = {copy: self._episodes.lose(copy) for copy in copies}
        failed = self.losses.newly_lost()
        jobs = self._send(
            (shard, command)
            for shard, own in self.by_shard(copy for copy in copies if copy not in failed)
            for command in (self._configure, *self.handover.commands(own, seeds))
        )
        _values(jobs, excused=(WorkerError,))
        if self.losses.restarts:
            self.rebuilt.update(copies)

    def _send(self, commands: Iterable[tuple[int, Command]]) -> list[Job]:
        """Wait for the answers. Without restarts, a lost worker ends the wait with its error."""
        jobs = [self.dispatcher.submit(*each) for each in commands]
        while any(job.answer is None for job in jobs):
            self.dispatcher.pump()
            if not self.losses.restarts:
                self.losses.account(can_reset=self._launched)
        return jobs

    def _alive(self) -> list[int]:
        return [shard for shard in range(len(self.shards)) if shard not in self.losses.shards]

    def _quiet(self) -> None:
        for shard in self.dispatcher.call_off(self._alive()):
            self._kill(shard, "was stuck in an earlier call")

    def _kill(self, shard: int, reason: str) -> None:
        error = self.dispatcher.loss(shard, f"{reason}, so it was killed")
        logger.warning("%s", error)
        self.dispatcher.kill(shard, error)


def _frozen(factories: Sequence[Factory], shards: Sequence[range]) -> list[Factory]:
    """Factories for workers that stay as they are now, whatever happens to a config later."""
    frozen: list[Factory] = []
    for copies in shards:
        together = Pickled(dump_for_worker([factories[copy] for copy in copies], factory=True))
        frozen += [partial(_make, together, place) for place in range(len(copies))]
    return frozen


def _make(factories: Any, place: int) -> Any:
    return factories[place]()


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
