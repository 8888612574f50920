"""Every call that differs between Linux, other POSIX systems and Windows."""

import contextlib
import errno
import mmap
import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any, TypeAlias

from supersuit_next._core.limits import no_room

# Whether to use the calls that only Linux has. Tests clear it to run the portable path.
LINUX = sys.platform == "linux"

yield_core: Callable[[], None] = getattr(os, "sched_yield", lambda: time.sleep(0))

Handle: TypeAlias = Any  # how a worker finds a socket or memory: a descriptor, or Windows' token


class SharedMemory:
    """Memory that has no name in any file system, so it goes when its last user does.

    Workers get it when they start, before its size is known. `/dev/shm` is never used.
    """

    def __init__(self) -> None:
        self.handle: Handle = f"supersuit_next-{os.urandom(16).hex()}"
        self._file = None
        _fill_standard_streams()
        if sys.platform == "linux" and LINUX:
            # Some builds of Python lack the call, and some sandboxes refuse it.
            with contextlib.suppress(AttributeError, OSError):
                self._file = open(os.memfd_create("supersuit_next"), "r+b", 0)  # noqa: SIM115
        if sys.platform != "win32" and not self._file:
            self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        if self._file:
            self.handle = self._file.fileno()

    def allocate(self, size: int) -> mmap.mmap:
        """Claim every page now, so that a shortage is an error here and never a SIGBUS later."""
        try:
            if sys.platform == "linux" and LINUX:
                os.posix_fallocate(self.handle, 0, size)
            elif self._file:
                zeros = bytes(min(size, 1 << 20))
                while self._file.tell() < size:
                    self._file.write(zeros)
            return map_memory(self.handle, size)
        except OSError as error:
            if error.errno in (errno.EMFILE, errno.ENFILE):
                raise
            raise no_room(size, f"the system refused them ({error})") from error

    def close(self) -> None:
        """Let go of it. Arrays that still point into it keep it mapped."""
        if self._file:
            self._file.close()


def map_memory(handle: Handle, size: int) -> mmap.mmap:
    """Map a `SharedMemory` into this process."""
    if sys.platform == "win32":
        return mmap.mmap(-1, size, tagname=handle)
    return mmap.mmap(handle, size)


def spawn(
    code: str, environ: dict[str, str], sock: socket.socket, *memories: Handle
) -> tuple[subprocess.Popen[bytes], Handle]:
    """Run `code` in a new interpreter, with a pipe to its stdin, and give it the socket.

    It gets a process group of its own: a terminal's Ctrl-C does not reach it, and killing it takes
    along any simulator that its envs started.
    """
    # Such as -O and -W, which multiprocessing hands on in the same way.
    flags: list[str] = getattr(subprocess, "_args_from_interpreter_flags", list)()
    command = [sys.executable, *flags, "-u", "-c", code]
    if sys.platform == "win32":
        # A venv's python.exe is a launcher with another pid, which a socket cannot be shared with.
        command[0] = getattr(sys, "_base_executable", sys.executable)
        environ = {**environ, "__PYVENV_LAUNCHER__": sys.executable}
        group = subprocess.CREATE_NEW_PROCESS_GROUP
        process = subprocess.Popen(command, 0, stdin=-1, env=environ, creationflags=group)
        return process, sock.share(process.pid)
    inherited = (sock.fileno(), *memories)
    process = subprocess.Popen(
        command, 0, stdin=subprocess.PIPE, env=environ, pass_fds=inherited, process_group=0
    )
    return process, sock.fileno()


def adopt(sock: Handle, *memories: Handle) -> socket.socket:
    """In a worker: open the socket from `spawn`, and keep all the handles from its own children."""
    if sys.platform == "win32":
        return socket.fromshare(sock)
    for handle in (sock, *memories):
        os.set_inheritable(handle, False)
    return socket.socket(fileno=sock)


def kill_group(pid: int) -> None:
    """Kill a worker and whatever it started."""
    with contextlib.suppress(OSError):
        if sys.platform == "win32":
            os.kill(pid, signal.SIGTERM)
        else:
            os.killpg(pid, signal.SIGKILL)


def die_with_caller(linux: bool) -> None:
    """In a worker: be killed when stdin closes, as it does however the caller's process ends."""
    lifeline = os.dup(0)
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)
    # An env may hang with the GIL held, so something outside Python must do the killing.
    with contextlib.suppress(OSError):
        if sys.platform == "linux" and linux:
            import fcntl

            fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpid())
            fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
            fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
        elif sys.platform != "win32":
            shell = ["sh", "-c", "trap '' HUP INT TERM USR1; read _; kill -s KILL 0"]
            streams = [(os.POSIX_SPAWN_DUP2, lifeline, 0)]
            os.posix_spawn("/bin/sh", shell, {}, file_actions=streams)

    def watch() -> None:
        """For Windows, and for a caller that has gone already."""
        os.read(lifeline, 1)
        kill_group(os.getpid())

    threading.Thread(target=watch, name="lifeline", daemon=True).start()


@contextlib.contextmanager
def uninterrupted() -> Iterator[None]:
    """Put off a Ctrl-C until the end of the block, so that no process is half started or ended."""
    handler = signal.getsignal(signal.SIGINT)
    if not callable(handler) or threading.current_thread() is not threading.main_thread():
        yield
        return
    frames: list[FrameType | None] = []
    signal.signal(signal.SIGINT, lambda number, frame: frames.append(frame))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if frames:
            handler(signal.SIGINT, frames[0])


def _fill_standard_streams() -> None:
    """If a daemon has closed stdout, a socket or the memory would get its number, and its text."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)
