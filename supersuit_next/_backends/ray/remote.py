"""The code that Ray carries to the nodes.

It travels by value, as `heartbeat` does, and both import only the standard library. So an actor can
set its import path and thread limits before it loads NumPy or this package, and a probe starts
quickly.
"""

import importlib
import mmap
import os
import struct
import sys
from typing import Any, NamedTuple

from supersuit_next._backends.heartbeat import ABANDON, SIZE, Address, Heartbeat

TICKET = "<Q"  # the number that starts each command; a second argument would cost Ray more


class Setup(NamedTuple):
    """What an actor takes over from the caller."""

    path_before: list[str]  # the caller's `sys.path`, up to the standard library
    path_after: list[str]
    environ: dict[str, str]
    environ_defaults: dict[str, str]
    inheritance: bytes


class EnvWorker:
    """The actor. It has one thread, so commands run in order and envs are on the main thread."""

    def start(self, copies: range, setup: Setup) -> tuple[str, Address]:
        """Get ready for commands. Returns the node's id, and where the heartbeat is."""
        os.environ.update({**setup.environ_defaults, **os.environ, **setup.environ})
        # What a runtime_env provides is already at the front, and stays there.
        before, after = split_path()
        sys.path[:] = dict.fromkeys([*before, *setup.path_before, *after, *setup.path_after])
        module = importlib.import_module("supersuit_next._backends.ray.worker")
        self._end, address = module.open_shard(copies, setup.inheritance)
        return sys.modules["ray"].get_runtime_context().get_node_id(), address

    def serve(self, message: bytes) -> Any:
        """Answer a command, which follows its ticket. Ray is quickest with plain bytes."""
        (ticket,) = struct.unpack_from(TICKET, message)
        data, bulk = self._end.serve(ticket, message[struct.calcsize(TICKET) :])
        return (data, bulk) if bulk else data

    def stop(self) -> None:
        """Close any envs that are still open, and exit."""
        self._end.close()
        sys.modules["ray"].actor.exit_actor()


def probe(address: Address, unwanted: int) -> tuple[int, float] | None:
    """A task on an actor's node: which copy is the actor in, and for how many seconds?

    With an `unwanted` ticket, also make it give up its command if that is no later. This needs no
    help from the actor, so it works even while an env hangs with the GIL held.
    """
    pid, path, inode = address
    try:
        if os.stat(path).st_ino != inode:  # the pid is another process's by now
            return None
        with open(path, "r+b", 0) as file:
            heartbeat = Heartbeat(mmap.mmap(file.fileno(), SIZE))
        found = heartbeat.read()
        # Only a path in /proc proves that the pid is still the actor's.
        if unwanted and found and ABANDON and sys.platform == "linux":
            heartbeat.unwanted = unwanted
            os.kill(pid, ABANDON)
    except OSError:
        return None
    return found


def split_path() -> tuple[list[str], list[str]]:
    """The entries of `sys.path` before the standard library, and the rest."""
    path = [os.path.abspath(each) for each in sys.path if isinstance(each, str)]
    library = os.path.dirname(os.path.abspath(struct.__file__))
    cut = path.index(library) if library in path else 0
    return path[:cut], path[cut:]
