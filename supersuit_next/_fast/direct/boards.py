"""The observations of tictactoe and connect_four by table lookup, for their verified source.

Their own `observe` is up to half of a move. These observers last for a whole game.
"""

from typing import Any

import numpy as np

# By player and by what a cell holds: whether the piece is its own, and whether the other's.
_PLANES = tuple((np.arange(256)[:, None] == pair).astype(np.int8) for pair in ([1, 2], [2, 1]))
_IS_EMPTY = bytes([1] + [0] * 255)
_INT8, _UINT8 = np.dtype(np.int8), np.dtype(np.uint8)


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
