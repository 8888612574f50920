"""Which actions a policy may play, and refusing one that it may not."""

from typing import Any

import numpy as np
from gymnasium import Space
from numpy.typing import NDArray

from supersuit_next._core.arguments import brief
from supersuit_next._core.errors import VecEnvError, VecEnvValueError
from supersuit_next._core.seeds import uniform
from supersuit_next._core.spaces import MASKABLE, bounds, is_maskable
from supersuit_next._engine.actions import ActionWriter
from supersuit_next._policies.players import Move, Request, Seats
from supersuit_next._preprocess.plan import make_plan, pads_in

Masks = NDArray[np.bool_]


def has_masks(seats: Seats) -> bool:
    """Whether the rows' actions can be masked, both above any wrappers and in the env."""
    shown = seats.team.action.space
    own = seats.unification.action_spaces.get(seats.team.agents[0], shown)
    return is_maskable(shown) and is_maskable(own)


def require_width(masks: Masks, width: int, space: Space[Any]) -> None:
    """Raise unless the masks have the `width` that the action space needs."""
    if masks.shape[1] != width:
        raise VecEnvValueError(
            f"Expected action masks for {space}, but they are {masks.shape[1]} wide. Give the "
            "wrapper that changes the actions an action_masks() of its own."
        )


def pick_legal(masks: Masks, draws: NDArray[np.float64]) -> NDArray[np.intp]:
    """For each row, the legal column that its draw from [0, 1) picks, or 0 if none is legal."""
    # Listing the legal cells is far quicker than a cumulative sum along each row.
    legal = masks.ravel().nonzero()[0]
    row_starts = np.arange(0, masks.size + 1, masks.shape[1])
    firsts = legal.searchsorted(row_starts)
    counts = firsts[1:] - firsts[:-1]
    if not len(legal):
        return counts
    picked = legal.take(firsts[:-1] + (draws * counts).astype(np.intp), mode="clip")
    return np.where(counts, picked - row_starts[:-1], 0)


class Rules:
    """Reads the masks of some seats. A mask has a run of cells for each number in an action."""

    def __init__(self, seats: Seats) -> None:
        self._seats, self._team = seats, seats.team
        leaves = self._team.action.leaves
        self._masked = [place for place, x in enumerate(leaves) if isinstance(x.space, MASKABLE)]
        ends = [
            [
                np.broadcast_to(end, leaves[place].shape).ravel()
                for end in bounds(leaves[place].space)
            ]
            for place in self._masked
        ]
        self._lowest, highest = np.concatenate(ends, axis=1, dtype=np.int64)
        self._sizes = highest - self._lowest + 1
        self._first_cells = self._sizes.cumsum() - self._sizes
        self._width = int(self._sizes.sum())
        self._played_as = self._read_padding()
        self._actions = [np.zeros((seats.num_rows, *x.shape), x.dtype) for x in leaves]
        self._live = np.zeros(seats.num_rows, np.bool_)
        self._writer = ActionWriter(self._team, self._actions, self._live)

    def allowed(self, masks: Masks, request: Request) -> Masks | None:
        """The choices that the request's rows may make, or None if they may make any.

        A row that has no legal choice may make any.
        """
        if masks.all():
            return None
        require_width(masks, self._width, self._team.action.space)
        if self._played_as is not None:
            cells = self._played_as[request.rows % len(self._team.agents)]
            masks = np.take_along_axis(masks, cells, axis=1)
        bound = np.logical_or.reduceat(masks, self._first_cells, axis=1)
        return masks if bound.all() else masks | ~bound.repeat(self._sizes, axis=1)

    def draw(self, allowed: Masks | None, seeds: NDArray[np.uint64]) -> NDArray[np.intp]:
        """For a Discrete space: one of each row's allowed choices, each with equal chance."""
        masks = np.ones((len(seeds), self._width), np.bool_) if allowed is None else allowed
        return pick_legal(masks, uniform(seeds))

    def require(self, move: Move, allowed: Masks, request: Request) -> None:
        """Raise if the move has an action that is not allowed."""
        rows, live = request.rows, request.live
        self._live[rows] = live
        try:
            self._writer.write(move.actions, rows)
        except VecEnvError:  # whoever plays the move refuses it, and says why
            return
        numbers = np.hstack([self._actions[x][rows].reshape(len(rows), -1) for x in self._masked])
        cells = (numbers + (self._first_cells - self._lowest)).astype(np.intp) * live[:, None]
        is_legal = allowed[np.arange(len(rows))[:, None], cells].all(axis=1) | ~live
        if not is_legal.all():
            place = int(is_legal.argmin())
            (action,) = self._team.action.rows(self._actions, [rows[place]])
            raise VecEnvValueError(
                f"Expected {self._seats.name} to play a legal action, but it played "
                f"{brief(action)} for {self._team.who(int(rows[place]))}, whose mask is "
                f"{brief(allowed[place].astype(int).tolist())}. Give it a parameter named "
                "action_masks, and have it choose among those."
            )

    def _read_padding(self) -> NDArray[np.intp] | None:
        """For each agent and cell: the cell that the env plays for it. None if that is itself.

        Under `pad=True`, a choice that an agent lacks is played as its first. A policy that
        learned without masks may have come to rely on that, so it keeps those choices.
        """
        if not self._seats.unification.pad:
            return None
        pads, cells = pads_in(make_plan(self._seats.unification)), np.arange(self._width)
        played_as = np.tile(cells, (len(self._team.agents), 1))
        for place, agent in enumerate(self._team.agents):
            if (
                (pad := pads.get(agent))
                and pad.layout
                and pad.action_space == self._team.action.space
            ):
                first_cells = self._first_cells.repeat(self._sizes)
                played_as[place] = np.where(pad.legal_actions(None), cells, first_cells)
        return played_as
