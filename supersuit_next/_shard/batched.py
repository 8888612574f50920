"""The simulator for a user's `BatchedEnv`."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from supersuit_next._core.buffers import Buffers
from supersuit_next._core.errors import VecEnvError, VecEnvTypeError
from supersuit_next._core.layout import Layout
from supersuit_next._envs.building import Built
from supersuit_next._shard.batch_base import BatchStepper
from supersuit_next._shard.batch_rows import BatchRows
from supersuit_next._shard.batch_turns import BatchTurns
from supersuit_next._shard.commands import Apply, Path, Reach, Reply, ResetArgs
from supersuit_next._shard.simulator import ask_env


class BatchedSimulator:
    """One `BatchedEnv` holds all the copies, until a restart builds another for those it lost."""

    def __init__(self, layout: Layout, buffers: Buffers) -> None:
        self._layout, self._buffers = layout, buffers
        self._built: dict[int, Built] = {}
        self._batch_of: dict[int, BatchStepper] = {}
        self._has_one_batch = True

    def add(self, copy: int, built: Built) -> None:
        if self._built.get(copy) is not built:  # else it came with an earlier copy of its batch
            rows = batch_stepper(built, self._layout, self._buffers)
            rows.hold(built.source.unwrapped, built.source.batch_copies)
            self._built |= dict.fromkeys(rows.slots, built)
            self._batch_of |= dict.fromkeys(rows.slots, rows)
            self._has_one_batch = len(rows.slots) == len(self._batch_of)

    def groups(self, copies: Sequence[int]) -> Iterable[Sequence[int]]:
        return (copies,) if self._has_one_batch and copies else by_batch(copies, self._batch_of)

    def reset(self, copies: Sequence[int], args: Sequence[ResetArgs], reply: Reply) -> None:
        self._batch_of[copies[0]].reset(copies, args, reply)

    def step(self, copies: Sequence[int], reply: Reply) -> list[int] | None:
        return self._batch_of[copies[0]].step(copies, reply)

    def action_masks(self, copies: Sequence[int], team: int) -> NDArray[np.bool_]:
        return self._batch_of[copies[0]].action_masks(copies, team)

    def last_masks(
        self, copies: Sequence[int], team: int, rows: NDArray[np.bool_]
    ) -> NDArray[np.bool_]:
        return self._batch_of[copies[0]].last_masks(copies, team, rows)

    @contextmanager
    def open(self, copy: int, *, only_looks: bool) -> Iterator[Any]:
        built = self._built[copy]
        built.source.batch_index = self._batch_of[copy].slots[copy]
        yield built.env

    def asker(self, command: Apply) -> Callable[[int], Any]:
        """A function that gives a copy's answer. A query of the whole env runs once per batch."""
        values: dict[BatchStepper, Any] = {}
        errors: dict[BatchStepper, VecEnvError] = {}

        def ask(copy: int) -> Any:
            if (batch := self._batch_of[copy]) in errors:
                raise errors[batch]
            if batch not in values:
                try:
                    values[batch] = ask_env(self, command, copy)
                except VecEnvError as error:
                    errors[batch] = error
                    raise
            return values[batch]

        return ask if command.reach is Reach.ENV else partial(ask_env, self, command)

    def path(self, copy: int) -> Path:
        return Path("batched", None)

    def get_state(self, copy: int) -> None:
        return None

    def set_state(self, copy: int, state: Any) -> None:
        raise VecEnvTypeError("it was saved by get_state(), but a BatchedEnv can only be replayed")


def batch_stepper(built: Built, layout: Layout, buffers: Buffers) -> BatchStepper:
    """What steps a batch of copies like this one."""
    return (BatchTurns if built.spec.turn_based else BatchRows)(built, layout, buffers)


def by_batch(copies: Sequence[int], batch_of: Mapping[int, object]) -> Iterable[Sequence[int]]:
    """The copies of each batch together, and one by one those that are in none."""
    groups: dict[object, list[int]] = {}
    for copy in copies:
        groups.setdefault(batch_of.get(copy, copy), []).append(copy)
    return groups.values()
