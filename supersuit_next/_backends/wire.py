"""Commands and answers as bytes, for the backends whose shards are in other processes.

The usual step, and a reply with nothing to tell, are zero bytes. Rows that are not in shared
memory travel beside them in snapshots.
"""

import contextlib
import pickle
import signal
import traceback
from collections.abc import Callable, Sequence
from types import FrameType
from typing import Any, TypeAlias

from numpy.typing import NDArray

from supersuit_next._backends.heartbeat import ABANDON, Heartbeat
from supersuit_next._backends.inheritance import import_inheritance
from supersuit_next._backends.protocol import Answer
from supersuit_next._core import pickling
from supersuit_next._core.buffers import Buffers, Part, RowSnapshot
from supersuit_next._core.errors import VecEnvError, VecEnvTypeError, hold_notices
from supersuit_next._core.layout import Layout, name_copies
from supersuit_next._shard.commands import (
    Build,
    Close,
    Command,
    CutShort,
    Reply,
    Step,
    WritesRows,
)
from supersuit_next._shard.shard import Shard

# The large arrays of one snapshot, which Ray moves without pickling them.
Bulk: TypeAlias = dict[int, NDArray[Any]]

_NOTHING_TO_TELL = Reply()
_STAY_HERE = "do without workers (num_workers=0 and no backend, num_cpus=0, or ConcatVecEnv)"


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
            f"{what} cannot be pickled ({error}), so it cannot reach the workers. {cure}, or "
            f"{_STAY_HERE}."
        ) from error


class CallerEnd:
    """The caller's side of the wires to all the shards."""

    def __init__(self, shards: Sequence[range]) -> None:
        self._shards = shards
        self.buffers: Buffers | None = None  # set once they are allocated

    def encode(self, shard: int, command: Command) -> bytes:
        """The bytes for `ShardEnd.serve`."""
        if type(command) is not Step or self.buffers is None:
            return dump_for_worker((command, None))
        if self.buffers.all_shared:
            return b"" if command.copies == self._shards[shard] else pickle.dumps((command, None))
        actions = self.buffers.snapshot(command.copies, Part.ACTIONS)
        plain = all(isinstance(rows, bytes) for rows in actions.small.values())
        return pickle.dumps((command, actions)) if plain else dump_for_worker((command, actions))

    def decode(self, shard: int, data: bytes | bytearray, bulk: Sequence[Bulk] = ()) -> Answer:
        """Read what `ShardEnd.serve` returned, and put the rows that came with it in place."""
        if not data:
            return Reply()
        try:
            message: tuple[Answer, list[RowSnapshot]] = pickling.loads(data)
        except Exception as error:  # or a warning made an error: to raise would lose the answer
            return VecEnvTypeError(
                f"A result of {name_copies(self._shards[shard])} could not be unpickled here "
                f"({error!r}). Make the env return plain data."
            )
        answer, snapshots = message
        for which, snapshot in enumerate(snapshots):
            if self.buffers is not None:
                self.buffers.restore(snapshot._replace(bulk=bulk[which]) if bulk else snapshot)
        return answer


class _Abandoned(BaseException):
    """The caller has given up on the command. Envs that catch `Exception` let it through."""


class ShardEnd:
    """A shard in a process of its own, with its side of the wire. Make it on the main thread."""

    def __init__(
        self, copies: range, buffers_for: Callable[[Layout], Buffers], heartbeat: Heartbeat
    ) -> None:
        self._step_all = Step(copies)
        self._heartbeat = heartbeat
        self._ticket = 0  # the number of the command that it is running, or 0
        self._notices = hold_notices()
        self._shard = Shard(copies, buffers_for, heartbeat.beat, has_own_process=True)
        if ABANDON:
            signal.signal(ABANDON, self._abandon)

    def inherit(self, inheritance: bytes | bytearray) -> None:
        """Take over the caller's registered envs and patches, before the first command."""
        self._patches = import_inheritance(inheritance)

    def serve(self, ticket: int, data: bytes | bytearray) -> tuple[bytes, list[Bulk]]:
        """Run the command in `data`, and return the arguments of `CallerEnd.decode`.

        The bulk is views of large private arrays, so it must leave before the next command.
        """
        try:
            try:
                self._ticket = ticket
                return self._answer(self._read(data) if data else self._step_all)
            finally:
                self._ticket = 0
        except _Abandoned:
            return b"", []  # nobody reads it
        except VecEnvError as error:
            failure = error
        except Exception:
            failure = VecEnvError(
                f"The worker of {name_copies(self._step_all.copies)} could not carry out a "
                f"command:\n\n{traceback.format_exc()}"
            )
        finally:
            self._heartbeat.rest()
        return pickle.dumps((failure, [])), []

    def close(self) -> None:
        """Close the envs, unless a command has done so."""
        self._shard.run(Close())

    def _abandon(self, number: int, frame: FrameType | None) -> None:
        # The signal alone proves nothing: it may come late, and job schedulers send it to all.
        if 0 < self._ticket <= self._heartbeat.unwanted:
            self._ticket = 0
            raise _Abandoned

    def _read(self, data: bytes | bytearray) -> Command:
        try:
            message: tuple[Command, RowSnapshot | None] = pickling.loads(data)
        except Exception as error:
            raise VecEnvTypeError(
                f"The worker of {name_copies(self._step_all.copies)} could not unpickle a factory "
                f"or argument ({error!r}). Make sure that the modules it uses can be imported "
                f"there, or {_STAY_HERE}.\n\n{traceback.format_exc()}"
            ) from None
        command, actions = message
        if self._shard.buffers is not None and actions is not None:
            self._shard.buffers.restore(actions)
        return command

    def _answer(self, command: Command) -> tuple[bytes, list[Bulk]]:
        if type(command) is Build:
            reply = self._patches.build(command.factories, lambda: self._shard.run(command))
        else:
            reply = self._shard.run(command)
        if type(command) is not Close:  # any command may have imported a module
            self._patches.check()
        buffers = self._shard.buffers
        if self._notices:
            reply.warnings += self._notices
            self._notices.clear()
        snapshots = []
        if buffers is not None and not buffers.all_shared and isinstance(command, WritesRows):
            snapshots = self._written(buffers, command, reply)
        elif reply == _NOTHING_TO_TELL:
            return b"", []
        bulk = [snapshot.bulk for snapshot in snapshots]
        message = reply, [snapshot._replace(bulk={}) for snapshot in snapshots]
        try:
            # What a query fetches may be an env, whose pickle must hold its game.
            data = pickling.dumps(message, is_reply=True) if reply.values else _dump(message)
        except Exception as error:
            cure = "Fetch plain attributes, use call" if reply.values else "Make it plain data"
            raise VecEnvTypeError(
                f"{self._unpicklable_part(reply)} cannot be pickled ({error}), so it cannot leave "
                f"its worker. {cure}, or {_STAY_HERE}."
            ) from None
        return data, bulk if any(bulk) else []

    def _written(self, buffers: Buffers, command: WritesRows, reply: Reply) -> list[RowSnapshot]:
        """The rows that the command wrote and that the caller cannot see."""
        parts = Part.CURRENT
        if isinstance(command, Step | CutShort):
            teams = zip(self._shard.layout.teams, buffers.teams, strict=True)
            finals = any(arrays.finished[team.rows(command.copies)].any() for team, arrays in teams)
            parts |= Part.OUTCOME | Part.FINAL_OBS if finals else Part.OUTCOME
        ended = [buffers.snapshot(sorted(reply.ended), Part.FINAL_STATE)] if reply.ended else []
        return [buffers.snapshot(command.copies, parts), *ended]

    def _unpicklable_part(self, reply: Reply) -> str:
        """Words for the part of the reply that cannot be pickled."""
        for team, table in (*reply.infos.items(), *reply.final_infos.items()):
            for key, column in table.items():
                for row, value in zip(column.rows, column.unpack(), strict=True):
                    if not _can_pickle((key, value)):
                        return f"The info key {key!r} of {self._shard.layout.teams[team].who(row)}"
        for copy, value in reply.values.items():
            if not _can_pickle(value):
                return f"What copy {copy} returned"
        return f"An observation of {name_copies(self._step_all.copies)}"


def _dump(value: Any) -> bytes:
    # Plain pickle is quicker, and fails on just the things that need cloudpickle.
    with contextlib.suppress(Exception):
        return pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
    return pickling.dumps(value, is_reply=True)


def _can_pickle(value: Any) -> bool:
    try:
        pickling.dumps(value, is_reply=True)
    except Exception:
        return False
    return True
