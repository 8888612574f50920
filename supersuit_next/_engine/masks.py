"""The action masks that came with the replies, so that asking costs no trip to a worker."""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from supersuit_next._data.layout import Team, select
from supersuit_next._data.spaces import mask_width
from supersuit_next._shard.commands import Reply
from supersuit_next._util.errors import VecEnvError


class MaskStore:
    """The latest masks of team number `index`."""

    def __init__(self, index: int, team: Team, num_copies: int) -> None:
        self._index = index
        self._masks = np.ones((num_copies, len(team.agents), mask_width(team.action.space)), bool)
        self._errors = np.full(num_copies, None)

    def keep(self, replies: Iterable[Reply]) -> None:
        """Take the masks that came in replies."""
        for reply in replies:
            for copies, data in reply.masks.get(self._index, ()):
                chosen = select(copies)
                self._errors[chosen] = data if isinstance(data, VecEnvError) else None
                if isinstance(data, bytes):
                    shape = (len(copies), *self._masks.shape[1:])
                    self._masks[chosen] = np.ndarray(shape, bool, data)

    def read(self, copies: Sequence[int]) -> NDArray[np.bool_]:
        """A new array with a mask for each row of these copies."""
        for error in filter(None, self._errors[list(copies)]):
            raise error
        return self._masks[list(copies)].reshape(-1, self._masks.shape[2])
