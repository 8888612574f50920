"""The worker processes of one vector env."""

from __future__ import annotations

import os
import time
import weakref

from supersuit_next._backends.processes.channel import CALLER_SPIN, wait
from supersuit_next._backends.processes.handle import WorkerHandle
from supersuit_next._backends.processes.system import SharedMemory
from supersuit_next._backends.protocol import Answer, Progress, split
from supersuit_next._backends.registries import export_registries
from supersuit_next._backends.wire import CallerEnd
from supersuit_next._core.buffers import Buffers, buffer_size
from supersuit_next._core.layout import Layout
from supersuit_next._core.messages import Command
from supersuit_next._errors import VecEnvOSError

_EXIT_GRACE = 2.0  # seconds for workers to exit by themselves, running their `atexit` handlers

_pools: weakref.WeakSet[Processes] = weakref.WeakSet()


class Processes:
    """A worker for each shard. See `Backend` for what the methods promise."""

    def __init__(self, num_copies: int, num_workers: int) -> None:
        self.shards = split(num_copies, num_workers)
        self._ends = [CallerEnd(copies) for copies in self.shards]
        self._registries = export_registries()
        self._buffers: Buffers | None = None
        self._workers: list[WorkerHandle] = []
        try:
            self._memory = SharedMemory()
        except OSError as error:
            raise self._refusal(error) from error
        _pools.add(self)
        try:
            for copies in self.shards:
                self._workers.append(self._start(copies))
        except BaseException:
            self._stop(grace=0.0)
            raise

    def allocate(self, layout: Layout) -> Buffers:
        self._buffers = Buffers(layout, self._memory.allocate(buffer_size(layout)))
        for end in self._ends:
            end.buffers = self._buffers
        return self._buffers

    def send(self, shard: int, command: Command) -> None:
        self._workers[shard].send(self._ends[shard].encode(command))

    def receive(self, timeout: float) -> list[tuple[int, Answer]]:
        owing = [(s, w) for s, w in enumerate(self._workers) if w.answered < w.sent]
        channels = [worker.channel for _, worker in owing]
        if not any([channel.broken for channel in channels]):  # noqa: C419 (quicker than lazily)
            wait(channels, min(CALLER_SPIN, timeout), timeout)
        answers: list[tuple[int, Answer]] = []
        for shard, worker in owing:
            channel = worker.channel
            while channel.inbox and (message := channel.take()):
                if message[0] > worker.answered:
                    worker.answered = message[0]
                    answers.append((shard, self._ends[shard].decode(message[1])))
        if answers:
            return answers
        for shard, worker in owing:
            if worker.channel.broken or (worker.has_exited() and not worker.channel.pump()):
                worker.answered = worker.sent
                answers.append((shard, worker.obituary(self.progress(shard))))
        return answers

    def progress(self, shard: int) -> Progress | None:
        if self._buffers is None:
            return None
        copies = self.shards[shard]
        times = self._buffers.begun_at[copies.start : copies.stop].tolist()
        latest = max(times)
        return Progress(copies[times.index(latest)], time.monotonic() - latest) if latest else None

    def forget(self) -> None:
        for worker in self._workers:
            worker.answered = worker.sent

    def interrupt(self, shard: int) -> None:
        if self.progress(shard):
            self._workers[shard].interrupt()

    def kill(self, shard: int) -> None:
        worker = self._workers[shard]
        worker.answered = worker.sent
        worker.stop()
        if self._buffers is not None:
            self._buffers.begun_at[self.shards[shard]] = 0

    def replace(self, shard: int) -> None:
        self.kill(shard)
        self._workers[shard] = self._start(self.shards[shard])

    def close(self) -> None:
        self._stop(_EXIT_GRACE)

    def _stop(self, grace: float) -> None:
        for worker in self._workers:
            worker.channel.socket.close()  # which tells it to exit
        deadline = time.monotonic() + grace
        for worker in self._workers:
            worker.stop(max(0.0, deadline - time.monotonic()))
        self._memory.close()
        self._buffers = None
        for end in self._ends:
            end.buffers = None

    def _start(self, copies: range) -> WorkerHandle:
        try:
            return WorkerHandle(copies, self._memory, self._registries)
        except OSError as error:
            raise self._refusal(error) from error

    def _refusal(self, error: OSError) -> VecEnvOSError:
        count = len(self.shards)
        return VecEnvOSError(
            f"The system refused to start {count} workers ({error}). They need {count} processes "
            f"and {2 * count + 6} file descriptors here. Use fewer workers, or raise the limits "
            "(ulimit -n, ulimit -u)."
        )


def _disown_all() -> None:
    """A forked child must not keep the workers' lifelines open."""
    for pool in _pools:
        for worker in pool._workers:
            worker.disown()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown_all)
