"""Games in which two players fill the cells of a board in turn, and the first with a line wins.

A player's stones are the bits of one uint64, with the env's first cell in the highest bit.
"""

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray
from pettingzoo.utils.agent_selector import AgentSelector
from pettingzoo.utils.env_logger import EnvLogger
from pettingzoo.utils.wrappers import TerminateIllegalWrapper

from supersuit_next._envs.batched import BatchedResult
from supersuit_next._fast.family import Games

ILLEGAL_REWARD = -1

_FOR_A_WIN = np.array([[0, 0], [1, -1], [-1, 1]], np.float32)  # by nobody, the first, the second
_BY_AGENT_AT_RESET: dict[str, Any] = {
    "rewards": 0,
    "_cumulative_rewards": 0,
    "terminations": False,
    "truncations": False,
}


class Boards(Games):
    """Copies of one such game. Move `m` is legal while cell `m` is empty.

    Attributes:
        PLAYERS: The env's `possible_agents`.
        SHAPE: The board's rows and columns. Cells are numbered row by row.
        LINE: How many stones in a line win: three or four.
        MOVES: For each move, the cells that it may fill. It fills the last that is empty.
        stones: For each copy: each player's stones.
        to_move: For each copy: the env's `agent_selection`, as an index.
        is_over: For each copy: whether its game has ended.
    """

    PER_COPY = ("stones", "to_move", "is_over")
    PLAYERS: ClassVar[tuple[str, str]]
    SHAPE: ClassVar[tuple[int, int]]
    LINE: ClassVar[int]
    MOVES: ClassVar[Sequence[Iterable[int]]]

    def __init__(self, num_copies: int) -> None:
        self.num_copies, self.possible_agents = num_copies, list(self.PLAYERS)
        self.stones = np.zeros((num_copies, 2), np.uint64)
        self.to_move = np.zeros(num_copies, np.intp)
        self.is_over = np.zeros(num_copies, np.bool_)

        self._size = self.SHAPE[0] * self.SHAPE[1]
        self._unused_bits = _bits(range(self._size, 64))
        self._fills = np.array([*map(_bits, self.MOVES)])
        self._must_be_empty = np.array([_bits([move]) for move in range(len(self.MOVES))])
        # For each direction: how far apart a line's cells are, and the cells where lines start.
        strides, starts = zip(*self.lines().items(), strict=True)
        self._strides = np.array(strides, np.uint64)[:, None]
        self._to_last_pair = self._strides * np.uint64(self.LINE - 2)
        self._starts = np.array([*map(_bits, starts)])[:, None]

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
    def lines(cls) -> dict[int, list[int]]:
        """The first cell of every line, by how far apart its cells are."""
        (rows, columns), reach = cls.SHAPE, cls.LINE - 1
        return {
            down * columns + right: [
                row * columns + column
                for row, column in np.ndindex(rows, columns)
                if row + reach * down < rows and 0 <= column + reach * right < columns
            ]
            for down, right in ((0, 1), (1, 0), (1, 1), (1, -1))
        }

    # The rules

    def observation_space(self, agent: Any) -> spaces.Dict:
        planes, mask = (*self.SHAPE, 2), (len(self.MOVES),)
        return spaces.Dict(
            {
                "action_mask": spaces.Box(0, 1, mask, np.int8),
                "observation": spaces.Box(0, 1, planes, np.int8),
            }
        )

    def action_space(self, agent: Any) -> spaces.Discrete[Any]:
        return spaces.Discrete(len(self.MOVES))

    def reset(
        self, copies: NDArray[np.intp], seeds: Sequence[Any], options: Sequence[Any]
    ) -> BatchedResult:
        self.stones[copies] = self.to_move[copies] = self.is_over[copies] = 0
        count, moves = len(copies), len(self.MOVES)
        seen = {
            "observation": np.zeros((count, *self.SHAPE, 2), np.int8),
            "action_mask": np.ones((count, moves), np.int8),
        }
        return BatchedResult(seen, to_move=np.zeros(count, np.intp))

    def step(self, copies: NDArray[np.intp], actions: NDArray[np.int64]) -> BatchedResult:
        mover = self.to_move.take(copies)
        places = copies + copies + mover  # in the flattened `stones`
        own, other = self.stones.take(places), self.stones.take(places ^ 1)
        empty = ~(own | other)
        free = self._fills.take(actions) & empty
        stone = free & -free  # the lowest bit, which is the last cell
        legal, forfeited = self._must_be_empty.take(actions) & empty, None
        if np.count_nonzero(legal) < len(copies):
            EnvLogger.warn_on_illegal_move()
            forfeited = legal == 0
            stone[forfeited] = 0
        own |= stone
        self.stones.put(places, own)
        won = self._has_line(own)
        ended = won | (empty ^ stone == self._unused_bits)
        rewards, to_move = _FOR_A_WIN.take(won << mover, 0), mover ^ 1
        if forfeited is not None:  # `TerminateIllegalWrapper` leaves the board and the turn alone
            ended |= forfeited
            to_move[forfeited] = mover[forfeited]
            rewards[forfeited, mover[forfeited]] = ILLEGAL_REWARD
            own, other = np.where(forfeited, (other, own), (own, other))
        self.to_move[copies], self.is_over[copies] = to_move, ended
        seen = self._observe(np.array((other, own), ">u8"))
        return BatchedResult(seen, rewards, ended, forfeited, to_move=to_move)

    def last_observations(self, copies: NDArray[np.intp]) -> dict[str, NDArray[np.int8]]:
        """Each player is selected for its last turn, so each sees the empty cells as legal."""
        stones = self.stones.take(copies, 0)
        return self._observe(np.array((stones, stones[:, ::-1]), ">u8"))

    def _has_line(self, stones: NDArray[np.uint64]) -> NDArray[np.bool_]:
        pairs = stones & (stones << self._strides)
        starts = pairs & (pairs << self._to_last_pair) & self._starts
        found: NDArray[np.bool_] = np.bitwise_or.reduce(starts).astype(np.bool_)
        return found

    def _observe(self, stones: NDArray[np.uint64]) -> dict[str, NDArray[np.int8]]:
        """What players see. `stones` is big-endian, and has theirs and then their opponents'."""
        batch = stones.shape[1:]
        bits = np.unpackbits(stones.view(np.uint8)).reshape(2, *batch, 64).astype("<u2")
        # A cell's two entries are the bytes of one number, which is far quicker than interleaving.
        cells = (bits[0] | bits[1] << 8)[..., : self._size]
        return {
            "observation": cells.view(np.int8).reshape(*batch, *self.SHAPE, 2),
            "action_mask": np.logical_not(cells[..., : len(self.MOVES)]).view(np.int8),
        }

    # Moving a game to and from an instance

    def store(self, slot: int, raw: Any) -> None:
        firsts_view = self._seen_by(slot, 0)["observation"]
        self.show(raw, (firsts_view.reshape(-1, 2) @ [1, 2]).tolist())
        raw.agents = list(self.PLAYERS)
        raw._agent_selector = AgentSelector(raw.agents)
        for _ in range(1 + self.to_move[slot]):
            raw.agent_selection = raw._agent_selector.next()
        if self.is_over[slot]:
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
        places = ([i for i, cell in enumerate(cells) if cell == n] for n in (1, 2))
        stones = np.array([*map(_bits, places)])
        if raw.agents:
            if not self._is_between_moves(raw, to_move):
                return "its turn, rewards, flags or infos were changed during the game"
            if self._has_line(stones).any() or all(cells):
                return "it was given a board on which the game is already decided"
        self.stones[slot], self.to_move[slot], self.is_over[slot] = stones, to_move, not raw.agents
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


def _bits(cells: Iterable[int]) -> np.uint64:
    return np.uint64(sum(1 << 63 - cell for cell in cells))
