"""What an actor holds: a shard with buffers of its own, and a heartbeat in a file."""

import atexit
import mmap
import os
import sys
import tempfile

from supersuit_next._backends import heartbeat
from supersuit_next._backends.wire import ShardEnd
from supersuit_next._core.buffers import Buffers


def open_shard(copies: range, inheritance: bytes) -> tuple[ShardEnd, heartbeat.Address]:
    """The shard's end of the wire, and where a probe on this node finds its heartbeat."""
    descriptor, path = tempfile.mkstemp(prefix="supersuit_next-")
    os.write(descriptor, bytes(heartbeat.SIZE))
    if sys.platform == "linux":  # the file needs no name, so a killed actor leaves nothing behind
        os.unlink(path)
        path = f"/proc/{os.getpid()}/fd/{descriptor}"
    elif sys.platform != "win32":  # which cannot remove a file that is open
        atexit.register(os.unlink, path)
    end = ShardEnd(copies, Buffers, heartbeat.Heartbeat(mmap.mmap(descriptor, heartbeat.SIZE)))
    end.inherit(inheritance)
    return end, (os.getpid(), path, os.fstat(descriptor).st_ino)
