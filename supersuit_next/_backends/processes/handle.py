"""The caller's hold on one worker process."""

import contextlib
import os
import pickle
import signal
import socket
import subprocess
import sys
from typing import Any

from supersuit_next._backends.heartbeat import ABANDON
from supersuit_next._backends.inheritance import ONE_THREAD
from supersuit_next._backends.processes import system
from supersuit_next._backends.processes.channel import Channel
from supersuit_next._backends.protocol import Progress, worker_error
from supersuit_next._core.errors import WorkerError
from supersuit_next._core.layout import name_copies

# A new interpreter, never a fork, so the caller's threads and locks do not matter. It imports the
# library from the caller's `sys.path`, and never runs the caller's script.
_BOOTSTRAP = """\
import sys
del sys.path[0]
import pickle
try:
    sys.path[:], sys.argv[:], startup = pickle.load(sys.stdin.buffer)
except EOFError:
    sys.exit()  # the caller has gone
from supersuit_next._backends.processes.worker import main
main(*startup)
"""


class WorkerHandle:
    """A worker, its channel, and the count of commands sent and answered.

    Attributes:
        sent: The ticket of the last command.
        answered: Answers up to this ticket have come, or are no longer wanted.
    """

    def __init__(self, copies: range, index: int, memories: list[Any]) -> None:
        self._copies = copies
        self.sent = self.answered = 0
        self._killed = False
        self._backlog = (0, 0)
        ours, theirs = socket.socketpair()
        with theirs:
            try:
                self._process, sock = system.spawn(
                    _BOOTSTRAP, {**ONE_THREAD, **os.environ}, theirs, *memories
                )
            except BaseException:
                ours.close()
                raise
        self.channel = Channel(ours)
        startup = (copies, index, sock, *memories, system.LINUX)
        path = [os.path.abspath(each) for each in sys.path if isinstance(each, str)]
        if self._process.stdin:
            with contextlib.suppress(OSError):  # it died at once, which the first command finds
                self._process.stdin.write(pickle.dumps((path, sys.argv, startup)))

    def send_inheritance(self, inheritance: bytes) -> None:
        """Send what `export_inheritance` gave, which must come before any command."""
        self.channel.send(0, inheritance)

    def send(self, payload: bytes) -> None:
        """Send a command."""
        self.sent += 1
        self.channel.send(self.sent, payload)

    def has_exited(self) -> bool:
        """Whether it is gone, which the channel does not show if an env has forked."""
        return self._process.poll() is not None

    def is_transferring(self) -> bool:
        """Whether part of a large message has moved since this was last asked."""
        before, self._backlog = self._backlog, (len(self.channel.inbox), len(self.channel.outbox))
        return self._backlog not in (before, (0, 0))

    def interrupt(self) -> None:
        """Send the `ABANDON` signal. It must be past its start, when that would kill it."""
        if ABANDON:
            self._process.send_signal(ABANDON)

    def exit_error(self, progress: Progress | None) -> WorkerError:
        """Say how a worker ended whose channel has broken."""
        self._wait(0.5)
        how, hint = _cause_of_death(self._process.returncode)
        if self.channel.error:
            how, hint = f"could not be reached ({self.channel.error})", "It has been killed."
        self.stop()
        doing = f" while running copy {progress.copy}" if progress else ""
        message = f"The worker of {name_copies(self._copies)} {how}{doing}. {hint}"
        return worker_error(self._copies, message)

    def stop(self, grace: float = 0.0) -> None:
        """Give it `grace` seconds to exit, then kill it and whatever it has left running."""
        with system.uninterrupted():
            self._wait(grace)
            if not self._killed:  # a second time, its pid might be another process's
                self._killed = True
                system.kill_group(self._process.pid)
            self._wait(2.0)
            self.let_go()

    def let_go(self) -> None:
        """Close this process's ends of the socket and the lifeline."""
        self.channel.socket.close()
        self.channel.broken = True
        if self._process.stdin:
            self._process.stdin.close()

    def disown(self) -> None:
        """In a forked child: leave the worker to the process that started it."""
        self.let_go()
        self._killed = True
        self._process.returncode = 0

    def _wait(self, seconds: float) -> None:
        with system.uninterrupted(), contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(seconds)


def _cause_of_death(code: int | None) -> tuple[str, str]:
    """What an exit status means, and what to do about it."""
    if code is None:
        return "lost its connection", "An env must not close descriptors that it did not open."
    if code >= 0:
        return f"exited with code {code}", "Its last words, if any, are on stderr."
    name = {each.value: each.name for each in signal.Signals}.get(-code, f"signal {-code}")
    hint = "Something else on this machine sent that."
    if name == "SIGKILL":
        hint = "The system sends that when memory runs out, so check the envs' memory use."
    elif name in ("SIGSEGV", "SIGABRT", "SIGBUS", "SIGFPE", "SIGILL"):
        hint = "Set PYTHONFAULTHANDLER=1 to see where native code crashes."
    return f"was killed by {name}", hint
