"""Numbered messages over a socket, which an interrupt can never leave half read or half sent."""

import errno
import select
import socket
import struct
import time
from collections.abc import Callable, Sequence

from supersuit_next._backends.processes.system import yield_core

# The seconds for which each side looks for a message before it sleeps.
CALLER_SPIN = 0.0003
WORKER_SPIN = 0.002  # long enough for a small policy to answer
_OVERSHOOT = 0.0005  # a spin that ends this late shows that the cores are crowded
_CROWDED_FOR = 0.2  # and this process then does without spinning for so long
_crowded_until = 0.0

_HEADER = struct.Struct("=QQ")  # the ticket, and the length of what follows
_CHUNK = (1 << 16,)


class Channel:
    """One end of a socket pair. No method blocks.

    Python raises KeyboardInterrupt only between bytecodes. Moving bytes between the socket and a
    box is one chain of C calls, so none can be lost on the way.

    Attributes:
        broken: The other end is gone, or cannot be reached.
        error: In the second case, why.
    """

    def __init__(self, sock: socket.socket) -> None:
        sock.setblocking(False)
        if sock.family in (socket.AF_INET, socket.AF_INET6):  # as on Windows
            # Or a second small message waits until the first is acknowledged, some 40 ms.
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.socket = sock
        self.inbox = bytearray()
        self.outbox = bytearray()
        self.broken = False
        self.error: OSError | None = None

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
        except ConnectionError:
            pass
        except OSError as error:
            return self._hindered(error)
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
        except ConnectionError:  # the other end is gone, which `pump` finds after reading the rest
            self.outbox.clear()
        except OSError as error:
            self._hindered(error)

    def _hindered(self, error: OSError) -> bool:
        """A shortage passes, so the bytes wait for the next `pump`. Any other error is the end."""
        if error.errno is None:  # not the socket's, but such as an alarm handler's TimeoutError
            raise error
        if error.errno not in (errno.ENOBUFS, errno.ENOMEM):
            self.broken, self.error = True, error
        return self.broken


def wait(channels: Sequence[Channel], spin: float, timeout: float | None) -> None:
    """Pump the channels that have news or can send more, after up to `timeout` seconds' wait.

    It looks without sleeping for the first `spin` seconds. Waking costs tens of microseconds, and
    processes that wake together are often put on the same core.
    """
    global _crowded_until
    look = (_polling if hasattr(select, "poll") else _selecting)(channels)
    ready: list[Channel] = []
    now = time.perf_counter()
    if spin and now > _crowded_until:
        until = now + spin
        while not (ready := look(0)) and now < until:
            yield_core()
            now = time.perf_counter()
        # A busy process that was given the core kept it. A sleeper would have got it back at once.
        if now > until + _OVERSHOOT:
            _crowded_until = now + _CROWDED_FOR
    for channel in ready or look(timeout):
        channel.pump()


def _polling(channels: Sequence[Channel]) -> Callable[[float | None], list[Channel]]:
    poll, by_number = select.poll(), {}
    for channel in channels:
        by_number[channel.socket.fileno()] = channel
        poll.register(channel.socket, select.POLLIN | (select.POLLOUT if channel.outbox else 0))
    return lambda seconds: [by_number[n] for n, _ in poll.poll(seconds and seconds * 1000)]


def _selecting(channels: Sequence[Channel]) -> Callable[[float | None], list[Channel]]:
    """For Windows. Elsewhere `select` fails on descriptors past 1023."""
    reading = [channel.socket for channel in channels]
    writing = [channel.socket for channel in channels if channel.outbox]

    def look(seconds: float | None) -> list[Channel]:
        readable, writable, _ = select.select(reading, writing, [], seconds)
        return [channel for channel in channels if channel.socket in readable + writable]

    return look
