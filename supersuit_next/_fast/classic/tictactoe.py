"""tictactoe_v3."""

from typing import Any

from supersuit_next._fast.classic.boards import Boards


class TicTacToe(Boards):
    """A stone goes in any empty cell, and three in a line win."""

    PLAYERS = ("player_1", "player_2")
    SHAPE, LINE, MOVES = (3, 3), 3, 9

    def cells_of(self, raw: Any) -> Any:
        return raw.board.squares

    def show(self, raw: Any, cells: list[int]) -> None:
        raw.board.squares = cells
        if raw.render_mode == "rgb_array":  # in PettingZoo 1.27, only a reset makes a screen
            import pygame

            raw.screen = pygame.Surface((raw.screen_height, raw.screen_height))

    @classmethod
    def obstacle(cls, raw: Any) -> str | None:
        usual, lines = cls.lines(), raw.board.winning_combinations
        if type(lines) is not list or len(lines) != len(usual) or not all(map(lines.count, usual)):
            return "its winning_combinations were changed"
        return None
