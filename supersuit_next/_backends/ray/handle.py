"""The caller's hold on one actor."""

import struct
import time
from collections import deque
from typing import Any, TypeAlias

from supersuit_next._backends.protocol import Progress, worker_error
from supersuit_next._backends.ray.cluster import Plan, Session, refusal
from supersuit_next._backends.ray.remote import TICKET
from supersuit_next._core.errors import WorkerError
from supersuit_next._core.layout import name_copies

Ref: TypeAlias = Any  # a `ray.ObjectRef`

_PROBE_PATIENCE = 10.0  # seconds for a probe, for which Ray may have to start a process
_PROBE_AGAIN = 1.0  # seconds between probes to a call that is over the limit and still allowed


class ActorHandle:
    """An actor, and the replies that it has yet to give. Calls to Ray need a live session.

    Attributes:
        starting: Ready when the actor is.
        owed: The replies that are wanted, oldest first. None stands for one that cannot come.
        gone: How the actor ended, once it has.
    """

    # A probe is a Ray task that reads the actor's heartbeat. These are about the oldest command
    # that has no reply yet:
    _since: float  # when it became the oldest
    _open_probe: Ref | None  # a probe that is under way
    _probe_sent: float  # when that probe was sent
    _last_found: Progress | None  # what the last probe found
    _next_probe: float

    def __init__(self, session: Session, plan: Plan, copies: range) -> None:
        self._session = session
        self.copies = copies
        self.owed: deque[Ref | None] = deque()
        self.gone: str | None = None
        self._sent = self._unwanted = 0  # tickets
        self._place: tuple[str, Any] = ("", None)  # its node, and the address of its heartbeat
        self._interruption: Ref | None = None
        self._restart_clock()
        try:
            self._actor = session.actor_class.options(**plan.options).remote()
        except (TypeError, ValueError) as error:
            raise refusal(error) from error
        self.starting: Ref = self._actor.start.remote(copies, plan.setup)

    def finish_start(self) -> None:
        """Take the result of `starting`, which must be ready."""
        ray = self._session.ray
        try:
            self._place = ray.get(self.starting)
        except ray.exceptions.RayError as error:
            raise self.error(
                "could not start. Every node needs supersuit_next and the env's packages, "
                f"installed or from a runtime_env. Ray says:\n\n{error}"
            ) from None

    def send(self, payload: bytes) -> None:
        """Send a command."""
        if not self.owed:
            self._restart_clock()
        self._sent += 1
        message = struct.pack(TICKET, self._sent) + payload
        self.owed.append(None if self.gone else self._actor.serve.remote(message))

    def take(self) -> None:
        """Note that the oldest reply has come."""
        self.owed.popleft()
        self._restart_clock()

    def forget(self) -> None:
        """Stop wanting the replies to all commands so far."""
        self._unwanted = self._sent
        self.owed.clear()

    def progress(self, limit: float) -> Progress | None:
        """What the last probe found. A probe is sent only once a call may be `limit` seconds old.

        The seconds are never extrapolated, since the actor may have gone on to another copy.
        """
        now = time.monotonic()
        if self._open_probe is None:
            if now < max(self._since + limit, self._next_probe):
                return self._last_found
            if self._next_probe == self._since:
                # Until the first probe is back, keep the engine from blaming all the copies.
                self._last_found = Progress(self.copies[0], 0.0)
            self._open_probe, self._probe_sent = self._probe(unwanted=0), now
        if not self._is_ready(self._open_probe):
            return self._last_found if now - self._probe_sent < _PROBE_PATIENCE else None
        try:
            found = self._session.ray.get(self._open_probe)
        except self._session.ray.exceptions.RayError:
            found = None
        self._open_probe, self._last_found = None, Progress(*found) if found else None
        left = limit - found[1] if found else -1.0
        self._next_probe = now + (left if left >= 0 else _PROBE_AGAIN)
        return self._last_found

    def interrupt(self) -> None:
        """Make it give up a command that was forgotten."""
        if self._interruption is None or self._is_ready(self._interruption):
            self._interruption = self._probe(self._unwanted)

    def ask_to_exit(self) -> Ref:
        """Let it close its envs and run its `atexit` handlers. The result is ready once it has."""
        return self._actor.stop.remote()

    def kill(self, how: str = "was killed") -> None:
        """End it, or withdraw the request for it. Ray ends what its envs have started."""
        if not self.gone and self._session.alive:
            self._session.ray.kill(self._actor)
        self.gone = self.gone or how

    def error(self, what: str) -> WorkerError:
        """The error that says that this actor did `what`."""
        return worker_error(self.copies, f"The Ray actor of {name_copies(self.copies)} {what}")

    def _restart_clock(self) -> None:
        self._since = self._probe_sent = self._next_probe = time.monotonic()
        self._open_probe = self._last_found = None

    def _probe(self, unwanted: int) -> Ref:
        node, address = self._place
        strategies = self._session.ray.util.scheduling_strategies
        there = strategies.NodeAffinitySchedulingStrategy(node, soft=False)
        return self._session.probe.options(scheduling_strategy=there).remote(address, unwanted)

    def _is_ready(self, ref: Ref) -> bool:
        return bool(self._session.ray.wait([ref], timeout=0)[0])
