"""The preallocated arrays through which actions reach the copies and results come back."""

from __future__ import annotations

import enum
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from mmap import mmap
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from supersuit_next._data.layout import Layout
from supersuit_next._data.spaces import SpaceTree

_ALIGNMENT = 64  # a cache line


class Part(enum.Flag):
    """Groups of arrays that are written together."""

    ACTIONS = enum.auto()
    CURRENT = enum.auto()  # written by a reset and by a step: observations, masks, state
    OUTCOME = enum.auto()  # written by every step: rewards and flags
    FINAL_OBS = enum.auto()  # written when an agent finishes
    FINAL_STATE = enum.auto()  # written when a game ends
    PROGRESS = enum.auto()  # written by workers as they go


@dataclass(slots=True)
class TeamBuffers:
    """One team's arrays. Each has a row per agent per copy; lists have an array per leaf."""

    actions: list[NDArray[Any]]
    observations: list[NDArray[Any]]
    mask: NDArray[np.bool_]  # the row's next action will be used
    gone: NDArray[np.bool_]  # its agent has finished in this game; kept for sticky flags only
    rewards: NDArray[np.float32]
    terminated: NDArray[np.bool_]
    truncated: NDArray[np.bool_]
    finished: NDArray[np.bool_]  # its agent finished on this very step
    final_observations: list[NDArray[Any]]  # valid where `finished`; SAME_STEP only


class Parcel(NamedTuple):
    """Some copies' rows, taken out of one set of buffers to be put into another."""

    copies: Sequence[int]
    arrays: dict[int, NDArray[Any]]  # by the array's place in the allocation order


class Buffers:
    """Every array of a vector env.

    The same layout always gives the same offsets, so two processes that map the same `memory` see
    the same arrays. Arrays of Python objects are private to each process, as are all arrays if
    there is no `memory`; those travel in parcels.

    Attributes:
        teams: The rows of each team.
        state: An array per leaf of the state space, with a row per copy.
        final_state: Likewise, the state in which each copy's last game ended.
        begun_at: When a worker began its current call of each copy's env, on the monotonic clock.
        all_shared: No array is private.
    """

    def __init__(self, layout: Layout, memory: mmap | None = None) -> None:
        self._num_copies = layout.num_copies
        self._arrays: list[tuple[Part, NDArray[Any]]] = []
        self._private: list[int] = []
        offset = 0

        def allocate(part: Part, shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
            nonlocal offset
            if memory is None or np.dtype(dtype).hasobject:
                self._private.append(len(self._arrays))
                array = np.zeros(shape, dtype)
            else:
                array = np.frombuffer(memory, dtype, math.prod(shape), offset).reshape(shape)
                offset += _aligned(array.nbytes)
            self._arrays.append((part, array))
            return array

        self.teams, self.state, self.final_state, self.begun_at = _lay_out(layout, allocate)
        self.all_shared = not self._private

    def pack(self, copies: Sequence[int], parts: Part, *, shared: bool = False) -> Parcel | None:
        """Copy out rows of the private arrays, and of the `shared` ones if asked. None if none."""
        if self.all_shared and not shared:
            return None
        arrays = {
            place: self._by_copy(place).take(copies, axis=0)
            for place in (range(len(self._arrays)) if shared else self._private)
            if self._arrays[place][0] in parts
        }
        return Parcel(copies, arrays) if arrays else None

    def unpack(self, parcel: Parcel | None) -> None:
        """Write a parcel's rows back where they belong."""
        if parcel is not None:
            copies = list(parcel.copies)
            for place, rows in parcel.arrays.items():
                self._by_copy(place)[copies] = rows

    def by_copy(self, parts: Part) -> list[NDArray[Any]]:
        """Views of the arrays of `parts`, each with one flat row per copy."""
        places = [place for place, (part, _) in enumerate(self._arrays) if part in parts]
        return [self._by_copy(place) for place in places]

    def _by_copy(self, place: int) -> NDArray[Any]:
        array = self._arrays[place][1]
        return array.reshape(self._num_copies, array.size // self._num_copies)


def buffer_size(layout: Layout) -> int:
    """The bytes of memory that `Buffers` needs for this layout."""
    sizes = []

    def measure(part: Part, shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
        sizes.append(_aligned(math.prod(shape) * np.dtype(dtype).itemsize))
        return np.empty(0, dtype)

    _lay_out(layout, measure)
    return sum(sizes)


def _lay_out(
    layout: Layout, allocate: Callable[[Part, tuple[int, ...], DTypeLike], NDArray[Any]]
) -> tuple[list[TeamBuffers], list[NDArray[Any]], list[NDArray[Any]], NDArray[np.float64]]:
    def per_leaf(part: Part, tree: SpaceTree | None, rows: int) -> list[NDArray[Any]]:
        leaves = () if tree is None else tree.leaves
        return [allocate(part, (rows, *leaf.shape), leaf.dtype) for leaf in leaves]

    teams = []
    for team in layout.teams:
        rows = layout.num_copies * len(team.agents)
        final = team.observation if layout.keeps_final_obs else None
        teams.append(
            TeamBuffers(
                actions=per_leaf(Part.ACTIONS, team.action, rows),
                observations=per_leaf(Part.CURRENT, team.observation, rows),
                mask=allocate(Part.CURRENT, (rows,), np.bool_),
                gone=allocate(Part.CURRENT, (rows,), np.bool_),
                rewards=allocate(Part.OUTCOME, (rows,), np.float32),
                terminated=allocate(Part.OUTCOME, (rows,), np.bool_),
                truncated=allocate(Part.OUTCOME, (rows,), np.bool_),
                finished=allocate(Part.OUTCOME, (rows,), np.bool_),
                final_observations=per_leaf(Part.FINAL_OBS, final, rows),
            )
        )
    state = per_leaf(Part.CURRENT, layout.state, layout.num_copies)
    final_state = per_leaf(Part.FINAL_STATE, layout.state, layout.num_copies)
    return teams, state, final_state, allocate(Part.PROGRESS, (layout.num_copies,), np.float64)


def _aligned(size: int) -> int:
    return -(-size // _ALIGNMENT) * _ALIGNMENT
