"""Every exception that the library raises, and how its warnings reach the user."""

import importlib
import traceback
import warnings
from types import ModuleType

NO_COPY_STEPPED = "No copy was stepped."  # ends the errors for refused actions


class VecEnvError(Exception):
    """The base of every exception that this library raises.

    Each is also the built-in that fits, such as ValueError, TypeError or TimeoutError.
    """


class VecEnvValueError(VecEnvError, ValueError):
    """An argument, or something that an env returned, has a value that cannot be used."""


class VecEnvTypeError(VecEnvError, TypeError):
    """An argument, or something that an env returned, is the wrong kind of object."""


class VecEnvAttributeError(VecEnvError, AttributeError):
    """A copy has no attribute of the name asked for."""


class VecEnvStateError(VecEnvError, RuntimeError):
    """The call is not allowed now: before `reset`, during a step, or after `close`."""


class VecEnvImportError(VecEnvError, ImportError):
    """An optional dependency is missing, or a name is no longer offered."""


class VecEnvMemoryError(VecEnvError, MemoryError):
    """The buffers would not fit in memory."""


class VecEnvOSError(VecEnvError, OSError):
    """The system refused a process or a file descriptor."""


class EnvError(VecEnvError, RuntimeError):
    """An exception was raised inside an env.

    The original is described in text, so it arrives whole from any backend, even if it cannot be
    pickled. In-process it is also the `__cause__`.

    Attributes:
        copy: The index of the copy that raised.
        original_type: The name of the original exception's class.
        original_message: The original exception as a string.
        original_traceback: The original traceback, formatted.
    """

    copy: int
    original_type: str
    original_message: str
    original_traceback: str


class WorkerError(VecEnvError, RuntimeError):
    """A worker died, or could not start, and took its copies with it.

    Attributes:
        copies: The indices of the copies that it held.
    """

    copies: tuple[int, ...]


class StepTimeoutError(WorkerError, TimeoutError):
    """An env took longer than `step_timeout`, so its worker was killed."""


def env_error(copy: int, doing: str, original: BaseException) -> EnvError:
    """Describe `original`, which copy `copy` raised in `doing` (such as `"step()"`)."""
    try:
        message = str(original)
    except Exception:
        message = "<its __str__ raised too>"
    kind = type(original).__name__
    trace = "".join(traceback.format_exception(original))
    error = EnvError(f"Copy {copy} raised {kind} in {doing}: {message}\n\n{trace}")
    error.copy = copy
    error.original_type = kind
    error.original_message = message
    error.original_traceback = trace
    error.__cause__ = original
    return error


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say which extra installs it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise VecEnvImportError(
            f"This needs {module!r}, which could not be imported ({error}). In your clone of "
            f'supersuit_next, run: pip install ".[{extra}]"'
        ) from error


_held: list[str] | None = None


def notify(message: str) -> None:
    """Warn the user. In a worker, the message goes to the caller with the next reply."""
    if _held is None:
        warnings.warn(message, stacklevel=2)
    else:
        _held.append(message)


def hold_notices() -> list[str]:
    """In a worker: keep all later messages in the list that is returned."""
    global _held
    _held = []
    return _held
