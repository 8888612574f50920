"""The wire's fast path where no memory is shared: neighbouring copies' rows as raw bytes.

It must equal the plain path, in which rows are pickled in parcels. That one still carries arrays
of Python objects, and the rows of copies that are not neighbours.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from supersuit_next._backends.protocol import Answer
from supersuit_next._backends.wire import CallerEnd, ShardEnd
from supersuit_next._data.buffers import Buffers, Parcel, Part
from supersuit_next._shard.commands import Command, Step

Block: TypeAlias = NDArray[np.uint8]  # the bytes of some copies' rows of one array
# Ray is quickest with plain bytes, but moves an array with fewer copies.
Result: TypeAlias = bytes | tuple[bytes, list[Block]]

_HEADER = struct.Struct("<cIII")  # `_RAW`, the first copy, the end of the copies, the parts
_RAW = b"r"  # no pickle starts with it
_LARGE = 1 << 17  # bytes from which a block of a reply goes as an array


class _Blocks:
    """Views of one set of buffers, made once for each header."""

    def __init__(self) -> None:
        self._known: dict[bytes, list[Block] | None] = {}

    def get(self, buffers: Buffers, header: bytes) -> list[Block] | None:
        """The blocks that the header names, or None if they hold Python objects."""
        if header not in self._known:
            _, start, stop, parts = _HEADER.unpack(header)
            arrays = buffers.by_copy(Part(parts))
            self._known[header] = None
            if not any(array.dtype.hasobject for array in arrays):
                self._known[header] = [a[start:stop].reshape(-1).view(np.uint8) for a in arrays]
        return self._known[header]

    def fill(self, buffers: Buffers | None, data: bytes, large: Sequence[Block] | None) -> int:
        """Put in place the rows at the start of `data` and in `large`. Returns where they end."""
        offset, source, apart = _HEADER.size, np.frombuffer(data, np.uint8), iter(large or ())
        for block in (buffers and self.get(buffers, data[:offset])) or ():
            if large and block.size >= _LARGE:
                block[:] = next(apart)
            else:
                block[:] = source[offset : offset + block.size]
                offset += block.size
        return offset


class DriverEnd(CallerEnd):
    """The caller's side of the wire to an actor."""

    def __init__(self, copies: range) -> None:
        super().__init__(copies)
        self._blocks = _Blocks()

    def encode(self, command: Command) -> bytes:
        if type(command) is Step and self.buffers is not None:
            header = _header(command.copies, Part.ACTIONS)
            blocks = self._blocks.get(self.buffers, header)
            if blocks is not None:
                return b"".join([header, *(block.data for block in blocks)])
        return super().encode(command)

    def read(self, result: Result) -> Answer:
        """Read what `ActorEnd.answer` returned. Nothing that is kept points into Ray's memory."""
        data, large = (result, None) if isinstance(result, bytes) else result
        if data.startswith(_RAW):
            data = data[self._blocks.fill(self.buffers, data, large) :]
        return self.decode(data)

    def release(self) -> None:
        """Let go of the buffers."""
        self.buffers, self._blocks = None, _Blocks()


class ActorEnd(ShardEnd):
    """An actor's side of the wire."""

    def __init__(self, copies: range, on_copy: Callable[[int], None]) -> None:
        super().__init__(copies, Buffers, on_copy)
        self._blocks = _Blocks()
        self._written: tuple[bytes, list[Block]] | None = None

    def answer(self, data: bytes) -> Result:
        """Run a command. The result has views of the buffers, so it must leave before the next."""
        self._written = None
        reply = self.serve(data)
        if self._written is None:
            return reply
        header, blocks = self._written
        data = b"".join([header, *(block.data for block in blocks if block.size < _LARGE), reply])
        large = [block for block in blocks if block.size >= _LARGE]
        return (data, large) if large else data

    def _read(self, data: bytes | bytearray) -> Command:
        if not data.startswith(_RAW):
            return super()._read(data)
        self._blocks.fill(self.buffers, bytes(data), None)
        return Step(range(*_HEADER.unpack_from(data)[1:3]))

    def _pack_rows(self, buffers: Buffers, copies: Sequence[int], parts: Part) -> Parcel | None:
        if copies and list(copies) == list(range(copies[0], copies[-1] + 1)):
            header = _header(copies, parts)
            blocks = self._blocks.get(buffers, header)
            if blocks is not None:
                self._written = header, blocks
                return None
        return super()._pack_rows(buffers, copies, parts)


def _header(copies: Sequence[int], parts: Part) -> bytes:
    return _HEADER.pack(_RAW, copies[0], copies[-1] + 1, parts.value)
