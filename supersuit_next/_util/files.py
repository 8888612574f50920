"""Writing a file so that it is never seen half written, and reading our versioned JSON files."""

import json
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from operator import attrgetter
from pathlib import Path
from typing import Any, TypeAlias

from supersuit_next._util.arguments import brief
from supersuit_next._util.errors import VecEnvOSError, VecEnvTypeError, VecEnvValueError

FilePath: TypeAlias = str | os.PathLike[str]
_identity = attrgetter("st_nlink", "st_uid", "st_gid", "st_mode")  # what a rename must not change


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
def loading(path: FilePath, kind: str, newest: int, writer: str) -> Iterator[dict[str, Any]]:
    """Give the content of a JSON file of the format `kind`. Refusals in the block name the file."""
    file = read_path("path", path)
    with explained(f"read {file}"):
        content = file.read_bytes()
    try:
        stored = json.loads(content)
    except (ValueError, RecursionError):
        stored = None
    try:
        if not isinstance(stored, dict) or stored.get("format") != kind:
            raise VecEnvValueError(f"it is damaged, or was not written by {writer}.")
        if stored.get("version") not in range(1, newest + 1):
            raise VecEnvValueError(
                f"its format is version {stored.get('version')!r}, and this release reads those up "
                f"to {newest}. Load it with the release that wrote it, or a later one."
            )
        yield stored
    except VecEnvValueError as error:
        raise VecEnvValueError(f"Cannot load {file}: {error}") from None


@contextmanager
def replacing(path: Path, *, atomic: bool = False) -> Iterator[Path]:
    """Give a path to write to, whose content becomes that of `path` only once all has gone well.

    Symbolic links and the mode stay as they are. So do hard links and the owner, which takes a
    copy over the old file. A kill can cut that short, so `atomic` gives those two up instead.
    """
    with explained(f"write {path}"):
        target = Path(os.path.realpath(path))
        old = target.stat() if os.path.lexists(target) else None
        if old and not (target.is_file() and os.access(target, os.W_OK)):
            raise OSError("it is not a regular, writable file.")
        target.parent.mkdir(parents=True, exist_ok=True)
        draft = target.parent / f".{secrets.token_hex(8)}{path.suffix}"
        try:
            draft.touch()
            with suppress(OSError):  # there may be no old file, and some file systems have no modes
                shutil.copystat(target, draft)  # first, so that a private file is never on show
            yield draft
            with draft.open("rb+") as file:
                os.fsync(file.fileno())
            if old and not atomic and _identity(old) != _identity(draft.stat()):
                shutil.copyfile(draft, target)
            else:
                draft.replace(target)
        finally:
            with suppress(OSError):
                draft.unlink()
