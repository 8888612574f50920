"""Where an agent's own values go in the larger arrays that padding and an id give it."""

from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

Keys: TypeAlias = tuple[Any, ...]  # those that lead to one array of a Dict or Tuple value


class Placement(NamedTuple):
    """Puts one array into a larger one, whose other cells never change.

    Attributes:
        template: The larger array with those other cells filled in. It is never written to.
        cells: The index of the agent's own values in it. That is its first corner, except for an
            action mask, whose cells may be listed in an array.
        scale: Only for a Discrete value with an id, which becomes `template + value * scale`.
    """

    template: NDArray[Any]
    cells: tuple[Any, ...]
    scale: int | None = None

    @property
    def is_corner(self) -> bool:
        """Whether `cells` is the first corner, and not a list."""
        return not self.cells or type(self.cells[0]) is not np.ndarray

    def apply(self, value: Any) -> Any:
        """A new larger array that holds one value."""
        template, cells, scale = self
        if scale:
            return np.int64(int(value) * scale + int(template))
        result = template.copy()
        result[cells] = value
        return result

    def write(self, target: NDArray[Any], rows: tuple[Any, ...], values: NDArray[Any]) -> None:
        """`apply` for a batch of values, into `target[rows]`, which holds the templates already."""
        _, cells, scale = self
        if scale:
            target[rows] += values.astype(np.int64) * scale
        elif self.is_corner:
            target[rows + cells] = values
        else:  # In one index, NumPy would pair the list of cells with a list of rows.
            block = target[rows]
            block[..., cells[0]] = values
            target[rows] = block

    def read(self, larger: Any) -> Any:
        """The agent's own values in one larger array or a batch of them. It may be a view."""
        return larger // self.scale if self.scale else larger[..., *self.cells]

    def then(self, outer: "Placement") -> "Placement":
        """The placement that does what this one and then `outer` do."""
        template = np.asarray(outer.apply(self.template))
        if outer.scale:
            return Placement(template, (), (self.scale or 1) * outer.scale)
        if not outer.is_corner:
            return Placement(template, (outer.cells[0][self.cells],))
        # A corner of a corner is the inner one. An id may have added an axis after it.
        return Placement(template, self.cells + outer.cells[self.template.ndim :])


Placements: TypeAlias = Mapping[Keys, Placement]


def corner(shape: tuple[int, ...]) -> tuple[slice, ...]:
    """The index of the first corner, of this shape, of a larger array."""
    return tuple(map(slice, shape))
