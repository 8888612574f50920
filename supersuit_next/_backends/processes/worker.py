"""What a worker process runs: take a command, run it on the shard, answer."""

import os
import signal
import socket
import traceback

from supersuit_next._backends import heartbeat
from supersuit_next._backends.processes import system
from supersuit_next._backends.processes.channel import WORKER_SPIN, Channel, wait
from supersuit_next._backends.processes.system import Handle
from supersuit_next._backends.wire import ShardEnd
from supersuit_next._core.buffers import Buffers, buffer_size
from supersuit_next._core.layout import Layout


def _serve(copies: range, index: int, sock: socket.socket, rows: Handle, beats: Handle) -> None:
    """Answer commands until the caller closes the channel."""

    def map_buffers(layout: Layout) -> Buffers:
        return Buffers(layout, system.map_memory(rows, buffer_size(layout)))

    memory = system.map_memory(beats, (index + 1) * heartbeat.SIZE)
    end = ShardEnd(copies, map_buffers, heartbeat.Heartbeat(memory, index))
    channel = Channel(sock)
    while not channel.broken:
        message = channel.take()
        if message is None:
            wait((channel,), WORKER_SPIN, None)
        elif message[0] == 0:  # the first is no command: it holds what it inherits
            end.inherit(message[1])
        else:  # there is no bulk, since only Python objects are outside the shared memory
            channel.send(message[0], end.serve(*message)[0])


def main(copies: range, index: int, sock: Handle, rows: Handle, beats: Handle, linux: bool) -> None:
    """The entry point of worker number `index`, whose arguments come on its stdin."""
    # First, so that the watchdog that some systems need inherits none of them.
    opened = system.adopt(sock, rows, beats)
    system.die_with_caller(linux)
    signal.signal(signal.SIGINT, lambda *_: None)
    try:
        _serve(copies, index, opened, rows, beats)
    except BaseException as error:
        # Leave at once. An ordinary exit waits for the env's threads, and the caller with it.
        code = error.code if isinstance(error, SystemExit) else 1
        try:
            traceback.print_exc()
        finally:
            os._exit(code if isinstance(code, int) else int(code is not None))
