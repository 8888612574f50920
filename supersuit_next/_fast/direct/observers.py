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

# By player and by what a cell holds: whether the piece is its own, and whether the other's.
_PLANES = tuple((np.arange(256)[:, None] == pair).astype(np.int8) for pair in ([1, 2], [2, 1]))
_IS_EMPTY = bytes([1] + [0] * 255)
_INT8, _UINT8 = np.dtype(np.int8), np.dtype(np.uint8)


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

    shape, moves = (6, 7), 7

    def __init__(self, raw: Any) -> None:
        self._raw, self._size = raw, self.shape[0] * self.shape[1]

    def observe(self, agent: Any) -> Any:
        """Return what the env's own `observe` would."""
        raw, cells = self._raw, self._cells()
        try:
            data = bytearray(cells) if type(cells) is list else bytearray()
            planes = _PLANES[raw.possible_agents.index(agent)]
        except (IndexError, TypeError, ValueError):
            return raw.observe(agent)
        if len(data) != self._size:  # someone has set a board of their own
            return raw.observe(agent)
        moves = self.moves
        mask = (
            data[:moves].translate(_IS_EMPTY) if agent == raw.agent_selection else bytearray(moves)
        )
        return {
            "observation": planes.take(np.ndarray(self.shape, _UINT8, data), 0),
            "action_mask": np.frombuffer(mask, _INT8),
        }

    def _cells(self) -> Any:
        return self._raw.board


class TicTacToe(ConnectFour):
    """Every empty cell is legal."""

    shape, moves = (3, 3), 9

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
