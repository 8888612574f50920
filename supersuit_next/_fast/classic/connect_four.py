"""connect_four_v3."""

from typing import Any

from supersuit_next._fast.classic.boards import Boards


class ConnectFour(Boards):
    """A stone drops to the lowest empty cell of its column, and four in a line win."""

    PLAYERS = ("player_0", "player_1")
    SHAPE, LINE, MOVES = (6, 7), 4, 7

    def cells_of(self, raw: Any) -> Any:
        return raw.board

    def show(self, raw: Any, cells: list[int]) -> None:
        raw.board, raw.screen = cells, None  # `render` makes a screen
