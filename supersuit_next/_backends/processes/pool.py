"""The worker processes of one vector env."""

from __future__ import annotations

import os
import time
import weakref
from collections.abc import Iterator
from contextlib import contextmanager

from supersuit_next._backends.processes.channel import CALLER_SPIN, WORKER_SPIN, wait
from supersuit_next._backends.processes.handle import WorkerHandle
from supersuit_next._backends.processes.shared import Shared, shared_size, view
from supersuit_next._backends.processes.system import SharedMemory, uninterrupted
from supersuit_next._backends.protocol import Answer, Progress, split
from supersuit_next._backends.registries import export_registries
from supersuit_next._backends.wire import CallerEnd
from supersuit_next._data.buffers import Buffers
from supersuit_next._data.layout import Layout
from supersuit_next._shard.commands import Command
from supersuit_next._util.errors import VecEnvOSError

_EXIT_GRACE = 2.0  # seconds for workers to exit by themselves, running their `atexit` handlers
_POLL_EVERY = 0.1  # seconds between asking the system whether a silent worker is alive

_pools: weakref.WeakSet[Processes] = weakref.WeakSet()


class Processes:
    """A worker for each shard. See `Backend` for what the methods promise."""

    def __init__(self, num_copies: int, num_workers: int) -> None:
        self.shards = split(num_copies, num_workers)
        self._ends = [CallerEnd(copies) for copies in self.shards]
        self._registries = export_registries()
        self._shared: Shared | None = None
        self._workers: list[WorkerHandle] = []
        self._next_poll = self._answered_at = 0.0
        _pools.add(self)
        with self._starting():
            self._memory = SharedMemory()
            # It also runs if an interrupt drops this pool before any engine has it.
            self._stop = weakref.finalize(self, _stop_all, self._workers, self._memory)
        try:
            for copies in self.shards:
                with self._starting():
                    self._workers.append(WorkerHandle(copies, self._memory, self._registries))
        except BaseException:
            self._stop()
            raise

    def allocate(self, layout: Layout) -> Buffers:
        with self._starting():
            self._shared = view(layout, self._memory.allocate(shared_size(layout)))
        for end in self._ends:
            end.buffers = self._shared.buffers
        return self._shared.buffers

    def send(self, shard: int, command: Command) -> None:
        self._workers[shard].send(self._ends[shard].encode(command))

    def receive(self, timeout: float) -> list[tuple[int, Answer]]:
        owing = [(s, w) for s, w in enumerate(self._workers) if w.answered < w.sent]
        channels = [worker.channel for _, worker in owing]
        if channels and not any([channel.broken for channel in channels]):  # noqa: C419 (quicker)
            # Workers that have gone to sleep need free cores to wake on, or they share one.
            awake = time.monotonic() - self._answered_at < WORKER_SPIN
            wait(channels, min(CALLER_SPIN, timeout) if awake else 0.0, timeout)
        answers: list[tuple[int, Answer]] = []
        for shard, worker in owing:
            channel = worker.channel
            while channel.inbox and (message := channel.take()):
                if message[0] > worker.answered:
                    worker.answered = message[0]
                    answers.append((shard, self._ends[shard].decode(message[1])))
        # Even while other workers keep answering, so that none of them can hide a death.
        now = time.monotonic()
        self._answered_at = now if answers else self._answered_at
        if now >= self._next_poll or not answers:
            answers += self._obituaries(owing, poll=now >= self._next_poll)
        return answers

    def progress(self, shard: int) -> Progress | None:
        progress = self._in_env(shard)
        if progress is None and self._workers[shard].is_transferring():
            return Progress(self.shards[shard][0], 0.0)
        return progress

    def forget(self) -> None:
        for worker in self._workers:
            worker.answered = worker.sent

    def interrupt(self, shard: int) -> None:
        if self._shared and self._in_env(shard):
            worker = self._workers[shard]
            self._shared.unwanted[self.shards[shard].start] = worker.answered
            worker.interrupt()

    def kill(self, shard: int) -> None:
        worker = self._workers[shard]
        worker.answered = worker.sent
        worker.stop()
        if self._shared:
            self._shared.buffers.begun_at[self.shards[shard]] = 0
            self._shared.unwanted[self.shards[shard].start] = 0

    def replace(self, shard: int) -> None:
        self.kill(shard)
        with self._starting():
            self._workers[shard] = WorkerHandle(self.shards[shard], self._memory, self._registries)

    def close(self) -> None:
        with uninterrupted():
            for worker in self._workers:
                worker.channel.socket.close()  # which tells it to exit
            deadline = time.monotonic() + _EXIT_GRACE
            for worker in self._workers:
                worker.stop(max(0.0, deadline - time.monotonic()))
            self._stop()
            self._shared = None
            for end in self._ends:
                end.buffers = None

    def _obituaries(
        self, owing: list[tuple[int, WorkerHandle]], *, poll: bool
    ) -> list[tuple[int, Answer]]:
        """An error for each dead worker, once all that it sent before has been read."""
        if poll:
            self._next_poll = time.monotonic() + _POLL_EVERY
        found: list[tuple[int, Answer]] = []
        for shard, worker in owing:
            channel = worker.channel
            if worker.answered < worker.sent and (
                channel.broken or (poll and worker.has_exited() and not channel.pump())
            ):
                worker.answered = worker.sent
                found.append((shard, worker.obituary(self._in_env(shard))))
        return found

    def _in_env(self, shard: int) -> Progress | None:
        if not self._shared:
            return None
        copies = self.shards[shard]
        times = self._shared.buffers.begun_at[copies.start : copies.stop].tolist()
        latest = max(times)
        return Progress(copies[times.index(latest)], time.monotonic() - latest) if latest else None

    @contextmanager
    def _starting(self) -> Iterator[None]:
        """Acquire something from the system, and explain a refusal."""
        try:
            with uninterrupted():
                yield
        except OSError as error:
            count = len(self.shards)
            raise VecEnvOSError(
                f"The system refused to start {count} workers ({error}). They need {count} "
                f"processes and {2 * count + 6} file descriptors here. Use fewer workers, or raise "
                "the limits (ulimit -n, ulimit -u)."
            ) from error


def _stop_all(workers: list[WorkerHandle], memory: SharedMemory) -> None:
    for worker in workers:
        worker.stop()
    memory.close()


def _disown_all() -> None:
    """A forked child must not keep the workers' lifelines open."""
    for pool in _pools:
        for worker in pool._workers:
            worker.disown()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown_all)
