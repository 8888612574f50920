"""The backend that runs every copy in the caller's process."""

from __future__ import annotations

from collections.abc import Sequence

from supersuit_next._backends.protocol import Answer
from supersuit_next._data.buffers import Buffers, buffer_size
from supersuit_next._data.layout import Layout
from supersuit_next._envs.building import Factory
from supersuit_next._shard.commands import Command
from supersuit_next._shard.shard import Shard
from supersuit_next._util.limits import check_fits


class InProcess:
    """One shard, which runs each command as it is sent. There is no worker to watch or replace."""

    def __init__(self, num_copies: int) -> None:
        self.shards = [range(num_copies)]
        self.shard = Shard(self.shards[0], lambda layout: self._buffers)
        self._answers: list[tuple[int, Answer]] = []

    def freeze(self, factories: Sequence[Factory]) -> Sequence[Factory]:
        return factories

    def neighbours(self, copies: range) -> int:
        return len(copies)

    def allocate(self, layout: Layout) -> Buffers:
        check_fits(buffer_size(layout))
        self._buffers: Buffers = Buffers(layout)
        return self._buffers

    def send(self, shard: int, command: Command) -> None:
        self._answers.append((shard, self.shard.run(command)))

    def receive(self, timeout: float) -> list[tuple[int, Answer]]:
        answers, self._answers = self._answers, []
        return answers

    def progress(self, shard: int) -> None:
        return None

    def forget(self) -> None:
        self._answers = []

    def interrupt(self, shard: int) -> None:
        pass

    def kill(self, shard: int) -> None:
        pass

    def replace(self, shard: int) -> None:
        pass

    def close(self) -> None:
        pass
