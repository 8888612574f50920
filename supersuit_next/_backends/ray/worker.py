"""What an actor runs: a shard with buffers of its own, and a board that shows where it is."""

from __future__ import annotations

import mmap
import os
import signal
import struct
import sys
import time
from types import FrameType

from supersuit_next._backends.ray.raw_rows import ActorEnd, Result
from supersuit_next._backends.ray.remote import BEGAN, BOARD_SIZE, COPY, TICKET, UNWANTED
from supersuit_next._backends.registries import import_registries
from supersuit_next._shard.commands import Close


class _Unwanted(BaseException):
    """The caller has given up on the command. Envs that catch `Exception` let it through."""


class Worker:
    """Serves one shard.

    Attributes:
        address: The pid, and the descriptor and name of the board, on a system with `/proc`.
    """

    def __init__(self, copies: range, registries: bytes) -> None:
        import_registries(registries)
        self._end = ActorEnd(copies, self._begin)
        self._ticket = 0  # of the command under way
        self.address: tuple[int, int, str] | None = None
        descriptor = -1
        if sys.platform == "linux":
            name = f"supersuit_next-{os.urandom(16).hex()}"
            descriptor = os.memfd_create(name)
            os.ftruncate(descriptor, BOARD_SIZE)
            self.address = (os.getpid(), descriptor, name)
            signal.signal(signal.SIGUSR1, self._give_up)
        self._board = memoryview(mmap.mmap(descriptor, BOARD_SIZE)).cast("d")

    def serve(self, message: bytes) -> Result:
        """Answer a command, which follows its ticket."""
        try:
            try:
                (self._ticket,) = struct.unpack_from(TICKET, message)
                return self._end.answer(message[struct.calcsize(TICKET) :])
            finally:
                self._ticket = 0
        except _Unwanted:
            return b""
        finally:
            self._board[BEGAN] = 0.0

    def close(self) -> None:
        """Close the envs, unless a command has done so."""
        self._end.shard.run(Close())

    def _begin(self, copy: int) -> None:
        self._board[BEGAN] = time.monotonic()
        self._board[COPY] = copy

    def _give_up(self, number: int, frame: FrameType | None) -> None:
        # The signal may come late, when a command that is wanted has begun.
        if 0 < self._ticket <= self._board[UNWANTED]:
            self._ticket = 0
            raise _Unwanted
