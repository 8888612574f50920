"""What vector wrappers do to batches of observations. Frozen policies run the same code.

`FrozenPolicy.save` stores each stage under its field names. `tree` is the space that comes in.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from supersuit_next._core.arrays import any_set
from supersuit_next._core.batch import Flags, Index
from supersuit_next._core.spaces import SpaceTree

Stacks: TypeAlias = list[NDArray[Any]]  # for each leaf: rows x frames x its shape


class Moments(NamedTuple):
    """A running mean and variance, as they stood at one time."""

    mean: NDArray[np.float64]
    var: NDArray[np.float64]


class Normalize(NamedTuple):
    """Our `NormalizeObservation`, or SB3's `VecNormalize`, whose arithmetic is the same."""

    tree: SpaceTree
    statistics: Sequence[Any]  # by leaf: anything with a `mean` and a `var`, or None to pass it on
    epsilon: float
    clip: float | None

    def apply(self, observations: Any, shown: Flags | bool) -> Any:
        """A batch or one observation, normalised where it is `shown`, and elsewhere zeros."""
        parts = []
        for leaf, moments in zip(self.tree.leaves, self.statistics, strict=True):
            part = leaf.pick(observations)
            if moments is not None:
                part = scaled(part - moments.mean, moments.var, self.epsilon, self.clip)
                part[np.logical_not(shown)] = 0
            parts.append(part)
        return self.tree.nest(parts)

    def snapshot(self) -> "Normalize":
        """The same, with statistics that no longer change."""
        fixed = [x and Moments(np.array(x.mean), np.array(x.var)) for x in self.statistics]
        clip = None if self.clip is None else float(self.clip)
        return Normalize(self.tree, fixed, float(self.epsilon), clip)


class Stack(NamedTuple):
    """`FrameStackObservation`. Whoever runs it keeps the `Stacks`."""

    tree: SpaceTree
    size: int
    before: list[Any]  # by leaf: what precedes a first observation, or None for that observation

    def blank(self, num_rows: int) -> Stacks:
        """Stacks that are padding in every frame."""
        leaves = self.tree.leaves
        return [np.full((num_rows, self.size, *x.shape), x.padding, x.dtype) for x in leaves]

    def shifted(self, kept: Stacks, rows: Index, observations: Any) -> Stacks:
        """New stacks for some rows, which have lost their oldest frames and gained these."""
        return [
            np.concatenate((stack[rows, 1:], leaf.pick(observations)[:, None]), axis=1)
            for leaf, stack in zip(self.tree.leaves, kept, strict=True)
        ]

    def restart(self, stacks: Stacks, observations: Any, new: Flags, empty: Flags) -> None:
        """Begin the stacks of the `new` rows from their observations, and pad the `empty` rows."""
        any_new, any_empty = any_set(new), any_set(empty)
        for leaf, stack, before in zip(self.tree.leaves, stacks, self.before, strict=True):
            if any_new:
                stack[new] = leaf.pick(observations)[new][:, None]
                if before is not None:
                    stack[new, :-1] = before
            if any_empty:
                stack[empty] = leaf.padding


class Join(NamedTuple):
    """What SB3's `VecFrameStack` does besides a `Stack`: it puts the frames on one axis."""

    tree: SpaceTree
    first: list[bool]  # by leaf: whether that is a frame's first axis, and not its last

    def apply(self, observations: Any, shown: Flags) -> Any:
        """The batch, without its axis of frames."""
        parts = (leaf.pick(observations).swapaxes(0, 1) for leaf in self.tree.leaves)
        pairs = zip(parts, self.first, strict=True)
        return self.tree.nest(np.concatenate(frames, 1 if first else -1) for frames, first in pairs)


class Transpose(NamedTuple):
    """SB3's `VecTransposeImage`."""

    tree: SpaceTree
    images: list[bool]  # by leaf

    def apply(self, observations: Any, shown: Flags) -> Any:
        """The batch, with channels first."""
        parts = (leaf.pick(observations) for leaf in self.tree.leaves)
        pairs = zip(parts, self.images, strict=True)
        return self.tree.nest(np.moveaxis(part, -1, 1) if image else part for part, image in pairs)


Stage: TypeAlias = Normalize | Stack | Join | Transpose


def scaled(values: Any, var: Any, epsilon: float, clip: float | None) -> NDArray[np.float32]:
    """A new array of the values over their standard deviation."""
    result = np.asarray(values / np.sqrt(var + epsilon), np.float32)
    return result if clip is None else result.clip(-clip, clip, out=result)
