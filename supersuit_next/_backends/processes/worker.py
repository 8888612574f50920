"""What a worker process runs: take a command, run it on the shard, answer."""

from __future__ import annotations

import signal
import time
from types import FrameType
from typing import NamedTuple

from supersuit_next._backends.processes import system
from supersuit_next._backends.processes.channel import WORKER_SPIN, Channel, wait
from supersuit_next._backends.registries import import_registries
from supersuit_next._backends.wire import ShardEnd
from supersuit_next._core.buffers import Buffers, buffer_size
from supersuit_next._core.layout import Layout


class Startup(NamedTuple):
    """What a worker is told on its stdin."""

    copies: range
    socket: system.Handle
    memory: system.Handle
    linux: bool


class _Abandoned(BaseException):
    """The caller has given up on the command. Envs that catch `Exception` let it through."""


class Worker:
    """Serves one shard until the caller closes the channel."""

    def __init__(self, startup: Startup) -> None:
        self._channel = Channel(system.adopt(startup.socket, startup.memory))
        self._memory = startup.memory
        self._copies = slice(startup.copies.start, startup.copies.stop)
        self._end = ShardEnd(startup.copies, self._map_buffers, self._begin)
        self._busy = False
        signal.signal(signal.SIGINT, lambda *_: None)
        if system.ABANDON:
            signal.signal(system.ABANDON, self._abandon)

    def run(self) -> None:
        """Answer commands. The first message is none: it holds the caller's registries."""
        channel = self._channel
        while not channel.broken:
            message = channel.take()
            if message is None:
                wait((channel,), WORKER_SPIN, None)
            elif message[0] == 0:
                import_registries(message[1])
            else:
                channel.send(message[0], self._serve(message[1]))

    def _serve(self, command: bytearray) -> bytes:
        try:
            try:
                self._busy = True
                return self._end.serve(command)
            finally:
                self._busy = False
        except _Abandoned:
            return b""  # nobody reads it
        finally:
            if self._end.buffers is not None:
                self._end.buffers.begun_at[self._copies] = 0

    def _abandon(self, number: int, frame: FrameType | None) -> None:
        if self._busy:
            self._busy = False
            raise _Abandoned

    def _map_buffers(self, layout: Layout) -> Buffers:
        return Buffers(layout, system.map_memory(self._memory, buffer_size(layout)))

    def _begin(self, copy: int) -> None:
        if self._end.buffers is not None:
            self._end.buffers.begun_at[copy] = time.monotonic()


def main(fields: tuple[range, system.Handle, system.Handle, bool]) -> None:
    """The entry point of a worker process."""
    startup = Startup(*fields)
    system.die_with_caller(startup.linux)
    Worker(startup).run()
