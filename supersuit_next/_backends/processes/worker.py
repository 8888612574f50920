"""What a worker process runs: take a command, run it on the shard, answer."""

import os
import signal
import socket
import traceback
from typing import Any, NamedTuple

from supersuit_next._backends import heartbeat
from supersuit_next._backends.processes import system
from supersuit_next._backends.processes.channel import WORKER_SPIN, Channel, wait
from supersuit_next._backends.registries import import_registries
from supersuit_next._backends.wire import ShardEnd
from supersuit_next._data.buffers import Buffers, buffer_size
from supersuit_next._data.layout import Layout


class Startup(NamedTuple):
    """What a worker is told on its stdin."""

    copies: range
    place: tuple[int, int]  # its index, and how many workers there are
    socket: system.Handle
    rows: system.Handle
    heartbeats: system.Handle
    linux: bool


def _serve(startup: Startup, sock: socket.socket) -> None:
    """Answer commands until the caller closes the channel."""

    def map_buffers(layout: Layout) -> Buffers:
        return Buffers(layout, system.map_memory(startup.rows, buffer_size(layout)))

    index, count = startup.place
    memory = system.map_memory(startup.heartbeats, count * heartbeat.SIZE)
    end = ShardEnd(startup.copies, map_buffers, heartbeat.Heartbeat(memory, index))
    channel = Channel(sock)
    while not channel.broken:
        message = channel.take()
        if message is None:
            wait((channel,), WORKER_SPIN, None)
        elif message[0] == 0:  # the first is no command: it holds the caller's registries
            import_registries(message[1])
        else:  # there is no bulk, since only Python objects are outside the shared memory
            channel.send(message[0], end.serve(*message)[0])


def main(fields: tuple[Any, ...]) -> None:
    """The entry point of a worker process."""
    startup = Startup(*fields)
    # First, so that the watchdog that some systems need inherits none of them.
    sock = system.adopt(startup.socket, startup.rows, startup.heartbeats)
    system.die_with_caller(startup.linux)
    signal.signal(signal.SIGINT, lambda *_: None)
    try:
        _serve(startup, sock)
    except BaseException as error:
        # Leave at once. An ordinary exit waits for the env's threads, and the caller with it.
        code = error.code if isinstance(error, SystemExit) else 1
        try:
            traceback.print_exc()
        finally:
            os._exit(code if isinstance(code, int) else int(code is not None))
