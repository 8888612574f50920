"""The worker processes of one vector env."""

from __future__ import annotations

import os
import time
import weakref
from collections.abc import Iterator
from contextlib import contextmanager

from supersuit_next._backends import heartbeat
from supersuit_next._backends.inheritance import export_inheritance
from supersuit_next._backends.processes.channel import CALLER_SPIN, WORKER_SPIN, wait
from supersuit_next._backends.processes.handle import WorkerHandle
from supersuit_next._backends.processes.system import SharedMemory, uninterrupted
from supersuit_next._backends.protocol import Answer, Backend, Progress, split
from supersuit_next._backends.wire import CallerEnd
from supersuit_next._core.buffers import Buffers, buffer_size
from supersuit_next._core.errors import VecEnvOSError
from supersuit_next._core.layout import Layout
from supersuit_next._core.limits import available_memory, check_fits, process_limits
from supersuit_next._shard.commands import Command

_EXIT_GRACE = 2.0  # seconds for workers to exit by themselves, running their `atexit` handlers
_POLL_EVERY = 0.1  # seconds between asking the system whether a silent worker is alive
_LEAST_PER_WORKER = 20 << 20  # bytes of its own that an interpreter with NumPy holds

_pools: weakref.WeakSet[Processes] = weakref.WeakSet()


class Processes(Backend):
    """A worker for each shard. See `Backend` for what the methods promise."""

    def __init__(self, num_copies: int, num_workers: int) -> None:
        _check_room_for(num_workers)
        self.shards = split(num_copies, num_workers)
        self._wire = CallerEnd(self.shards)
        self._workers: list[WorkerHandle] = []
        self._memories: list[SharedMemory] = []  # for the rows, and for the heartbeats
        self._next_poll = self._answered_at = 0.0
        _pools.add(self)
        # It also runs if an interrupt drops this pool before any engine has it.
        self._stop = weakref.finalize(self, _stop_all, self._workers, self._memories)
        try:
            with self._starting():
                self._memories.extend(SharedMemory() for _ in range(2))
                self._heartbeats = _heartbeats(self._memories[1], num_workers)
            for shard in range(num_workers):
                with self._starting():
                    self._workers.append(self._start(shard))
            self._inheritance = export_inheritance()  # while the workers import NumPy
            for worker in self._workers:
                with self._starting():
                    worker.send_inheritance(self._inheritance)
        except BaseException:
            self._heartbeats = []
            self._stop()
            raise

    def allocate(self, layout: Layout) -> Buffers:
        with self._starting():
            self._wire.buffers = Buffers(layout, self._memories[0].allocate(buffer_size(layout)))
        return self._wire.buffers

    def send(self, shard: int, command: Command) -> None:
        self._workers[shard].send(self._wire.encode(shard, command))

    def receive(self, timeout: float) -> list[tuple[int, Answer]]:
        # The workers that have a command to answer.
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
                    answers.append((shard, self._wire.decode(shard, message[1])))
        # Look for dead workers even while others keep answering, or a death could go unnoticed.
        now = time.monotonic()
        self._answered_at = now if answers else self._answered_at
        if now >= self._next_poll or not answers:
            answers += self._exit_errors(owing, poll=now >= self._next_poll)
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
        if self._in_env(shard):
            self._heartbeats[shard].unwanted = self._workers[shard].answered
            self._workers[shard].interrupt()

    def kill(self, shard: int) -> None:
        worker = self._workers[shard]
        worker.answered = worker.sent
        worker.stop()
        self._heartbeats[shard].rest()
        self._heartbeats[shard].unwanted = 0

    def replace(self, shard: int) -> None:
        self.kill(shard)
        with self._starting():
            self._workers[shard] = self._start(shard)
            self._workers[shard].send_inheritance(self._inheritance)

    def close(self) -> None:
        with uninterrupted():
            for worker in self._workers:
                worker.channel.socket.close()  # which tells it to exit
            deadline = time.monotonic() + _EXIT_GRACE
            for worker in self._workers:
                worker.stop(max(0.0, deadline - time.monotonic()))
            self._stop()
            self._heartbeats = []
            self._wire.buffers = None

    def _exit_errors(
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
                found.append((shard, worker.exit_error(self._in_env(shard))))
        return found

    def _in_env(self, shard: int) -> Progress | None:
        found = self._heartbeats[shard].read()
        return found and Progress(*found)

    def _start(self, shard: int) -> WorkerHandle:
        handles = [each.handle for each in self._memories]
        return WorkerHandle(self.shards[shard], shard, handles)

    @contextmanager
    def _starting(self) -> Iterator[None]:
        """Acquire something from the system, and explain a refusal."""
        try:
            with uninterrupted():
                yield
        except OSError as error:
            raise _refusal(len(self.shards), str(error)) from error


def _heartbeats(memory: SharedMemory, count: int) -> list[heartbeat.Heartbeat]:
    mapped = memory.allocate(count * heartbeat.SIZE)
    return [heartbeat.Heartbeat(mapped, index) for index in range(count)]


def _check_room_for(count: int) -> None:
    """Refuse now a count of workers that would fail only once many had started."""
    for what, most, need in zip(
        ("processes", "file descriptors"), process_limits(), (count, 2 * count), strict=True
    ):
        if need > most:
            raise _refusal(count, f"the limit is {most} {what}")
    what = f"Even with no env in them, {count:,} workers"
    check_fits(count * _LEAST_PER_WORKER, what, room=available_memory(shared=True))


def _refusal(count: int, reason: str) -> VecEnvOSError:
    return VecEnvOSError(
        f"The system refused to start {count} workers ({reason}). They need {count} processes and "
        f"{2 * count + 8} file descriptors here. Use fewer workers, or raise the limits (ulimit "
        "-n, ulimit -u)."
    )


def _stop_all(workers: list[WorkerHandle], memories: list[SharedMemory]) -> None:
    for worker in workers:
        worker.stop()
    for memory in memories:
        memory.close()


def _disown_all() -> None:
    """A forked child must not keep the workers' lifelines open."""
    for pool in _pools:
        for worker in pool._workers:
            worker.disown()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown_all)
