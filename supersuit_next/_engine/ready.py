"""First-ready stepping: copies step on their own, and come back in the order they finish."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable

from supersuit_next._engine.recovery import Fleet
from supersuit_next._engine.turns import Turn, Turns


class ReadyQueue:
    """The one-copy turns that `send` has started and `recv` has not yet returned.

    Attributes:
        out: Their copies.
        flying: The turns that are not over.
    """

    def __init__(self, fleet: Fleet, turns: Turns) -> None:
        self._fleet = fleet
        self._turns = turns
        self.out: set[int] = set()
        self.flying: list[Turn] = []
        self._landed: deque[Turn] = deque()

    def send(self, copies: Iterable[int]) -> None:
        """Start a step of each copy."""
        for copy in copies:
            self.out.add(copy)
            self.flying.append(self._turns.step(self._fleet.shard_of[copy], range(copy, copy + 1)))

    def take(self, count: int | None) -> list[Turn]:
        """The first `count` turns to be over, or all that are and at least one, sorted by copy."""
        self._land(block=False)
        while len(self._landed) < (count or 1):
            self._land(block=True)
        turns = [self._landed.popleft() for _ in range(count or len(self._landed))]
        turns.sort(key=lambda turn: turn.copies[0])
        self.out.difference_update([turn.copies[0] for turn in turns])
        return turns

    def _land(self, *, block: bool) -> None:
        self._fleet.dispatcher.pump(block=block)
        flying: list[Turn] = []
        for turn in self.flying:
            (self._landed if self._turns.advance(turn) else flying).append(turn)
        self.flying = flying
