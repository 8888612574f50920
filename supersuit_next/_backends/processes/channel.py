"""Numbered messages over a socket, which an interrupt can never leave half read or half sent."""

from __future__ import annotations

import selectors
import socket
import struct
import time
from collections.abc import Sequence

from supersuit_next._backends.processes.system import yield_core

# The seconds for which each side polls before it sleeps.
CALLER_SPIN = 0.0003
WORKER_SPIN = 0.001

_HEADER = struct.Struct("=QQ")  # the ticket, and the length of what follows
_CHUNK = (1 << 16,)
_Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)


class Channel:
    """One end of a socket pair. No method blocks.

    Python raises KeyboardInterrupt only between bytecodes. Moving bytes between the socket and a
    box is one chain of C calls, so none can be lost on the way.

    Attributes:
        broken: The other end is gone.
    """

    def __init__(self, sock: socket.socket) -> None:
        sock.setblocking(False)
        self.socket = sock
        self.inbox = bytearray()
        self.outbox = bytearray()
        self.broken = False

    def send(self, ticket: int, payload: bytes) -> None:
        """Send a message, or as much as fits now. `pump` sends the rest."""
        self.outbox += _HEADER.pack(ticket, len(payload)) + payload
        self._flush()

    def pump(self) -> bool:
        """Move what can be moved, and say whether anything came or the other end went."""
        if self.outbox:
            self._flush()
        before = len(self.inbox)
        try:
            any(map(self.inbox.extend, map(self.socket.recv, _CHUNK)))
        except BlockingIOError:
            return False
        except OSError:
            pass
        if len(self.inbox) == before:
            self.broken = True
        return True

    def take(self) -> tuple[int, bytearray] | None:
        """The next whole message that has come, with its ticket."""
        inbox = self.inbox
        if len(inbox) < _HEADER.size:
            return None
        ticket, length = _HEADER.unpack_from(inbox)
        end = _HEADER.size + length
        if len(inbox) < end:
            return None
        payload = inbox[_HEADER.size : end]
        del inbox[:end]
        return ticket, payload

    def _flush(self) -> None:
        try:
            any(map(self.outbox.__delitem__, map(slice, map(self.socket.send, (self.outbox,)))))
        except BlockingIOError:
            pass
        except OSError:  # the other end is gone, which `pump` finds once it has read the rest
            self.outbox.clear()


def wait(channels: Sequence[Channel], spin: float, timeout: float | None) -> None:
    """Return once a channel has had news or can send more, or after `timeout` seconds.

    It polls for `spin` seconds before it sleeps. Waking costs tens of microseconds, and processes
    that wake together are often put on the same core.
    """
    until = time.perf_counter() + spin
    while True:
        if any([channel.pump() for channel in channels]):  # noqa: C419 (pump them all)
            return
        if time.perf_counter() >= until:
            break
        yield_core()
    with _Selector() as selector:
        for channel in channels:
            writing = selectors.EVENT_WRITE if channel.outbox else 0
            selector.register(channel.socket, selectors.EVENT_READ | writing, channel)
        for key, _ in selector.select(timeout):
            key.data.pump()
