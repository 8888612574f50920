"""Commands and answers as bytes, for the backends whose shards are in other processes.

The usual step, and a reply with nothing to tell, are zero bytes. Rows that are not in shared
memory travel beside them in parcels.
"""

from __future__ import annotations

import contextlib
import pickle
import traceback
from collections.abc import Callable, Sequence
from typing import Any

from supersuit_next._backends.protocol import Answer, name_copies
from supersuit_next._data.buffers import Buffers, Parcel, Part
from supersuit_next._data.layout import Layout
from supersuit_next._shard.commands import Build, Command, Park, Reply, Reset, Step
from supersuit_next._shard.shard import Shard
from supersuit_next._util import pickling
from supersuit_next._util.errors import VecEnvError, VecEnvTypeError
from supersuit_next._util.seeding import seed_globals

_NOTHING_TO_TELL = Reply()


def dump_for_worker(value: Any, *, factory: bool = False) -> bytes:
    """Pickle a value that a worker needs, or say why that cannot be done."""
    try:
        return pickling.dumps(value)
    except Exception as error:
        what, cure = "An argument or option", "Pass plain data"
        if factory:
            what = "The factory"
            cure = "Pass a factory that creates locks, files and connections when it is called"
        raise VecEnvTypeError(
            f"{what} cannot be pickled ({error}), so it cannot reach the workers. {cure}, or use "
            "num_workers=0."
        ) from error


class CallerEnd:
    """The caller's side of the wire to the shard that holds `copies`."""

    def __init__(self, copies: range) -> None:
        self._copies = copies
        self.buffers: Buffers | None = None  # set once they are allocated

    def encode(self, command: Command) -> bytes:
        """The bytes for `ShardEnd.serve`."""
        parcel = None
        if type(command) is Step and self.buffers is not None:
            parcel = self.buffers.pack(command.copies, Part.ACTIONS)
            if parcel is None and command.copies == self._copies:
                return b""
        return dump_for_worker((command, parcel), factory=isinstance(command, Build))

    def decode(self, data: bytes | bytearray) -> Answer:
        """Read what `ShardEnd.serve` returned, and put the rows that came with it in place."""
        if not data:
            return Reply()
        try:
            message: tuple[Answer, list[Parcel]] = pickling.loads(data)
        except Exception as error:
            return VecEnvTypeError(
                f"A result of {name_copies(self._copies)} could not be unpickled here ({error!r}). "
                "Make the env return plain data."
            )
        answer, parcels = message
        if self.buffers is not None:
            for parcel in parcels:
                self.buffers.unpack(parcel)
        return answer


class ShardEnd:
    """A shard in a process of its own, with its side of the wire. The arguments are `Shard`'s."""

    def __init__(
        self,
        copies: range,
        buffers_for: Callable[[Layout], Buffers],
        on_copy: Callable[[int], None] | None = None,
    ) -> None:
        self._step_all = Step(copies)
        self._buffers_for = buffers_for
        self.buffers: Buffers | None = None
        self.shard = Shard(self._make_buffers_once, on_copy)

    def serve(self, data: bytes | bytearray) -> bytes:
        """Run the command in `data`, and return the bytes for `CallerEnd.decode`."""
        try:
            command = self._read(data) if data else self._step_all
            reply = self.shard.run(command)
            parcels = self._pack(command, reply)
            if not parcels and reply == _NOTHING_TO_TELL:
                return b""
            return self._write(reply, parcels)
        except VecEnvError as error:
            failure = error
        except Exception:
            failure = VecEnvError(
                f"The worker of {name_copies(self._step_all.copies)} could not carry out a "
                f"command:\n\n{traceback.format_exc()}"
            )
        return pickle.dumps((failure, []))

    def _make_buffers_once(self, layout: Layout) -> Buffers:
        if self.buffers is None:
            self._layout, self.buffers = layout, self._buffers_for(layout)
        return self.buffers

    def _read(self, data: bytes | bytearray) -> Command:
        try:
            message: tuple[Command, Parcel | None] = pickling.loads(data)
        except Exception as error:
            raise VecEnvTypeError(
                f"The worker of {name_copies(self._step_all.copies)} could not unpickle a factory "
                f"or argument ({error!r}). Make sure that the modules it uses can be imported "
                f"there, or use num_workers=0.\n\n{traceback.format_exc()}"
            ) from None
        command, parcel = message
        if self.buffers is not None:
            self.buffers.unpack(parcel)
        if isinstance(command, Reset):
            for copy, order in zip(command.copies, command.orders, strict=True):
                if order.seed is not None:
                    seed_globals(order.seed, copy)
                    break
        return command

    def _pack(self, command: Command, reply: Reply) -> list[Parcel]:
        """The rows that the command wrote and that the caller cannot see."""
        buffers = self.buffers
        if buffers is None or buffers.all_shared or not isinstance(command, Step | Reset | Park):
            return []
        parts = Part.CURRENT
        if isinstance(command, Step):
            parts |= Part.OUTCOME
            teams = zip(self._layout.teams, buffers.teams, strict=True)
            if any(arrays.finished[team.rows(command.copies)].any() for team, arrays in teams):
                parts |= Part.FINAL_OBS
        parcels = [self._pack_rows(buffers, command.copies, parts)]
        if reply.ended:
            parcels.append(buffers.pack(reply.ended, Part.FINAL_STATE))
        return [parcel for parcel in parcels if parcel is not None]

    def _pack_rows(self, buffers: Buffers, copies: Sequence[int], parts: Part) -> Parcel | None:
        return buffers.pack(copies, parts)

    def _write(self, reply: Reply, parcels: list[Parcel]) -> bytes:
        # Plain pickle is quicker, and fails on just the things that need cloudpickle.
        with contextlib.suppress(Exception):
            return pickle.dumps((reply, parcels), pickle.HIGHEST_PROTOCOL)
        try:
            return pickling.dumps((reply, parcels))
        except Exception as error:
            raise VecEnvTypeError(
                f"{self._culprit(reply)} cannot be pickled ({error}), so it cannot leave its "
                "worker. Make it plain data, or use num_workers=0."
            ) from None

    def _culprit(self, reply: Reply) -> str:
        for team, table in (*reply.infos.items(), *reply.final_infos.items()):
            for key, column in table.items():
                for row, value in zip(column.rows, column.unpack(), strict=True):
                    if not _can_pickle((key, value)):
                        return f"The info key {key!r} of {self._layout.teams[team].who(row)}"
        for copy, value in reply.values.items():
            if not _can_pickle(value):
                return f"What copy {copy} returned"
        return f"An observation of {name_copies(self._step_all.copies)}"


def _can_pickle(value: Any) -> bool:
    try:
        pickling.dumps(value)
    except Exception:
        return False
    return True
