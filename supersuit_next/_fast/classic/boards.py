"""Games in which two players fill a board's cells in turn, and the first with a line wins.

The arrays hold what each player sees, and how near it is to each line. A move changes a few of
their entries, and nothing is worked out again from the whole board.
"""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray
from pettingzoo.utils.agent_selector import AgentSelector
from pettingzoo.utils.env_logger import EnvLogger
from pettingzoo.utils.wrappers import TerminateIllegalWrapper

from supersuit_next._core.arrays import any_set, put_rows
from supersuit_next._envs.batched import BatchedResult
from supersuit_next._fast.family import Games

Indices = NDArray[np.intp]

ILLEGAL_REWARD = -1

_FOR_A_WIN = np.array([[1, -1], [-1, 1]], np.float32)  # by the first player, and by the second
# An observation has two bytes for a cell. Here they are one number, so they are written at once.
_OWN, _OPPONENTS = (np.frombuffer(each, np.uint16) for each in (b"\1\0", b"\0\1"))
_ZERO, _ONE = np.array(0), np.array(1)  # NumPy combines these more quickly than it does ints
_BY_AGENT_AT_RESET: dict[str, Any] = {
    "rewards": 0,
    "_cumulative_rewards": 0,
    "terminations": False,
    "truncations": False,
}


class Boards(Games):
    """Copies of one such game.

    Move `m` fills the last empty cell among `m`, `m + MOVES`, `m + 2 * MOVES` and so on.

    Attributes:
        PLAYERS: The env's `possible_agents`.
        SHAPE: The board's rows and columns. Cells are numbered row by row.
        LINE: How many stones in a line win.
        MOVES: How many moves there are.
        cells: For each copy and player: the board as that player sees it.
        in_line: For each copy, player and winning line: how many of its stones are in that line.
        landing: For each copy and move: the cell that it would fill. It is negative if illegal.
        to_move: For each copy: the env's `agent_selection`, as an index.
        moves_left: For each copy: how many cells are empty, or 0 once its game has ended.
    """

    PER_COPY = ("cells", "in_line", "landing", "to_move", "moves_left")
    PLAYERS: ClassVar[tuple[str, str]]
    SHAPE: ClassVar[tuple[int, int]]
    LINE: ClassVar[int]
    MOVES: ClassVar[int]

    def __init__(self, num_copies: int) -> None:
        self.num_copies, self.possible_agents = num_copies, list(self.PLAYERS)
        self._size, lines = self.SHAPE[0] * self.SHAPE[1], self.lines()
        self._lines_through = np.zeros((self._size, len(lines)), np.int8)  # by cell
        self._lines_through[np.transpose(lines), range(len(lines))] = 1
        self._last_cells = np.arange(self._size - self.MOVES, self._size, dtype=np.intp)
        self._num_moves, self._num_cells = np.array(self.MOVES), np.array(self._size)
        self._full_line, self._num_lines = np.array(self.LINE, np.int8), np.array(len(lines))

        self.cells = np.zeros((num_copies, 2, *self.SHAPE, 1), np.uint16)
        self.in_line = np.zeros((num_copies, 2, len(lines)), np.int8)
        self.landing = np.zeros((num_copies, self.MOVES), np.intp)
        self.to_move = np.zeros(num_copies, np.intp)
        self.moves_left = np.zeros(num_copies, np.intp)
        self._no_cells, self._none_in_line = self.cells[:1].copy(), self.in_line[:1].copy()

    @abstractmethod
    def cells_of(self, raw: Any) -> Any:
        """The instance's list of cells. Each is 0 if empty, and else its player's number from 1."""

    @abstractmethod
    def show(self, raw: Any, cells: list[int]) -> None:
        """Give the instance these cells, and a screen on which no other game has been drawn."""

    @classmethod
    def obstacle(cls, raw: Any) -> str | None:
        """Why this instance does not play by the rules that are written here, if it does not."""
        return None

    @classmethod
    def lines(cls) -> list[tuple[int, ...]]:
        """The cells of every winning line."""
        (rows, columns), reach = cls.SHAPE, cls.LINE - 1
        return [
            tuple((row + i * down) * columns + column + i * right for i in range(cls.LINE))
            for down, right in ((0, 1), (1, 0), (1, 1), (1, -1))
            for row in range(rows - reach * down)
            for column in range(columns)
            if 0 <= column + reach * right < columns
        ]

    # The rules

    def observation_space(self, agent: Any) -> spaces.Dict:
        planes, mask = (*self.SHAPE, 2), (self.MOVES,)
        return spaces.Dict(
            {
                "action_mask": spaces.Box(0, 1, mask, np.int8),
                "observation": spaces.Box(0, 1, planes, np.int8),
            }
        )

    def action_space(self, agent: Any) -> spaces.Discrete[Any]:
        return spaces.Discrete(self.MOVES)

    def reset(
        self, copies: NDArray[np.intp], seeds: Sequence[Any], options: Sequence[Any]
    ) -> BatchedResult:
        put_rows(self.cells, copies, self._no_cells)
        put_rows(self.in_line, copies, self._none_in_line)
        put_rows(self.landing, copies, self._last_cells[None])
        self.to_move[copies], self.moves_left[copies] = _ZERO, self._num_cells
        planes = np.zeros((len(copies), *self.SHAPE, 2), np.int8)
        seen = {"observation": planes, "action_mask": self._masks(copies)}
        return BatchedResult(seen, to_move=self.to_move[copies])

    def step(self, copies: NDArray[np.intp], actions: NDArray[np.int64]) -> BatchedResult:
        movers, moves = self.to_move[copies], copies * self._num_moves + actions
        rewards, cells = np.zeros((len(copies), 2), np.float32), self.landing.take(moves)
        if any_set(forfeited := cells < _ZERO):
            # `TerminateIllegalWrapper` ends the game, and leaves the board and the turn alone.
            EnvLogger.warn_on_illegal_move()
            rewards[forfeited, movers[forfeited]] = ILLEGAL_REWARD
            self.moves_left[copies[forfeited]] = 0
            legal = np.flatnonzero(~forfeited)
            won = legal[self._play(copies[legal], movers[legal], moves[legal], cells[legal])]
        else:
            won, forfeited = self._play(copies, movers, moves, cells), None
        put_rows(rewards, won, _FOR_A_WIN.take(movers[won], 0))
        to_move, ended = self.to_move[copies], np.logical_not(self.moves_left[copies])
        planes = self.cells.reshape(-1, *self.SHAPE, 1).take(copies + copies + to_move, 0)
        seen = {"observation": planes.view(np.int8), "action_mask": self._masks(copies)}
        return BatchedResult(seen, rewards, ended, forfeited, to_move=to_move)

    def last_observations(self, copies: NDArray[np.intp]) -> dict[str, NDArray[np.int8]]:
        """Each player is selected for its last turn, so each sees the legal moves."""
        return {
            "observation": self.cells.take(copies, 0).view(np.int8),
            "action_mask": self._masks(copies)[:, None].repeat(2, 1),
        }

    def _play(self, copies: Indices, movers: Indices, moves: Indices, cells: Indices) -> Indices:
        """Make legal moves, given as indices in the flat `landing`. Return the places of wins."""
        own = copies + copies + movers  # a row among those of all copies' players
        flat, in_line = self.cells.ravel(), self.in_line.reshape(self.to_move.size * 2, -1)
        flat[own * self._num_cells + cells] = _OWN
        flat[(own ^ _ONE) * self._num_cells + cells] = _OPPONENTS
        counts = in_line.take(own, 0) + self._lines_through.take(cells, 0)
        put_rows(in_line, own, counts)
        won: Indices = (counts == self._full_line).ravel().nonzero()[0] // self._num_lines
        self.landing.ravel()[moves] = cells - self._num_moves
        self.to_move[copies] = movers ^ _ONE
        self.moves_left[copies] -= _ONE
        self.moves_left[copies[won]] = _ZERO
        return won

    def _masks(self, copies: Indices) -> NDArray[np.int8]:
        return (self.landing.take(copies, 0) >= _ZERO).view(np.int8)

    # Moving a game to and from an instance

    def store(self, slot: int, raw: Any) -> None:
        firsts_view = self._seen_by(slot, 0)["observation"]
        self.show(raw, (firsts_view.reshape(-1, 2) @ [1, 2]).tolist())
        raw.agents = list(self.PLAYERS)
        raw._agent_selector = AgentSelector(raw.agents)
        for _ in range(1 + self.to_move[slot]):
            raw.agent_selection = raw._agent_selector.next()
        if not self.moves_left[slot]:
            raw.agents.clear()  # both players have had their last turns
        for name, value in _BY_AGENT_AT_RESET.items():
            setattr(raw, name, dict.fromkeys(raw.agents, value))
        raw.infos = {agent: {} for agent in raw.agents}

    def store_wrapper(self, slot: int, wrapper: Any) -> None:
        if type(wrapper) is TerminateIllegalWrapper:  # it judges a move by the mask last seen
            seen = self._seen_by(slot, self.to_move[slot])
            wrapper._prev_obs, wrapper._prev_info, wrapper._terminated = seen, {}, False

    def load(self, slot: int, raw: Any) -> str | None:
        cells = self.cells_of(raw)
        fits = type(cells) is list and len(cells) == self._size
        if not (fits and all(type(cell) is int and 0 <= cell <= 2 for cell in cells)):
            return f"its board is not a list of {self._size} ints from 0 to 2"
        if raw.agent_selection not in self.PLAYERS:
            return "its agent_selection is not a player"
        to_move = self.PLAYERS.index(raw.agent_selection)
        stones = np.equal.outer((1, 2), cells)  # by player and cell
        in_line, empty = stones @ self._lines_through, ~stones.any(0).reshape(-1, self.MOVES)
        if raw.agents:
            if not self._is_between_moves(raw, to_move):
                return "its turn, rewards, flags or infos were changed during the game"
            if (in_line == self.LINE).any() or all(cells):
                return "it was given a board on which the game is already decided"
        if (empty[1:] > empty[:-1]).any():
            return "its board has a stone above an empty cell"
        self.cells[slot].flat = stones * _OWN + stones[::-1] * _OPPONENTS
        self.landing[slot] = self._last_cells - self.MOVES * (~empty).sum(0)
        self.in_line[slot], self.to_move[slot] = in_line, to_move
        self.moves_left[slot] = empty.sum() if raw.agents else 0
        return None

    def _seen_by(self, slot: int, player: int) -> dict[str, NDArray[np.int8]]:
        return {
            key: each[0, player] for key, each in self.last_observations(np.array([slot])).items()
        }

    def _is_between_moves(self, raw: Any, to_move: int) -> bool:
        """Whether all but the board is as a reset or a move leaves it in a game that goes on."""
        players, selector = list(self.PLAYERS), raw._agent_selector
        return (
            type(selector) is AgentSelector
            and raw.agents == selector.agent_order == players
            and selector._current_agent == 1 - to_move
            and getattr(raw, "_skip_agent_selection", None) is None
            and raw.infos == {player: {} for player in players}
            and all(
                getattr(raw, name) == dict.fromkeys(players, value)
                for name, value in _BY_AGENT_AT_RESET.items()
            )
        )
