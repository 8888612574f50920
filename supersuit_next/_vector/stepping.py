"""What `envs.stepping` gives."""

from typing import Literal, NamedTuple


class Stepping(NamedTuple):
    """How the copies are stepped at present. No result depends on it.

    Attributes:
        path: `"batched"` is one call on arrays for many copies, `"direct"` is direct drive, and
            `"plain"` is each env's own `step`. It is `"mixed"` if the copies differ.
        reason: Why a faster path that exists for such envs is not taken, for the first copy that
            misses one. None if no copy does.
        by_copy: The path of each copy.
    """

    path: Literal["batched", "direct", "plain", "mixed"]
    reason: str | None
    by_copy: tuple[str, ...]
