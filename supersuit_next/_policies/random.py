"""A policy that plays legal moves at random."""

import copy
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from supersuit_next._core.arguments import count
from supersuit_next._core.seeds import mix, mix_arrays, uniform
from supersuit_next._core.spaces import MASKABLE, Leaf, bounds, mask_columns
from supersuit_next._core.states import State
from supersuit_next._policies.legal import pick_legal, require_width
from supersuit_next._policies.players import LibraryPolicy, Move, Player, Request, Seats


class RandomPolicy(LibraryPolicy):
    """Plays each legal action with equal chance. Pass it to a `view` or to `evaluate`.

    It obeys masks in each part of a Tuple or Dict action too. A space that cannot be masked is
    sampled as Gymnasium does it. A draw depends only on `seed`, the seed of the copy, the game, the
    agent and the number of its move. So `reset(seed=)` repeats a run on every backend, in whatever
    order the copies are stepped.

    Args:
        seed: Another seed gives other moves in the same games.
    """

    def __init__(self, *, seed: int = 0) -> None:
        self._seed = count("seed", seed, least=0)

    def __repr__(self) -> str:
        return f"RandomPolicy(seed={self._seed})"

    def _player(self, seats: Seats) -> Player:
        return _RandomPlayer(self._seed, seats)

    def _identity(self, name: str) -> State:
        return {f"{name} as": "a RandomPolicy", f"{name} having the seed": self._seed}


class _RandomPlayer(Player):
    def __init__(self, seed: int, seats: Seats) -> None:
        self._tree = tree = seats.team.action
        columns = mask_columns(tree.space)
        self._width = max((each.stop for each in columns.values()), default=0)
        self._samplers = [
            _Sampler(leaf, mix("moves", seed, which), columns.get(leaf.path))
            for which, leaf in enumerate(tree.leaves)
        ]

    def propose(self, request: Request) -> Move:
        masks = request.action_masks() if self._width else None
        if masks is not None:
            require_width(masks, self._width, self._tree.space)
        seeds = request.move_seeds()
        return Move(self._tree.nest([each.sample(seeds, masks) for each in self._samplers]))


class _Sampler:
    """Draws one leaf of the actions. `columns` is its part of a mask, if it can be masked."""

    def __init__(self, leaf: Leaf, salt: int, columns: slice | None) -> None:
        self._leaf, self._salt, self._columns = leaf, salt, columns
        space = leaf.space
        is_float_box = isinstance(space, spaces.Box) and leaf.dtype.kind == "f"
        self._in_arrays = isinstance(space, MASKABLE) or (is_float_box and space.is_bounded())  # type: ignore[attr-defined]
        self._low, self._high = (np.broadcast_to(x, leaf.shape).reshape(-1) for x in bounds(space))
        self._dimensions = np.arange(len(self._low), dtype=np.uint64)

    def sample(self, move_seeds: NDArray[np.uint64], masks: Any) -> Any:
        """A batch with a value for each seed."""
        leaf, low, high = self._leaf, self._low, self._high
        seeds = mix_arrays(move_seeds, self._salt)
        if not self._in_arrays:
            return self._one_by_one(seeds)
        draws = uniform(mix_arrays(seeds[:, None], self._dimensions))
        if self._columns is None:
            values = np.clip(low * (1 - draws) + high * draws, low, high).astype(leaf.dtype)
        else:
            values, end = np.empty(draws.shape, leaf.dtype), self._columns.start
            for index, (first, last) in enumerate(zip(low.tolist(), high.tolist(), strict=True)):
                start, end = end, end + last - first + 1
                values[:, index] = first + pick_legal(masks[:, start:end], draws[:, index])
        return values.reshape((len(seeds), *leaf.shape))

    def _one_by_one(self, seeds: NDArray[np.uint64]) -> Any:
        space, values = copy.deepcopy(self._leaf.space), []
        for seed in seeds.tolist():
            space.seed(seed)
            values.append(space.sample())
        return np.array(values, self._leaf.dtype) if self._leaf.fixed else tuple(values)
