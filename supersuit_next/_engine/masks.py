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
        self._errors = np.full(num_copies, None)

    def keep(self, copies: Sequence[int], data: bytes | VecEnvError) -> None:
        """Take these copies' masks from a reply, or the error that came in their place."""
        chosen = select(copies)
        self._errors[chosen] = data if isinstance(data, VecEnvError) else None
        if isinstance(data, bytes):
            self._masks[chosen] = np.ndarray((len(copies), *self._masks.shape[1:]), bool, data)

    def read(self, copies: Sequence[int]) -> NDArray[np.bool_]:
        """A new array with a mask for each row of these copies."""
        for error in filter(None, self._errors[list(copies)]):
            raise error
        return self._masks[list(copies)].reshape(-1, self._masks.shape[2])
