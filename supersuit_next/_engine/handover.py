"""What a rebuilt copy inherits from the one that was lost."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from typing import Any

from supersuit_next._data.buffers import Buffers, Part
from supersuit_next._data.layout import Layout
from supersuit_next._engine.scheduler import Job
from supersuit_next._shard import queries
from supersuit_next._shard.commands import Apply, Command, Park, Reply, Reset, Revive, Step
from supersuit_next._shard.stepper import Stepper


class Handover:
    """Keeps what `set_attr` gave each copy and, if told of the answers, its last good rows."""

    def __init__(self, layout: Layout, buffers: Buffers) -> None:
        self._layout = layout
        self.buffers = buffers
        # A worker may die halfway through a row, so the rows cannot be their own backup.
        self._last_good: Buffers | None = None
        self._attributes: dict[str, dict[int, Any]] = {}

    def note(self, job: Job) -> None:
        """Keep the rows that an answered job wrote."""
        answer, command = job.answer, job.command
        if isinstance(answer, Reply) and isinstance(command, Step | Reset | Park):
            good = [copy for copy in command.copies if copy not in answer.errors]
            if good:
                self._last_good = self._last_good or Buffers(self._layout)
                self._last_good.unpack(self.buffers.pack(good, Part.CURRENT, shared=True))

    def remember_attribute(self, name: str, value: Any, copies: Iterable[int]) -> None:
        """Have these copies' successors get the attribute too, in the order that they were set."""
        by_copy = self._attributes.pop(name, {})
        self._attributes[name] = by_copy | dict.fromkeys(copies, queries.own_copy(value))

    def commands(self, copies: list[int], seeds: Mapping[int, int]) -> Iterator[Command]:
        """Put the last good rows back, and give the commands for some new copies of one shard."""
        for name, values in self._attributes.items():
            own = {copy: values[copy] for copy in copies if copy in values}
            if own:
                yield Apply(list(own), partial(_set_again, name, own))
        if self._last_good:
            parcel = self._last_good.pack(copies, Part.CURRENT)
            self.buffers.unpack(parcel)
            yield Revive(copies, [seeds[copy] for copy in copies], parcel)


def _set_again(name: str, values: Mapping[int, Any], stepper: Stepper) -> None:
    queries.set_attribute(name, values[stepper.copy], stepper)
