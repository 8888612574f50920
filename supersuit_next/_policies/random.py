"""A policy that plays legal moves at random."""

import copy
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from supersuit_next._core.arguments import count
from supersuit_next._core.errors import VecEnvValueError
from supersuit_next._core.seeds import mix, mix_arrays, uniform
from supersuit_next._core.spaces import MASKABLE, Leaf, bounds, mask_width
from supersuit_next._core.states import State
from supersuit_next._policies.players import LibraryPolicy, Move, Player, Request, Seats


class RandomPolicy(LibraryPolicy):
    """Plays each legal action with equal chance. Pass it to a `view` or to `evaluate`.

    An action space with no masks is sampled as Gymnasium does it. A draw depends only on `seed`,
    the seed of the copy, the game, the agent and the number of its move. So `reset(seed=)` repeats
    a run on every backend, in whatever order the copies are stepped.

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
        self._tree = seats.team.action
        self._salts = [mix("moves", seed, which) for which in range(len(self._tree.leaves))]

    def propose(self, request: Request) -> Move:
        masks = request.action_masks() if isinstance(self._tree.space, MASKABLE) else None
        if masks is not None and masks.shape[1] != mask_width(self._tree.space):
            raise VecEnvValueError(
                f"Expected action masks for {self._tree.space}, but they are {masks.shape[1]} "
                "wide. Give the wrapper that changes the actions an action_masks() of its own."
            )
        seeds, leaves = request.move_seeds(), zip(self._tree.leaves, self._salts, strict=True)
        parts = [_sample(leaf, mix_arrays(seeds, salt), masks) for leaf, salt in leaves]
        return Move(self._tree.nest(parts))


def _sample(leaf: Leaf, seeds: NDArray[np.uint64], masks: NDArray[np.bool_] | None) -> Any:
    """A batch with a value for each seed."""
    space, shape = leaf.space, (len(seeds), *leaf.shape)
    is_interval = isinstance(space, spaces.Box) and leaf.dtype.kind == "f" and space.is_bounded()
    if not (is_interval or isinstance(space, MASKABLE)):
        own = copy.deepcopy(space)
        values = []
        for seed in seeds.tolist():
            own.seed(seed)
            values.append(own.sample())
        return np.array(values, leaf.dtype) if leaf.fixed else tuple(values)

    low, high = (np.broadcast_to(each, leaf.shape).reshape(-1) for each in bounds(space))
    draws = uniform(mix_arrays(seeds[:, None], np.arange(len(low), dtype=np.uint64)))
    if is_interval:
        between = np.clip(low * (1 - draws) + high * draws, low, high)
        return between.astype(leaf.dtype).reshape(shape)
    chosen, end = np.empty(draws.shape, leaf.dtype), 0
    for index, (first, last) in enumerate(zip(low.tolist(), high.tolist(), strict=True)):
        start, end = end, end + last - first + 1
        if masks is None:
            chosen[:, index] = first + np.floor(draws[:, index] * (end - start))
        else:  # a row with no legal action gets the space's first action
            so_far = masks[:, start:end].cumsum(axis=1)
            chosen[:, index] = first + (so_far > draws[:, [index]] * so_far[:, -1:]).argmax(axis=1)
    return chosen.reshape(shape)
