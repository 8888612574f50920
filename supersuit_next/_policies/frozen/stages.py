"""Snapshots of what vector wrappers do to observations, and a player that applies them."""

import copy
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from gymnasium.vector.utils import batch_space
from numpy.typing import NDArray

from supersuit_next._core.layout import Unification
from supersuit_next._core.spaces import SpaceTree
from supersuit_next._policies.players import Move, Player, Request
from supersuit_next.wrappers import FrameStackObservation, NormalizeObservation
from supersuit_next.wrappers._frame_stack import (
    Stacks,
    blank_stacks,
    restart_stacks,
    shifted_stacks,
)
from supersuit_next.wrappers._normalize_observation import normalized


class Moments(NamedTuple):
    """A running mean and variance, stopped."""

    mean: NDArray[np.float64]
    var: NDArray[np.float64]


# The fields of the stages are a part of the stored format. `tree` is the space that comes in.


class Normalize(NamedTuple):
    """Our `NormalizeObservation`, or SB3's `VecNormalize`, whose arithmetic is the same."""

    tree: SpaceTree
    statistics: list[Moments | None]  # by leaf
    epsilon: float
    clip: float | None

    def apply(self, request: Request) -> Any:
        """The batch, with zeros for padding."""
        batch = normalized(
            self.tree, request.observations, self.statistics, self.epsilon, self.clip
        )
        for leaf, moments in zip(self.tree.leaves, self.statistics, strict=True):
            if moments:
                leaf.pick(batch)[~request.live] = 0
        return batch


class Stack(NamedTuple):
    """`FrameStackObservation`."""

    tree: SpaceTree
    size: int
    before: list[Any]  # by leaf: what precedes a first observation, or None for that observation

    def advanced(self, kept: Stacks, request: Request) -> Stacks:
        """New stacks for the request's rows, from those `kept` for all rows."""
        batch = request.observations
        stacks = shifted_stacks(self.tree, kept, request.rows, batch)
        restart_stacks(self.tree, stacks, batch, self.before, request.starts, ~request.live)
        return stacks


class Join(NamedTuple):
    """What SB3's `VecFrameStack` does besides a `Stack`: it puts the frames on one axis."""

    tree: SpaceTree
    first: list[bool]  # by leaf: that is a frame's first axis, and not its last

    def apply(self, request: Request) -> Any:
        """The batch, without its axis of frames."""
        parts = (leaf.pick(request.observations).swapaxes(0, 1) for leaf in self.tree.leaves)
        pairs = zip(parts, self.first, strict=True)
        return self.tree.nest(np.concatenate(frames, 1 if first else -1) for frames, first in pairs)


class Transpose(NamedTuple):
    """SB3's `VecTransposeImage`."""

    tree: SpaceTree
    images: list[bool]  # by leaf

    def apply(self, request: Request) -> Any:
        """The batch, with channels first."""
        parts = (leaf.pick(request.observations) for leaf in self.tree.leaves)
        pairs = zip(parts, self.images, strict=True)
        return self.tree.nest(np.moveaxis(part, -1, 1) if image else part for part, image in pairs)


Stage: TypeAlias = Normalize | Stack | Join | Transpose


class Preprocessing(NamedTuple):
    """All that lay between an env and a policy."""

    unification: Unification
    team: str
    stages: list[Stage]  # innermost first

    def outline(self) -> list[str]:
        """The steps in a word each, with the size of a stack."""
        return [name for name in ("pad", "agent_id") if getattr(self.unification, name)] + [
            f"stack {each.size}" if isinstance(each, Stack) else type(each).__name__.lower()
            for each in self.stages
        ]


def stages_of(layer: Any) -> list[Stage]:
    """A snapshot of one of the wrappers that the stages stand for."""
    if isinstance(layer, FrameStackObservation):
        return [Stack(layer._tree, layer.stack_size, copy.deepcopy(layer._before))]
    if isinstance(layer, NormalizeObservation):
        statistics = [leaf.pick(layer.obs_rms) for leaf in layer._tree.leaves]
        return [_normalize(layer._tree, statistics, layer.epsilon, layer.clip)]

    tree = SpaceTree(copy.deepcopy(layer.venv.observation_space))  # the rest are SB3's

    def by_leaf(whole: Any) -> list[Any]:
        return [whole.get(leaf.path[0]) if tree.nested else whole for leaf in tree.leaves]

    if hasattr(type(layer), "transpose_observations"):
        images = dict.fromkeys(layer.image_space_keys, True) if tree.nested else True
        return [Transpose(tree, [*map(bool, by_leaf(images))])]
    if stacker := vars(layer).get("stacked_obs"):
        stackers = by_leaf(stacker.sub_stacked_observations if tree.nested else stacker)
        stacked = SpaceTree(batch_space(tree.space, stacker.n_stack))
        return [
            Stack(tree, stacker.n_stack, [0] * len(stackers)),
            Join(stacked, [each.channels_first for each in stackers]),
        ]
    return [_normalize(tree, by_leaf(layer.obs_rms), layer.epsilon, layer.clip_obs)]


def _normalize(tree: SpaceTree, running: list[Any], epsilon: Any, clip: Any) -> Normalize:
    statistics = [each and Moments(np.array(each.mean), np.array(each.var)) for each in running]
    return Normalize(tree, statistics, float(epsilon), None if clip is None else float(clip))


class StagedPlayer(Player):
    """Shows another player each request as the stages leave it."""

    _SAVED = ("_stacks", "_player")

    def __init__(self, stages: Sequence[Stage], player: Player, num_rows: int) -> None:
        self._stages, self._player, self._num_rows = stages, player, num_rows
        self._stacks: dict[int, Stacks] = {}  # by stage, once it has played: a pool holds many

    def propose(self, request: Request) -> Move:
        new: dict[int, tuple[Stacks, Stacks]] = {}
        for index, stage in enumerate(self._stages):
            if isinstance(stage, Stack):
                kept = self._stacks.get(index)
                kept = kept or blank_stacks(stage.tree, self._num_rows, stage.size)
                new[index] = kept, (stacks := stage.advanced(kept, request))
                batch = stage.tree.nest(each.copy() for each in stacks)  # a policy may change it
            else:
                batch = stage.apply(request)
            request = request._replace(observations=batch)
        move = self._player.propose(request)

        def played() -> None:
            for index, (kept, stacks) in new.items():
                self._stacks[index] = kept
                for whole, part in zip(kept, stacks, strict=True):
                    whole[request.rows] = part
            move.played()

        return Move(move.actions, played)
