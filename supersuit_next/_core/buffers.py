"""The preallocated arrays through which actions reach the copies and results come back."""

import copy
import enum
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from mmap import mmap
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from supersuit_next._core.layout import Layout, select
from supersuit_next._core.spaces import SpaceTree

_ALIGNMENT = 64  # a cache line
_BULKY = 1 << 17  # bytes from which rows travel more quickly as an array than inside a pickle


class Part(enum.Flag):
    """Groups of arrays that are written together."""

    ACTIONS = enum.auto()
    CURRENT = enum.auto()  # written by a reset and by a step: observations, who plays, state
    OUTCOME = enum.auto()  # written by every step: rewards and flags
    FINAL_OBS = enum.auto()  # written when an agent finishes
    FINAL_STATE = enum.auto()  # written when a game ends


@dataclass(slots=True)
class Lives:
    """With `finish="together"`: how a team's agents really fare, while all stay in the game."""

    in_game: NDArray[np.bool_]
    acts_next: NDArray[np.bool_]
    terminated: NDArray[np.bool_]  # these two are the flags with which it last fell in this game
    truncated: NDArray[np.bool_]
    unpaid: NDArray[np.bool_]  # the env left it out of the last step's rewards


@dataclass(slots=True)
class TeamBuffers:
    """One team's arrays. Each has a row per agent per copy; lists have an array per leaf."""

    actions: list[NDArray[Any]]
    observations: list[NDArray[Any]]
    in_game: NDArray[np.bool_]  # a game is over once none of its agents is
    acts_next: NDArray[np.bool_]  # its next action will be used; other rows in the game wait
    rewards: NDArray[np.float32]
    terminated: NDArray[np.bool_]
    truncated: NDArray[np.bool_]
    finished: NDArray[np.bool_]  # its agent finished on the last step
    unobserved: NDArray[np.bool_]  # it finished with no last observation, so it has padding
    final_observations: list[NDArray[Any]]  # valid where `finished`; SAME_STEP only
    lives: Lives | None

    def needs_bootstrap(self, rows: slice | NDArray[np.intp]) -> NDArray[np.bool_]:
        """Which of these rows have a last observation, and were truncated but not terminated."""
        return self.truncated[rows] & ~(self.terminated[rows] | self.unobserved[rows])

    def by_agent(self, num_copies: int) -> "TeamBuffers":
        """Views of the same arrays, of shape `(copies, agents, ...)`."""

        def split(rows: Any) -> Any:
            if isinstance(rows, np.ndarray):
                return rows.reshape(num_copies, len(rows) // num_copies, *rows.shape[1:])
            if isinstance(rows, TeamBuffers | Lives):
                return type(rows)(*(split(getattr(rows, x.name)) for x in fields(rows)))
            return rows and [*map(split, rows)]

        views: TeamBuffers = split(self)
        return views


class RowSnapshot(NamedTuple):
    """Some copies' rows, taken out of one set of buffers to be put into another.

    Both dicts are keyed by an array's index in `by_copy`. `bulk` may hold views, so the
    snapshot must be sent or restored before those rows are written again.
    """

    copies: Sequence[int]
    small: dict[int, bytes | NDArray[np.object_]]
    bulk: dict[int, NDArray[Any]]


class Buffers:
    """Every array of a vector env.

    The same layout always gives the same offsets, so two processes that map the same `memory` see
    the same arrays. Arrays of Python objects are private to each process, as are all arrays if
    there is no `memory`; those travel in snapshots.

    Attributes:
        teams: The rows of each team.
        state: An array per leaf of the state space, with a row per copy.
        final_state: Likewise, the state in which each copy's last game ended.
        by_copy: Every array, with one flat row per copy.
        all_shared: No array is private.
    """

    def __init__(self, layout: Layout, memory: mmap | None = None) -> None:
        self.by_copy: list[tuple[Part, NDArray[Any]]] = []
        self._private: list[int] = []
        offset = 0

        def allocate(part: Part, shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
            nonlocal offset
            if memory is None or np.dtype(dtype).hasobject:
                self._private.append(len(self.by_copy))
                array = np.zeros(shape, dtype)
            else:
                array = np.frombuffer(memory, dtype, math.prod(shape), offset).reshape(shape)
                offset += _aligned(array.nbytes)
            by_copy = array.reshape(layout.num_copies, array.size // layout.num_copies)
            self.by_copy.append((part, by_copy))
            return array

        self.teams, self.state, self.final_state = _lay_out(layout, allocate)
        self.all_shared = not self._private

    def as_played(self) -> "Buffers":
        """The same arrays for a simulator, whose `in_game` and `acts_next` are those of `Lives`."""
        played = copy.copy(self)
        played.teams = [
            replace(team, in_game=own.in_game, acts_next=own.acts_next)
            if (own := team.lives)
            else team
            for team in self.teams
        ]
        return played

    def of(self, parts: Part) -> list[NDArray[Any]]:
        """The arrays of these parts, each with one flat row per copy."""
        return [array for part, array in self.by_copy if part in parts]

    def save(self) -> list[NDArray[Any]]:
        """Views of all that can be read between steps."""
        return self.of(Part.CURRENT | Part.OUTCOME | Part.FINAL_STATE)

    def load(self, saved: Sequence[NDArray[Any]]) -> None:
        """Write back what `save` gave."""
        for array, rows in zip(self.save(), saved, strict=True):
            array[...] = rows

    def snapshot(self, copies: Sequence[int], parts: Part, *, shared: bool = False) -> RowSnapshot:
        """Rows of the private arrays, and of the `shared` ones if asked. `copies` must rise."""
        snapshot, chosen = RowSnapshot(copies, {}, {}), select(copies)
        for place in range(len(self.by_copy)) if shared else self._private:
            part, array = self.by_copy[place]
            if part in parts:
                rows = array[chosen]
                if rows.dtype.hasobject:
                    snapshot.small[place] = rows
                elif rows.nbytes < _BULKY:
                    snapshot.small[place] = rows.tobytes()
                else:
                    snapshot.bulk[place] = rows
        return snapshot

    def restore(self, snapshot: RowSnapshot) -> None:
        """Write a snapshot's rows back where they belong."""
        chosen, count = select(snapshot.copies), len(snapshot.copies)
        for place, rows in (*snapshot.small.items(), *snapshot.bulk.items()):
            array = self.by_copy[place][1]
            if isinstance(rows, bytes):
                rows = np.ndarray((count, array.shape[1]), array.dtype, rows)
            array[chosen] = rows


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
) -> tuple[list[TeamBuffers], list[NDArray[Any]], list[NDArray[Any]]]:
    def per_leaf(part: Part, tree: SpaceTree | None, rows: int) -> list[NDArray[Any]]:
        leaves = () if tree is None else tree.leaves
        return [allocate(part, (rows, *leaf.shape), leaf.dtype) for leaf in leaves]

    teams = []
    for team in layout.teams:
        rows = layout.num_copies * len(team.agents)
        final = team.observation if layout.keeps_final_obs else None
        lives = None
        if layout.together and not team.takes_turns:
            parts = (*[Part.CURRENT] * 4, Part.OUTCOME)
            lives = Lives(*(allocate(part, (rows,), np.bool_) for part in parts))
        teams.append(
            TeamBuffers(
                actions=per_leaf(Part.ACTIONS, team.action, rows),
                observations=per_leaf(Part.CURRENT, team.observation, rows),
                in_game=allocate(Part.CURRENT, (rows,), np.bool_),
                acts_next=allocate(Part.CURRENT, (rows,), np.bool_),
                rewards=allocate(Part.OUTCOME, (rows,), np.float32),
                terminated=allocate(Part.OUTCOME, (rows,), np.bool_),
                truncated=allocate(Part.OUTCOME, (rows,), np.bool_),
                finished=allocate(Part.OUTCOME, (rows,), np.bool_),
                unobserved=allocate(Part.OUTCOME, (rows,), np.bool_),
                final_observations=per_leaf(Part.FINAL_OBS, final, rows),
                lives=lives,
            )
        )
    state = per_leaf(Part.CURRENT, layout.state, layout.num_copies)
    return teams, state, per_leaf(Part.FINAL_STATE, layout.state, layout.num_copies)


def _aligned(size: int) -> int:
    return -(-size // _ALIGNMENT) * _ALIGNMENT
