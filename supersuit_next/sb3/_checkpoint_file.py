"""A checkpoint on disk: an envelope in a `torch.save` file, and a replay buffer's arrays beside it.

Those arrays may fill most of the memory, so they go between the buffer and the file in pieces.
"""

import io
import pickletools
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from supersuit_next._core.errors import VecEnvValueError
from supersuit_next._core.files import explained, replacing
from supersuit_next._core.states import State, damaged

_PIECE = 1 << 24  # bytes


def write(path: Path, envelope: State, arrays: Sequence[NDArray[Any]]) -> None:
    """Replace the file, once the new one is whole."""
    # If torch wrote to the disk itself, its error would not say that the disk is full.
    torch.save(envelope, content := io.BytesIO(), pickle_protocol=2)
    with replacing(path) as draft:
        draft.write_bytes(content.getbuffer())
        with zipfile.ZipFile(draft, "a") as archive:
            for number, array in enumerate(arrays):
                with archive.open(_entry(archive, number), "w", force_zip64=True) as entry:
                    for piece in _pieces(array):
                        entry.write(piece.tobytes())


@contextmanager
def reading(path: Path) -> Iterator["CheckpointFile"]:
    """Open the file. If it is replaced meanwhile, all that is read still comes from the old one."""
    with explained(f"read {path}"):
        file = path.open("rb")
    with file:
        archive = envelope = None
        with suppress(Exception):
            envelope = _envelope_in(archive := zipfile.ZipFile(file))
        if archive is None or envelope is None:
            raise VecEnvValueError(
                f"{path} is damaged, or is not from save_checkpoint. Load an earlier one."
            )
        yield CheckpointFile(archive, envelope)


class CheckpointFile:
    """An open checkpoint."""

    def __init__(self, archive: zipfile.ZipFile, envelope: State) -> None:
        self._archive, self.envelope = archive, envelope

    def check_arrays(self, arrays: Sequence[NDArray[Any]]) -> None:
        """Raise unless the file has undamaged content for each of these arrays."""
        for number, array in enumerate(arrays):
            info = self._archive.getinfo(_entry(self._archive, number))
            if info.compress_type != zipfile.ZIP_STORED or info.file_size != array.nbytes:
                raise damaged("an array of its replay buffer has the wrong size")
            with self._archive.open(info) as entry:
                while entry.read(_PIECE):  # the last read compares the checksum
                    pass

    def fill(self, arrays: Sequence[NDArray[Any]]) -> None:
        """Read the file's content into these arrays."""
        for number, array in enumerate(arrays):
            with self._archive.open(_entry(self._archive, number)) as entry:
                for piece in _pieces(array):
                    content = np.frombuffer(entry.read(piece.nbytes), piece.dtype)
                    piece[...] = content.reshape(piece.shape)


def _entry(archive: zipfile.ZipFile, number: int) -> str:
    """The name of an array in the file. `torch.load` wants all entries in one folder."""
    folder, _, _ = archive.namelist()[0].partition("/")
    return f"{folder}/replay/{number}"


def _pieces(array: NDArray[Any]) -> list[NDArray[Any]]:
    """Views of the array, which cover it in order."""
    return np.array_split(array, 1 + array.nbytes // _PIECE)


def _envelope_in(archive: zipfile.ZipFile) -> State | None:
    """The dict that `torch.save` wrote, whose pickle is an uncompressed entry.

    The pickle's strings and numbers are read off, and it is never run. Even with `weights_only`,
    `torch.load` lets a few bytes ask for any amount of memory.
    """
    (entry,) = (each for each in archive.infolist() if each.filename.endswith("/data.pkl"))
    if entry.compress_type != zipfile.ZIP_STORED:
        return None
    steps = islice(pickletools.genops(archive.read(entry)), 100)
    values: list[Any] = [x for step, x, _ in steps if step.name in ("BINUNICODE", "BININT1")]
    match values:
        case ["format", name, "version", version, "data", str(text), "latin1", "sha256", digest]:
            # A pickle of protocol 2 holds bytes as a string.
            data = text.encode("latin1", "replace")
            return {"format": name, "version": version, "data": data, "sha256": digest}
    return None
