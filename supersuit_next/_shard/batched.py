"""The simulator for a user's `BatchedEnv`."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from supersuit_next._core.buffers import Buffers
from supersuit_next._core.errors import VecEnvTypeError
from supersuit_next._core.layout import Layout
from supersuit_next._envs.building import Built
from supersuit_next._shard.batch_rows import BatchRows, by_home
from supersuit_next._shard.commands import Path, Reply, ResetArgs


class BatchedSimulator:
    """One `BatchedEnv` holds all the copies, until a restart builds another for those it lost."""

    def __init__(self, layout: Layout, buffers: Buffers) -> None:
        self._layout, self._buffers = layout, buffers
        self._built: dict[int, Built] = {}
        self._homes: dict[int, BatchRows] = {}
        self._has_one_home = True

    def add(self, copy: int, built: Built) -> None:
        if self._built.get(copy) is not built:  # else it came with an earlier copy of its batch
            rows = BatchRows(built, self._layout, self._buffers)
            rows.hold(built.source.unwrapped, built.source.batch_copies)
            self._built |= dict.fromkeys(rows.slots, built)
            self._homes |= dict.fromkeys(rows.slots, rows)
            self._has_one_home = len(rows.slots) == len(self._homes)

    def groups(self, copies: Sequence[int]) -> Iterable[Sequence[int]]:
        return (copies,) if self._has_one_home and copies else by_home(copies, self._homes)

    def reset(self, copies: Sequence[int], args: Sequence[ResetArgs], reply: Reply) -> None:
        self._homes[copies[0]].reset(copies, args, reply)

    def step(self, copies: Sequence[int], reply: Reply) -> list[int] | None:
        return self._homes[copies[0]].step(copies, reply)

    def action_masks(self, copies: Sequence[int], team: int) -> NDArray[np.bool_]:
        return self._homes[copies[0]].action_masks(copies, team)

    @contextmanager
    def open(self, copy: int, *, only_looks: bool) -> Iterator[Any]:
        built = self._built[copy]
        built.source.batch_index = self._homes[copy].slots[copy]
        yield built.env

    def path(self, copy: int) -> Path:
        return Path("batched", None)

    def get_state(self, copy: int) -> None:
        return None

    def set_state(self, copy: int, state: Any) -> None:
        raise VecEnvTypeError("it was saved by get_state(), but a BatchedEnv can only be replayed")
