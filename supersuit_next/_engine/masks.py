"""The action masks that came with the last results, so that asking costs no trip to a worker."""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from supersuit_next._data.layout import Layout, select
from supersuit_next._data.spaces import mask_width
from supersuit_next._shard.commands import Reply


class MaskStore:
    """Holds the masks of the teams that have been asked about.

    Attributes:
        teams: For each of those: its masks, as copies x agents x choices.
    """

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self.teams: dict[int, NDArray[np.bool_]] = {}
        self._known = np.zeros((len(layout.teams), layout.num_copies), np.bool_)

    def add_team(self, index: int) -> None:
        """Keep this team's masks from now on."""
        team = self._layout.teams[index]
        shape = self._layout.num_copies, len(team.agents), mask_width(team.action.space)
        self.teams[index] = np.zeros(shape, np.bool_)

    def forget(self, copies: Sequence[int]) -> None:
        """Note that these copies' masks may have changed."""
        self._known[:, list(copies)] = False

    def keep(self, replies: Iterable[Reply]) -> None:
        """Take the masks that came in replies."""
        for reply in replies:
            for team, entries in reply.masks.items():
                masks = self.teams[team]
                for copies, data in entries:
                    chosen = select(copies)
                    self._known[team, chosen] = data is not None
                    if data is not None:
                        masks[chosen] = np.ndarray((len(copies), *masks.shape[1:]), np.bool_, data)

    def missing(self, team: int, copies: Sequence[int]) -> list[int]:
        """Those of the copies whose masks must be fetched, in rising order."""
        known = self._known[team].tolist()
        return sorted({copy for copy in copies if not known[copy]})
