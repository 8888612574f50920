"""The backend that runs every copy in the caller's process."""

from supersuit_next._backends.protocol import Answer, Backend
from supersuit_next._core.buffers import Buffers
from supersuit_next._core.layout import Layout
from supersuit_next._shard.commands import Command
from supersuit_next._shard.shard import Shard


class InProcess(Backend):
    """One shard, which runs each command as it is sent. There is no worker to watch or replace."""

    def __init__(self, num_copies: int) -> None:
        self.shards = [range(num_copies)]
        self.shard: Shard = Shard(self.shards[0], lambda layout: self._buffers)
        self._answers: list[tuple[int, Answer]] = []

    def allocate(self, layout: Layout) -> Buffers:
        self._buffers: Buffers = Buffers(layout)
        return self._buffers

    def send(self, shard: int, command: Command) -> None:
        self._answers.append((shard, self.shard.run(command)))

    def receive(self, timeout: float) -> list[tuple[int, Answer]]:
        answers, self._answers = self._answers, []
        return answers

    def forget(self) -> None:
        self._answers = []
