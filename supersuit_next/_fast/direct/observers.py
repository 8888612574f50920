"""Quicker ways to make the observations of some envs. They rely on the envs' verified source.

Some parallel envs repeat work for each agent. Their own `observe` still makes every observation,
but runs on a shallow copy of the env in which the shared part is ready. In tictactoe and
connect_four, `observe` takes up to half of a move, so a table look-up replaces it.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

Observer = Callable[[Any], Any]
"""Takes a raw env, and returns what to call `observe` on.

A parallel env's result holds until its next step, and a turn-based game's for good.
"""

# Tables for `bytes.translate`, which say whether a cell is empty, or holds either player's piece.
_IS_EMPTY, _IS_FIRST, _IS_SECOND = (bytes(cell == n for cell in range(256)) for n in range(3))
_OWN_AND_OTHER = (_IS_FIRST, _IS_SECOND), (_IS_SECOND, _IS_FIRST)  # by player
_INT8 = np.dtype(np.int8)


def itself(raw: Any) -> Any:
    """Use the env's own `observe`."""
    return raw


def pistonball(raw: Any) -> Any:
    """Repack the screen once, rather than in each piston's crop."""
    return _shallow_copy(raw, screen=_packed(raw.screen))


def cooperative_pong(raw: Any) -> Any:
    """Repack the screen once, rather than for each paddle."""
    return _shallow_copy(raw, env=_shallow_copy(raw.env, screen=_packed(raw.env.screen)))


def knights_archers_zombies(raw: Any) -> Any:
    """Gather the state, or draw the screen, once."""
    if raw.vector_state:
        # `observe` writes to the array that it gets, so each call needs a copy.
        return _shallow_copy(raw, get_vector_state=raw.get_vector_state().copy)
    if raw.render_mode != "human":  # There, `step` has drawn it.
        raw.draw()
    return _shallow_copy(raw, draw=lambda: None)


class ConnectFour:
    """A column is legal while its top cell, one of the first seven, is empty."""

    shape, moves = (6, 7, 2), 7

    def __init__(self, raw: Any) -> None:
        self._raw, self._size = raw, self.shape[0] * self.shape[1]

    def observe(self, agent: Any) -> Any:
        """Return what the env's own `observe` would."""
        raw, cells = self._raw, self._cells()
        try:
            board = bytearray(cells) if type(cells) is list else bytearray()
            own, other = _OWN_AND_OTHER[raw.possible_agents.index(agent)]
        except (IndexError, TypeError, ValueError):
            return raw.observe(agent)
        if len(board) != self._size:  # someone has set a board of their own
            return raw.observe(agent)
        # Each cell has two entries: whether it holds the agent's piece, and whether the other's.
        planes, moves = board * 2, self.moves
        planes[::2], planes[1::2] = board.translate(own), board.translate(other)
        to_move = agent == raw.agent_selection
        mask = board[:moves].translate(_IS_EMPTY) if to_move else bytearray(moves)
        return {
            "observation": np.ndarray(self.shape, _INT8, planes),
            "action_mask": np.ndarray(moves, _INT8, mask),
        }

    def _cells(self) -> Any:
        return self._raw.board


class TicTacToe(ConnectFour):
    """Every empty cell is legal."""

    shape, moves = (3, 3, 2), 9

    def _cells(self) -> Any:
        return self._raw.board.squares


def _shallow_copy(original: Any, **changes: Any) -> Any:
    # Not copy.copy, which runs an EzPickle env's constructor again.
    copy = object.__new__(type(original))
    copy.__dict__ = {**vars(original), **changes}
    return copy


def _packed(screen: Any) -> Any:
    """Return the picture as tight RGB rows, which NumPy copies whole rather than byte by byte."""
    import pygame

    if screen.get_locked() or screen.get_flags() & (pygame.SRCALPHA | pygame.SRCCOLORKEY):
        return screen  # A blit would fail, or blend.
    width, height = screen.get_size()
    packed = pygame.image.frombuffer(
        np.empty(width * height * 3, np.uint8).data, (width, height), "RGB"
    )
    packed.blit(screen, (0, 0))
    return packed
