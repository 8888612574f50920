"""Writing a file so that it is never seen half written."""

from __future__ import annotations

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeAlias

from supersuit_next._util.arguments import brief
from supersuit_next._util.errors import VecEnvOSError, VecEnvTypeError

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
    """Give a path to write to, which replaces `path` only once all has gone well."""
    draft = path.parent / f".{secrets.token_hex(8)}{path.suffix}"
    with explained(f"write {path}"):
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            yield draft
            with draft.open("rb+") as file:
                os.fsync(file.fileno())
            draft.replace(path)
        finally:
            with suppress(OSError):
                draft.unlink()
