"""The action masks that came with the replies, so that asking costs no trip to a worker."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from supersuit_next._core.errors import VecEnvError
from supersuit_next._core.layout import Team, select
from supersuit_next._core.spaces import mask_width


class MaskStore:
    """The latest masks of one team."""

    def __init__(self, team: Team, num_copies: int) -> None:
        self._masks = np.ones((num_copies, len(team.agents), mask_width(team.action.space)), bool)
        self._bytes, self._bytes_per_copy = self._masks.data.cast("B"), self._masks[0].nbytes
        self._errors: dict[int, VecEnvError] = {}  # by copy
        self._all_copies = list(range(num_copies))

    def keep(self, copies: Sequence[int], data: bytes | VecEnvError) -> None:
        """Take these copies' masks from a reply, or the error that came in their place."""
        if not isinstance(data, bytes):
            self._errors |= dict.fromkeys(copies, data)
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
