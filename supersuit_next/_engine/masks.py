"""The action masks that came with the replies, so that asking costs no trip to a worker."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from supersuit_next._core.errors import VecEnvError, VecEnvStateError
from supersuit_next._core.layout import Team, select
from supersuit_next._core.spaces import mask_width
from supersuit_next._shard.commands import MaskData


class MaskStore:
    """A mask for each of one team's rows."""

    def __init__(self, team: Team, num_copies: int) -> None:
        self._masks = np.ones((num_copies, len(team.agents), mask_width(team.action.space)), bool)
        self._bytes, self._bytes_per_copy = self._masks.data.cast("B"), self._masks[0].nbytes
        self._errors: dict[int, VecEnvError] = {}  # by copy
        self._all_copies = list(range(num_copies))

    def keep(self, copies: Sequence[int], data: MaskData) -> None:
        """Take these copies' masks from a reply, or the error that came in place of some or all."""
        if not isinstance(data, bytes):
            nothing = bytes(len(copies) * self._bytes_per_copy)
            found, error = data if isinstance(data, tuple) else (nothing, data)
            self.keep(copies, found)
            self._errors |= dict.fromkeys(copies, error)
            return
        if self._errors:
            for copy in copies:
                self._errors.pop(copy, None)
        if len(copies) == 1:  # the usual case, for which NumPy's indexing is slow
            start = copies[0] * self._bytes_per_copy
            self._bytes[start : start + self._bytes_per_copy] = data
        else:
            shape = len(copies), *self._masks.shape[1:]
            self._masks[select(copies)] = np.ndarray(shape, bool, data)

    def read(self, copies: Sequence[int]) -> NDArray[np.bool_]:
        """A new array with a mask for each row of these copies."""
        if self._errors and (failed := [copy for copy in copies if copy in self._errors]):
            raise self._errors[failed[0]]
        masks = self._masks.copy() if copies == self._all_copies else self._masks[list(copies)]
        return masks.reshape(-1, masks.shape[2])

    def read_row(self, copy: int, place: int) -> NDArray[np.bool_]:
        """One row's mask, which may be there even if others of its copy are missing."""
        mask: NDArray[np.bool_] = self._masks[copy, place].copy()
        if copy in self._errors and not mask.any():
            raise self._errors[copy]
        return mask

    def save(self, copies: Iterable[int]) -> dict[int, Any]:
        """By copy: its masks, unless it has an error."""
        return {copy: self._masks[copy].copy() for copy in copies if copy not in self._errors}

    def entry(self, copy: int) -> bytes | VecEnvError:
        """One copy's masks as `keep` takes them."""
        return self._errors.get(copy) or self._masks[copy].tobytes()


class TeamMasks:
    """All that is kept of one team's masks.

    Attributes:
        current: Those of the rows as they are.
        final: Those of each copy's truncated rows, when it last had any.
    """

    def __init__(self, team: Team, num_copies: int) -> None:
        self.current, self.final = MaskStore(team, num_copies), MaskStore(team, num_copies)
        self._before_loss: dict[int, bytes | VecEnvError] = {}  # by copy
        self._everyone = range(num_copies)
        self.final.keep(self._everyone, too_late())

    def with_final(self, copies: Sequence[int], truncated: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """The masks of these copies' rows, but the final ones for the rows in `truncated`."""
        masks, by_copy = self.current.read(copies), truncated.reshape(len(copies), -1)
        if len(places := np.flatnonzero(by_copy.any(axis=1))):
            final = self.final.read([copies[place] for place in places.tolist()])
            masks[truncated] = final[by_copy[places].ravel()]
        return masks

    def note_reset(self, copies: Iterable[int]) -> None:
        """The caller has reset these copies, so none of their rows was just truncated."""
        for copy in copies:
            self.final.keep([copy], self.current.entry(copy))

    def note_loss(self, copies: Iterable[int]) -> None:
        """These copies' envs are lost. Set aside the masks of their last good rows."""
        self._before_loss |= {copy: self.current.entry(copy) for copy in copies}

    def note_load(self) -> None:
        """Other games are about to be loaded, to which no mask that was set aside belongs."""
        self._before_loss.clear()
        self.final.keep(self._everyone, too_late())

    def save(self, copies: Sequence[int]) -> list[dict[int, Any]]:
        """These copies' masks, as plain data."""
        return [store.save(copies) for store in (self.current, self.final)]

    def load(self, saved: Sequence[Mapping[int, Any]]) -> None:
        """Restore what `save` returned."""
        for store, by_copy in zip((self.current, self.final), saved, strict=True):
            for copy, masks in by_copy.items():
                store.keep([copy], masks.tobytes())

    def note_cut_short(self, copies: Iterable[int], *, same_step: bool) -> None:
        """The games of these lost copies have been truncated on their last good rows."""
        for copy in copies:
            if (masks := self._before_loss.pop(copy, None)) is not None:
                self.final.keep([copy], masks)
                if not same_step:
                    self.current.keep([copy], masks)
            else:
                lost = f"The masks of copy {copy} were lost with the game that a load truncated."
                self.final.keep([copy], VecEnvStateError(lost))


def too_late() -> VecEnvStateError:
    """The error for final masks that were not kept, since nobody had asked for masks."""
    return VecEnvStateError(
        "The masks of the last observations are gone, since masks are kept only once they have "
        "been asked for, and a state from an earlier release has none. Call action_masks() once "
        "before you step."
    )
