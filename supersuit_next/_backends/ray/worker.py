"""What an actor runs: a shard with buffers of its own, and a heartbeat in a file."""

import contextlib
import mmap
import os
import struct
import sys
import tempfile
from typing import Any

from supersuit_next._backends import heartbeat
from supersuit_next._backends.ray.remote import TICKET, Address
from supersuit_next._backends.registries import import_registries
from supersuit_next._backends.wire import ShardEnd
from supersuit_next._data.buffers import Buffers
from supersuit_next._shard.commands import Close


class Worker:
    """Serves one shard.

    Attributes:
        address: Where a probe on this node finds the heartbeat.
    """

    def __init__(self, copies: range, registries: bytes) -> None:
        import_registries(registries)
        # On Linux the file needs no name, so a killed actor leaves nothing behind.
        descriptor, path = tempfile.mkstemp(prefix="supersuit_next-")
        os.write(descriptor, bytes(heartbeat.SIZE))
        if sys.platform == "linux":
            os.unlink(path)
            path = f"/proc/{os.getpid()}/fd/{descriptor}"
        self.address = Address(os.getpid(), path, os.fstat(descriptor).st_ino)
        memory = mmap.mmap(descriptor, heartbeat.SIZE)
        self._end = ShardEnd(copies, Buffers, heartbeat.Heartbeat(memory))

    def serve(self, message: bytes) -> Any:
        """Answer a command, which follows its ticket. Ray is quickest with plain bytes."""
        (ticket,) = struct.unpack_from(TICKET, message)
        data, bulk = self._end.serve(ticket, message[struct.calcsize(TICKET) :])
        return (data, bulk) if bulk else data

    def close(self) -> None:
        """Close the envs, unless a command has done so."""
        self._end.shard.run(Close())
        with contextlib.suppress(OSError):  # a link in /proc, or open on Windows
            os.unlink(self.address.path)
