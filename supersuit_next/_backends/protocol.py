"""What the engine asks of a backend."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from supersuit_next._core.buffers import Buffers
from supersuit_next._core.errors import VecEnvError, WorkerError
from supersuit_next._core.layout import Layout
from supersuit_next._shard.commands import Command, Reply
from supersuit_next._shard.shard import Shard

# An error in place of a reply means that the whole command failed.
Answer: TypeAlias = Reply | VecEnvError


class Progress(NamedTuple):
    """Which copy's env a shard is calling now, and for how long it has been."""

    copy: int
    seconds: float  # since the call began


class Backend(ABC):
    """Runs a `Shard` for each of `shards`, which answers its commands one by one, in order.

    A backend must define the four abstract methods. The others manage workers, and by default do
    nothing.

    Attributes:
        shards: The copies of each shard, as `split` shares them out.
        shard: The one shard, if it is in this process.
    """

    shards: Sequence[range]
    shard: Shard | None = None

    @abstractmethod
    def allocate(self, layout: Layout) -> Buffers:
        """Make the caller's buffers, before the first `Configure`.

        A `Step` takes its actions from them, and a command's rows are in them once it is answered.
        """

    @abstractmethod
    def send(self, shard: int, command: Command) -> None:
        """Start a command. If this raises, it was not sent."""

    @abstractmethod
    def receive(self, timeout: float) -> list[tuple[int, Answer]]:
        """The answers that have come, with their shards, after waiting up to `timeout` for one.

        A `WorkerError` answers every open command of a shard whose worker is gone.
        """

    @abstractmethod
    def forget(self) -> None:
        """Drop the answers to all commands sent so far, even after an interrupted call."""

    def progress(self, shard: int) -> Progress | None:
        """What the shard is doing, if it is known to be inside an env."""

    def interrupt(self, shard: int) -> None:
        """Ask the shard to give up the command that it is in, if that can be done."""

    def kill(self, shard: int) -> None:
        """End the shard's worker now."""

    def replace(self, shard: int) -> None:
        """Give the shard a new worker, which has no copies yet."""

    def close(self) -> None:
        """End every worker and free all resources, in bounded time. It may be called twice."""


def split(num_copies: int, num_shards: int) -> list[range]:
    """Share copies among shards as evenly as possible."""
    starts = [-(-shard * num_copies // num_shards) for shard in range(num_shards + 1)]
    return [range(starts[shard], starts[shard + 1]) for shard in range(num_shards)]


def worker_error(
    copies: Sequence[int], message: str, kind: type[WorkerError] = WorkerError
) -> WorkerError:
    """The error for a worker that took these copies with it."""
    error = kind(message)
    error.copies = tuple(copies)
    return error
