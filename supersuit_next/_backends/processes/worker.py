"""What a worker process runs: take a command, run it on the shard, answer."""

from __future__ import annotations

import os
import signal
import time
import traceback
from types import FrameType
from typing import NamedTuple

from supersuit_next._backends.processes import system
from supersuit_next._backends.processes.channel import WORKER_SPIN, Channel, wait
from supersuit_next._backends.processes.shared import Shared, shared_size, view
from supersuit_next._backends.registries import import_registries
from supersuit_next._backends.wire import ShardEnd
from supersuit_next._data.buffers import Buffers
from supersuit_next._data.layout import Layout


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
        self._shared: Shared | None = None
        self._ticket = 0  # of the command that it is in, if any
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
                channel.send(message[0], self._serve(*message))

    def _serve(self, ticket: int, command: bytearray) -> bytes:
        try:
            try:
                self._ticket = ticket
                return self._end.serve(command)
            finally:
                self._ticket = 0
        except _Abandoned:
            return b""  # nobody reads it
        finally:
            if self._end.buffers is not None:
                self._end.buffers.begun_at[self._copies] = 0

    def _abandon(self, number: int, frame: FrameType | None) -> None:
        # The signal alone proves nothing: it may come late, and job schedulers send it to all.
        if self._shared and 0 < self._ticket <= self._shared.unwanted[self._copies.start]:
            self._ticket = 0
            raise _Abandoned

    def _map_buffers(self, layout: Layout) -> Buffers:
        self._shared = view(layout, system.map_memory(self._memory, shared_size(layout)))
        return self._shared.buffers

    def _begin(self, copy: int) -> None:
        if self._end.buffers is not None:
            self._end.buffers.begun_at[copy] = time.monotonic()


def main(fields: tuple[range, system.Handle, system.Handle, bool]) -> None:
    """The entry point of a worker process."""
    startup = Startup(*fields)
    system.die_with_caller(startup.linux)
    try:
        Worker(startup).run()
    except BaseException as error:
        # Leave at once. An ordinary exit waits for the env's threads, and the caller with it.
        code = error.code if isinstance(error, SystemExit) else 1
        try:
            traceback.print_exc()
        finally:
            os._exit(code if isinstance(code, int) else int(code is not None))
