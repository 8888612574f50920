"""Which entities each agent sees, and in which slots of its observation."""

from typing import Any, NamedTuple

import numpy as np

from supersuit_next._fast.mpe2.physics import norm
from supersuit_next._fast.mpe2.reading import Bools, Floats, Ints, number, require

# The attributes with which a scenario limits sight.
SIGHT_SETTINGS = ("num_agent_neighbors", "num_landmark_neighbors", "radius", "knn_mode")


def lookup(values: Floats, which: Ints) -> Floats:
    """Pick rows of `values` by `which` `(..., copies)`, giving `(..., width, copies)`.

    `values` is `(rows, width, copies)`, or `(rows, width)` if it is the same in all copies.
    """
    if values.ndim == 2:
        return values.take(which, 0).swapaxes(-1, -2)
    # One flat `take` is several times quicker than `take_along_axis`.
    row = np.arange(values[0].size).reshape(values.shape[1:])
    return values.take((which * row.size)[..., None, :] + row)


class Slots(NamedTuple):
    """The entities in one part of each agent's observation.

    Attributes:
        who: Entity indices `(agents, slots)`, or `(agents, slots, copies)` if nearest come first.
        filled: Which slots `(agents, slots, copies)` hold an entity. None is all.
    """

    who: Ints
    filled: Bools | None

    @property
    def is_sorted(self) -> bool:
        """Whether the nearest come first, so that a slot has no fixed owner."""
        return self.who.ndim == 3

    def of(self, values: Floats) -> Floats:
        """Put `values` `(entities, width, copies)` in `(agents, slots, width, copies)`.

        Empty slots are zero. For sorted slots, constant values may leave out the last axis.
        """
        return self._blank(self._gather(values))

    def offsets(self, pos: Floats) -> Floats:
        """Return each slot's position relative to its agent, and any rows that follow x and y."""
        seen = self._gather(pos)
        places = seen[:, :, :2]
        places -= pos[: len(self.who), None, :2]
        return self._blank(seen)

    def _gather(self, values: Floats) -> Floats:
        return lookup(values, self.who) if self.is_sorted else values.take(self.who, 0)

    def _blank(self, values: Floats) -> Floats:
        return values if self.filled is None else np.where(self.filled[:, :, None], values, 0.0)


class Sight:
    """A scenario's limits on seeing `targets`, which has a row of entity indices per agent.

    `cap_name` is the scenario's attribute that limits their number. With `always_sorted`, compact
    slots are sorted even where nothing is limited.
    """

    def __init__(
        self, scenario: Any, cap_name: str, targets: Ints, *, always_sorted: bool = False
    ) -> None:
        cap = getattr(scenario, cap_name, None)
        mode = getattr(scenario, "knn_mode", "compact")
        has_radius = getattr(scenario, "radius", None) is not None
        require(cap is None or (isinstance(cap, int) and cap > 0), f"{cap_name} is {cap!r}")
        require(mode in ("compact", "masked"), f"knn_mode is {mode!r}")
        self._targets = targets
        self._is_compact = mode == "compact"
        self._is_ranked = cap is not None or has_radius or (always_sorted and self._is_compact)
        self._cap: int = targets.shape[1] if cap is None else cap
        self._radius = number(scenario, "radius") if has_radius else None
        self._row_starts = np.arange(len(targets))[:, None] * targets.shape[1]

    def look(self, pos: Floats, visible: Bools | None = None) -> Slots:
        """Fill the slots from the targets that are `visible` `(agents, targets, copies)`."""
        if not self._is_ranked:
            return Slots(self._targets, visible)

        # Until the end the axes are (copies, agents, targets), because sorting wants rows.
        distance = norm(Slots(self._targets, None).offsets(pos))
        if visible is not None:
            distance = np.where(visible.transpose(2, 0, 1), distance, np.inf)
        order, ranked = distance.argsort(), np.sort(distance)
        if visible is not None:
            _settle_ties(distance, order, ranked)
        order, ranked = order[..., : self._cap], ranked[..., : self._cap]
        filled = ranked < np.inf if self._radius is None else ranked <= self._radius

        if not self._is_compact:
            chosen = np.zeros(distance.shape, bool)
            np.put_along_axis(chosen, order, filled, -1)
            return Slots(self._targets, chosen.transpose(1, 2, 0))
        who = self._targets.take(order + self._row_starts)
        if unused := self._cap - order.shape[-1]:
            empty = np.zeros((*order.shape[:2], unused), bool)
            who, filled = np.concatenate([who, empty], -1), np.concatenate([filled, empty], -1)
        gaps = None if filled.all() else filled.transpose(1, 2, 0).copy()
        return Slots(who.transpose(1, 2, 0).copy(), gaps)


def _settle_ties(distance: Floats, order: Ints, ranked: Floats) -> None:
    """Correct `order` in the rows where visible targets are equally far."""
    tied = (ranked[..., 1:] == ranked[..., :-1]) & (ranked[..., 1:] < np.inf)
    if tied.any():
        # NumPy's sort is not stable, so a tie falls as in mpe2 only if the hidden are left out.
        for row in map(tuple, np.argwhere(tied.any(-1))):
            shown = np.flatnonzero(distance[row] < np.inf)
            order[row][: len(shown)] = shown[distance[row][shown].argsort()]
