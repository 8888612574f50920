"""Where a worker is, in memory that others can read even while its env hangs with the GIL held.

Ray carries this module to the nodes by value, so it imports only the standard library.
"""

import mmap
import signal
import time
from typing import TypeAlias

# Asks a worker to look whether its command is still wanted. Workers leave SIGINT to the caller.
ABANDON = getattr(signal, "SIGUSR1", None)
SIZE = 64  # bytes: a cache line, so that workers do not slow each other

# Where another process on the same machine finds a heartbeat: the pid, a path and its inode.
Address: TypeAlias = tuple[int, str, int]

_COPY, _BEGAN, _UNWANTED = range(3)


class Heartbeat:
    """Number `index` of the heartbeats in `memory`."""

    def __init__(self, memory: mmap.mmap, index: int = 0) -> None:
        self._cells = memoryview(memory)[index * SIZE : (index + 1) * SIZE].cast("d")

    def beat(self, copy: int) -> None:
        """Record that a call of this copy's env begins."""
        self._cells[_BEGAN] = time.monotonic()
        self._cells[_COPY] = copy

    def rest(self) -> None:
        """Record that the worker is between commands."""
        self._cells[_BEGAN] = 0.0

    def read(self) -> tuple[int, float] | None:
        """The copy that the worker is in and for how many seconds, if it is in one."""
        copy, began = self._cells[_COPY], self._cells[_BEGAN]
        return (int(copy), time.monotonic() - began) if began else None

    @property
    def unwanted(self) -> int:
        """The last ticket whose command the worker may give up, when it gets `ABANDON`."""
        return int(self._cells[_UNWANTED])

    @unwanted.setter
    def unwanted(self, ticket: int) -> None:
        self._cells[_UNWANTED] = ticket
