"""Paths that users give, and writing a file so that it is never seen half written."""

import os
import secrets
import shutil
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeAlias

from supersuit_next._core.arguments import brief
from supersuit_next._core.errors import VecEnvOSError, VecEnvTypeError

FilePath: TypeAlias = str | os.PathLike[str]


def read_path(name: str, path: FilePath) -> Path:
    """The argument `name` as an absolute path, which a change of directory will not move."""
    if not isinstance(path, str | os.PathLike):
        raise VecEnvTypeError(f"Expected {name} to be a str or a Path, got {brief(path)}.")
    return Path(path).absolute()


@contextmanager
def explained(doing: str) -> Iterator[None]:
    """Turn the system's refusal into an error of ours."""
    try:
        yield
    except OSError as error:
        raise VecEnvOSError(f"Cannot {doing}: {error}") from error


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Give a path to write to, whose content becomes that of `path` only once all has gone well.

    The finished draft takes the old file's place in one move. A symbolic link and the mode stay
    as they are, and so do the owner and group if the system allows that. Any other hard link to
    the old file keeps the old content.
    """
    with explained(f"write {path}"):
        target = Path(os.path.realpath(path))
        old = target.stat() if os.path.lexists(target) else None
        if old and not (target.is_file() and os.access(target, os.W_OK)):
            raise OSError("it is not a regular, writable file.")
        target.parent.mkdir(parents=True, exist_ok=True)
        draft = target.parent / f"{_draft_prefix(target)}{secrets.token_hex(8)}{path.suffix}"
        try:
            draft.touch()
            if old:  # before it is written, so that a private file is never on show
                _copy_permissions(target, draft)
            yield draft
            with draft.open("rb+") as file:
                os.fsync(file.fileno())
            draft.replace(target)
        finally:
            with suppress(OSError):
                draft.unlink()


def remove_drafts(path: Path) -> None:
    """Delete the drafts of this file that killed processes left. Nobody may be writing it."""
    target = Path(os.path.realpath(path))
    with suppress(OSError):
        for draft in target.parent.glob(f"{_draft_prefix(target)}*"):
            draft.unlink()


def _draft_prefix(target: Path) -> str:
    """How the names of a file's drafts begin. With its own name in them, they might be too long."""
    return f".draft-{zlib.crc32(os.fsencode(target.name)):08x}-"


def _copy_permissions(old: Path, new: Path) -> None:
    """Copy as much as is allowed. Only root can give a file away, and some disks have no modes."""
    if hasattr(os, "chown"):
        for owner in (-1, old.stat().st_uid):
            with suppress(OSError):
                os.chown(new, owner, old.stat().st_gid)
    for copy in (shutil.copymode, shutil.copystat):  # the second adds access control lists
        with suppress(OSError):
            copy(old, new)
