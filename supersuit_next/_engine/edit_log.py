"""The edits that each copy has had since it was built, so that a new env can be given them too."""

import hashlib
from collections.abc import Hashable, Mapping
from typing import NamedTuple

from supersuit_next._core import pickling
from supersuit_next._core.errors import VecEnvStateError
from supersuit_next._shard.edits import Edit, Effect

_MOST_BYTES = 256 << 20
_BYTES_PER_ENTRY = 400


class _Entry(NamedTuple):
    edit: Edit
    is_barrier: bool  # it may depend on the edits before it, and those after it on it
    size: int  # bytes


class EditLog:
    """Keeps the edits in order, and as few of them as give the same env.

    A `set_attr` or a setter replaces its own earlier value, and equal calls are counted. Neither
    reaches back past a barrier. That is a call that changed the env in some other way, and so may
    have used the earlier values.
    """

    def __init__(self) -> None:
        # By copy. An entry's key has two parts: the number of its stretch, which rises at each
        # barrier, and what the edit sets or calls. Edits with the same key become one entry.
        self._entries: dict[int, dict[tuple[int, Hashable], _Entry]] = {}
        self._size = 0
        self._overflowed_by: str | None = None

    @property
    def edited(self) -> list[int]:
        """The copies that have had an edit."""
        return sorted(self._entries)

    def of(self, copy: int) -> list[Edit]:
        """The copy's edits, in order."""
        return [entry.edit for entry in self._entries.get(copy, {}).values()]

    def add_attribute(self, copy: int, edit: Edit) -> None:
        """Record a `set_attr`."""
        self._add(copy, edit, Effect.STORED, edit.name, 0)

    def add_call(self, edits: Mapping[int, tuple[Edit, Effect, Hashable]]) -> None:
        """Record one call, given its edit, its effect and the places that it set in each copy."""
        first, *_ = next(iter(edits.values()))
        try:
            arguments = pickling.dumps((first.args, first.kwargs), stays_here=True)
            digest: object = hashlib.sha256(arguments).digest()
        except Exception:  # possible only in this process. It then equals no other call.
            arguments, digest = b"", object()
        for copy, (edit, effect, places) in edits.items():
            key = edit.name, places if effect is Effect.STORED else digest
            self._add(copy, edit, effect, key, len(arguments) // len(edits))
        if self._size > _MOST_BYTES:
            self._entries = {copy: {} for copy in self._entries}
            self._size, self._overflowed_by = 0, first.name

    def require_complete(self, doing: str) -> None:
        """Raise if edits had to be dropped."""
        if self._overflowed_by is not None:
            raise VecEnvStateError(
                f"Cannot {doing}, because the calls of {self._overflowed_by}() changed the envs so "
                f"often that their record passed {_MOST_BYTES >> 20} MiB and was dropped. In a new "
                "vector env, make that change with set_attr, which keeps only the last value."
            )

    def load(self, edits: Mapping[int, list[Edit]]) -> None:
        """Hold these edits, and no others."""
        self._size, self._overflowed_by = 0, None
        self._entries = {}
        for copy, own in edits.items():
            for edit in own:
                if edit.kwargs is None:
                    self.add_attribute(copy, edit)
                else:
                    self._add(copy, edit, Effect.CHANGED, object(), 0)

    def _add(self, copy: int, edit: Edit, effect: Effect, key: Hashable, size: int) -> None:
        entries = self._entries.setdefault(copy, {})
        is_barrier, stretch = effect is Effect.CHANGED, 0
        if entries:
            (stretch, last_key), last = next(reversed(entries.items()))
            if key == last_key:  # the two become one entry, which is a barrier if either is
                is_barrier |= last.is_barrier
            elif is_barrier or last.is_barrier:
                stretch += 1
            stretch += edit.after_reset != last.edit.after_reset
        if earlier := entries.pop((stretch, key), None):
            self._size -= earlier.size
            if effect is not Effect.STORED:
                edit = edit._replace(times=earlier.edit.times + edit.times)
        entries[stretch, key] = _Entry(edit, is_barrier, size + _BYTES_PER_ENTRY)
        self._size += size + _BYTES_PER_ENTRY
