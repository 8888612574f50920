"""The rules of pursuit, for many copies at once."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import Space
from numpy.typing import NDArray

from supersuit_next._core.arrays import any_set
from supersuit_next._envs.batched import BatchedResult
from supersuit_next._fast.family import Games

Ints = NDArray[np.intp]

MOVES = np.array([[-1, 0], [1, 0], [0, 1], [0, -1], [0, 0]])  # the (x, y) of each action
STAY = 4
CAUGHT = 0  # the cell of every caught evader: a corner of the margin, which nobody can see
_PURSUERS, _EVADERS = 1, 2  # channels of the grid, after the walls'
_WALL = (1, 0, 0)


class PursuitRules(Games):
    """Copies of the game that `raw` is set up for.

    The map lies in a margin of wall, so that an observation is a plain window on it. A *cell* is a
    flat index into that grid, whose axes are `(y, x, channel)`, as an observation's are.

    Attributes:
        cells: By copy, where each pursuer and then each evader is.
        previous: Where each was before its last move that nothing blocked.
        grid: By copy and cell: 1 for a wall, the number of pursuers, and the number of evaders.
        last_paid: What the last pursuer's turn paid each pursuer.
        unclaimed: What each has been paid since its own turn began.
    """

    PER_COPY = (
        *("cells", "grid", "frames", "is_over", "rngs"),
        *("previous", "steps", "last_paid", "unclaimed"),  # These matter only to `store`.
    )

    def __init__(self, raw: Any, num_copies: int) -> None:
        game = raw.env
        self.num_copies, self.possible_agents = num_copies, list(raw.possible_agents)
        self._spaces = dict(raw.observation_spaces), dict(raw.action_spaces)
        self.state_space = raw.state_space
        self._max_cycles, self._spawn_window = game.max_cycles, game.constraint_window
        self._tag, self._catch = float(game.tag_reward), float(game.catch_reward)
        self._urgency, self._local_ratio = float(game.urgency_reward), float(game.local_ratio)
        self._must_surround, self._n_catch = bool(game.surround), game.n_catch
        self._evaders_move = hasattr(game.evader_controller, "rng")
        self._range, self._margin = game.obs_range, game.obs_offset + 1
        self._chart(game.map_matrix == -1)

        count = game.n_pursuers
        self.pursuers, self.evaders = slice(count), slice(count, None)
        self._has_moved = np.tri(count, dtype=bool)[:, None]  # by turn, any copy and pursuer
        self.cells = np.zeros((num_copies, count + game.n_evaders), np.intp)
        self.previous = np.zeros_like(self.cells)
        self.grid = np.zeros((num_copies, *self._empty.shape), np.float32)
        self.frames, self.steps = np.zeros((2, num_copies), np.intp)
        self.last_paid, self.unclaimed = np.zeros((2, num_copies, count))
        self.is_over = np.zeros(num_copies, bool)
        self.rngs = np.full(num_copies, None)

    def _chart(self, walls: NDArray[np.bool_]) -> None:
        """Make the tables, by direction and cell, of where moves lead and what makes a catch."""
        self._size = x_size, y_size = walls.shape
        blocked = np.pad(walls.T, self._margin, constant_values=True)
        self._shape, self._blocked = blocked.shape, blocked.ravel()
        self._empty = np.outer(self._blocked, _WALL).astype(np.float32)

        x, y = np.indices(self._size).reshape(2, -1, 1)
        to_x, to_y = x + MOVES[:, 0], y + MOVES[:, 1]
        here, there = self.cell(x, y), self.cell(to_x, to_y)

        def by_cell(values: NDArray[Any]) -> Ints:
            table = np.full((values.shape[1], blocked.size), CAUGHT, np.intp)
            table[:, here[:, 0]] = values.T
            return table

        self._leads_to = by_cell(np.where(self._blocked[there], here, there))
        # At an edge, a pursuer tags its own cell in place of the one that is off the map.
        tagged = self.cell(to_x.clip(0, x_size - 1), to_y.clip(0, y_size - 1))
        self._tagged = by_cell(tagged[:, :STAY])
        self._catchers = by_cell(there[:, :STAY] if self._must_surround else here)
        # PettingZoo overlooks a wall in row 0 or column 0 when it counts the sides left open.
        counts = (to_x > 0) & (to_x < x_size) & (to_y > 0) & (to_y < y_size)
        walled = (counts & self._blocked[there])[:, :STAY].sum(1, keepdims=True)
        sides = 4 - walled - np.isin(x, (0, x_size - 1)) - np.isin(y, (0, y_size - 1))
        self._open_sides = by_cell(sides)[0]

    def cell(self, x: Any, y: Any) -> Any:
        """The cell at these coordinates of the map."""
        return (y + self._margin) * self._shape[1] + x + self._margin

    def coordinates(self, cells: Ints) -> NDArray[np.int32]:
        """The `(x, y)` of each cell."""
        y, x = np.divmod(cells, self._shape[1])
        return np.stack([x - self._margin, y - self._margin], -1, dtype=np.int32)

    def observation_space(self, agent: Any) -> Space[Any]:
        space: Space[Any] = self._spaces[0][agent]
        return space

    def action_space(self, agent: Any) -> Space[Any]:
        space: Space[Any] = self._spaces[1][agent]
        return space

    def reset(
        self, copies: Ints, seeds: Sequence[int | None], options: Sequence[dict[str, Any] | None]
    ) -> BatchedResult:
        """Start a game in each of `copies`. Options are ignored, as they are by PettingZoo."""
        games = self._select(copies)
        for slot, seed in enumerate(seeds):
            if seed is not None or games.rngs[slot] is None:
                games.rngs[slot] = np.random.default_rng(seed)
            games.cells[slot] = self._scatter(games.rngs[slot])
        games.previous.fill(self.cell(0, 0))
        for array in (games.frames, games.steps, games.is_over, games.last_paid, games.unclaimed):
            array.fill(0)
        games.draw_grid()
        self.commit(copies, games)
        return BatchedResult(games._observe())

    def _scatter(self, rng: np.random.Generator) -> list[int]:
        """Draw everyone's first cell. Nobody starts on or beside one of its own kind."""
        starts = [rng.uniform(0.0, 1.0 - self._spawn_window) for _ in self._size]
        xs, ys = (
            (int(size * start), int(size * (start + self._spawn_window)))
            for size, start in zip(self._size, starts, strict=True)
        )
        cells: list[int] = []
        for total in (len(self.possible_agents), self.cells.shape[1]):
            taken: set[int] = set()
            while len(cells) < total:
                cell = self.cell(int(rng.integers(*xs)), int(rng.integers(*ys)))
                if not (cell in taken or self._blocked[cell]):
                    cells.append(cell)
                    taken.update(self._leads_to[:, cell].tolist())
        return cells

    def step(self, copies: Ints, actions: Ints) -> BatchedResult:
        games = self._select(copies)
        result = games._step_all(actions)
        self.commit(copies, games)
        return result

    def state(self, copies: Ints) -> NDArray[np.float32]:
        """The whole map of each of `copies`."""
        inside = slice(self._margin, -self._margin)
        return self.grid.reshape(self.num_copies, *self._shape, -1)[copies, inside, inside]

    def _step_all(self, actions: Ints) -> BatchedResult:
        """Play each pursuer's turn, remove the evaders that are caught, and move the rest."""
        before = self._tags()
        self._move(self.pursuers, _PURSUERS, actions)
        # PettingZoo pays everyone after each pursuer's turn, so this is (turns, copies, pursuers).
        paid = np.where(self._has_moved, self._tags(), before)
        paid[-1] += self._catch * self._remove_caught()
        paid[-1] += self._urgency
        mean = paid.sum(2, keepdims=True) / len(paid)
        paid = self._local_ratio * paid + (1 - self._local_ratio) * mean
        self.last_paid[:] = paid[-1]
        (paid * self._has_moved).sum(0, out=self.unclaimed)

        free = self.cells[:, self.evaders] != CAUGHT
        left, moves = free.sum(1), np.full(free.shape, STAY)
        if self._evaders_move:  # one call gives the same numbers as a call for each evader
            draws = zip(self.rngs, left.tolist(), strict=True)
            moves[free] = np.concatenate([rng.integers(len(MOVES), size=n) for rng, n in draws])
        self._move(self.evaders, _EVADERS, moves)

        self.steps += len(paid)
        self.frames += 1
        truncated = self.frames >= self._max_cycles
        self.is_over = truncated | (left == 0)
        flags = (self.is_over & ~truncated, truncated) if any_set(self.is_over) else ()
        # PettingZoo adds the rewards to zero, which clears the sign of a negative zero.
        return BatchedResult(self._observe(), paid.sum(0) + 0.0, *flags)

    def _tags(self) -> NDArray[np.float64]:
        """What one turn pays each pursuer for the evaders beside it."""
        tagged = self._tagged.take(self.cells[:, self.pursuers], 1)
        evaders = self.grid.take(self._entries(tagged, _EVADERS)).sum(0).astype(np.float64)
        paid: NDArray[np.float64] = self._tag * evaders / len(self.possible_agents)
        return paid

    def _move(self, who: slice, channel: int, actions: Ints) -> None:
        old = self.cells[:, who]
        new = self._leads_to[actions, old]
        np.copyto(self.previous[:, who], old, where=(new != old) | (actions == STAY))
        self.grid.reshape(-1)[self._entries(old, channel)] = 0
        self._count(self._entries(new, channel))
        self.cells[:, who] = new

    def _remove_caught(self) -> NDArray[np.bool_]:
        """Take the caught evaders off the map, and return which pursuers had a part in that."""
        pursuers, evaders = self.cells[:, self.pursuers], self.cells[:, self.evaders]
        catchers = self._entries(self._catchers.take(evaders, 1), _PURSUERS)
        present = self.grid.take(catchers)
        if self._must_surround:
            caught = np.minimum(present, 1).sum(0) == self._open_sides.take(evaders)
        else:
            caught = present[0] >= self._n_catch
        caught &= evaders != CAUGHT
        if not any_set(caught):
            return np.zeros(pursuers.shape, bool)
        self.grid.reshape(-1)[self._entries(evaders, _EVADERS)[caught]] = 0
        evaders[caught] = CAUGHT
        return np.isin(self._entries(pursuers, _PURSUERS), catchers[:, caught], kind="sort")

    def draw_grid(self) -> None:
        """Make `grid` agree with `cells`."""
        self.grid[:] = self._empty
        self._count(self._entries(self.cells[:, self.pursuers], _PURSUERS))
        self._count(self._entries(self.cells[:, self.evaders], _EVADERS))

    def _entries(self, cells: Ints, channel: int) -> Ints:
        """The flat indices in `grid` of a channel of `cells`, which is `(..., copies, agents)`."""
        return cells * len(_WALL) + np.arange(channel, self.grid.size, self._empty.size)[:, None]

    def _count(self, entries: Ints) -> None:
        # `add.at` is quick only with flat indices and a value of the array's own dtype.
        np.add.at(self.grid.reshape(-1), entries.ravel(), np.float32(1))

    def _observe(self) -> NDArray[np.float32]:
        size, width, (_, cell_bytes, item_bytes) = self._range, self._shape[1], self.grid.strides
        # A view with the window whose first corner is each cell. NumPy's `sliding_window_view`
        # takes longer to make one than it takes to copy the observations out of it.
        corners = self.num_copies * len(self._empty) - (size - 1) * (width + 1)
        shape, strides = (size, size, len(_WALL)), (width * cell_bytes, cell_bytes, item_bytes)
        windows = np.ndarray((corners, *shape), np.float32, self.grid, 0, (cell_bytes, *strides))
        centres = self._entries(self.cells[:, self.pursuers], 0) // len(_WALL)
        seen: NDArray[np.float32] = windows[centres - (self._margin - 1) * (width + 1)]
        if size % 2 == 0:  # PettingZoo fills in a window of odd size, and leaves the rest as wall
            seen[:, :, -1] = seen[:, :, :, -1] = _WALL
        return seen
