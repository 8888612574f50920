"""The seed and the options of every game."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from supersuit_next._core.arguments import brief
from supersuit_next._core.copying import snapshot
from supersuit_next._core.errors import VecEnvTypeError, VecEnvValueError
from supersuit_next._core.layout import CopySpec
from supersuit_next._core.options import AutoresetOptions, Settings, dict_per_copy
from supersuit_next._core.seeds import (
    derive,
    entropy,
    game_seeds,
    per_copy,
    policy_seed,
    seed_array,
)
from supersuit_next._core.states import State
from supersuit_next._shard.commands import EnvOptions, NewGame


class SeedColumn(NamedTuple):
    """A seed or None for each copy, as arrays."""

    seeds: NDArray[Any]  # 0 stands for None
    is_seeded: NDArray[np.bool_]


class Episodes:
    """Counts each copy's games, and chooses the seed and options of each reset.

    A shard does its own autoresets, with the seeds that `plan_autoreset` would give.

    A first reset with no seed draws one for each copy, because clones would otherwise play the same
    game. Under SuperSuit's names, two things differ unless `reseed_episodes` is on:

    - A lone copy gets no seed that the user did not give.
    - Several copies get a seed for every game, but only until the user gives one, because a seeded
      run must play SuperSuit's games.

    Attributes:
        seeds: The seed that each copy last got.
        earlier_seeds: Each copy's entry in `seeds` before its latest episode began.
        roots: The seed of each copy's last seeded reset, or else a random one. The seeds of its
            later games are derived from it.
        numbers: The number of each copy's episode, counted from 0 at that reset.
    """

    def __init__(self, num_copies: int, settings: Settings) -> None:
        self._settings = settings
        self._draws_first_seeds = (
            settings.reseed_episodes or not settings.old_names or num_copies > 1
        )
        reseeds = settings.reseed_episodes or (settings.old_names and num_copies > 1)
        self._reseeds = [reseeds] * num_copies
        self.seeds: list[int | None] = [None] * num_copies
        self.earlier_seeds = list(self.seeds)
        self._column: SeedColumn | None = None  # `seeds` as arrays, until that must be made anew
        fresh = entropy()
        self.roots = [derive(fresh, copy) for copy in range(num_copies)]
        self.numbers = [-1] * num_copies
        self.set_autoreset_options(settings.autoreset_options)

    def set_autoreset_options(self, options: AutoresetOptions) -> None:
        """Keep a function, or a snapshot of the options for each copy."""
        if not callable(options):
            options = _read_and_copy("autoreset_options", options, len(self.seeds))
        self._options: Any = options

    def listed_options(self) -> list[EnvOptions | None] | None:
        """Each copy's autoreset options, or None if a function gives them."""
        return None if callable(self._options) else list(self._options)

    def plan_reset(self, copies: Sequence[int], seed: Any, options: Any) -> dict[int, NewGame]:
        """The episodes that the caller's `reset(seed=, options=)` starts."""
        options = _read_and_copy("options", options, len(self.seeds))
        if any(each and "reset_mask" in each for each in options):
            raise VecEnvValueError(
                '"reset_mask" cannot be in a list of options. Pass it in a single dict. To give '
                "copies different options, reset them in separate calls."
            )
        if seed is not None:
            seeds = per_copy(seed, len(self.seeds))
            return {copy: self._with_seed(copy, seeds[copy], options[copy]) for copy in copies}
        return {copy: self._next_game(copy, options[copy]) for copy in copies}

    def plan_autoreset(self, copy: int) -> NewGame:
        """The episode that follows the copy's current one."""
        if not callable(self._options):
            return self._next_game(copy, self._options[copy])
        options = self._options(copy, self.numbers[copy] + 1)
        if options is not None and not isinstance(options, Mapping):
            raise VecEnvTypeError(
                f"Expected the autoreset_options function to return a dict or None, but for copy "
                f"{copy} it returned {brief(options)}."
            )
        return self._next_game(copy, None if options is None else dict(options))

    def begin(
        self, copies: Sequence[int], seeds: Sequence[int | None], plans: Mapping[int, NewGame]
    ) -> None:
        """Record that games began with these seeds. Those not in `plans` are shard autoresets."""
        numbers, latest, earlier = self.numbers, self.seeds, self.earlier_seeds
        for copy, seed in zip(copies, seeds, strict=True):
            if copy in plans:
                _, _, self.roots[copy], numbers[copy], self._reseeds[copy] = plans[copy]
            else:
                numbers[copy] += 1
            earlier[copy] = latest[copy]
            if seed is not None or self._settings.reseed_episodes:
                latest[copy] = seed
        if self._column is not None and not _set_seeds(self._column, copies, seeds):
            self._column = None

    def skip_seeds(self, copies: Iterable[int]) -> None:
        """Skip the next seed of copies that raised. If a reset raised, its seed might again."""
        for copy in copies:
            self.numbers[copy] += self._reseeds[copy]

    def current(self, copy: int, seed: int | None, options: EnvOptions | None) -> NewGame:
        """The copy's current game, which began with this seed and these options."""
        return NewGame(seed, options, self.roots[copy], self.numbers[copy], self._reseeds[copy])

    def game_seed(self, copy: int) -> int:
        """A seed for the policies that play the copy's game. Replaying the game gives the same."""
        has_own_seed = self._settings.reseed_episodes and self._reseeds[copy]
        return policy_seed((self.seeds[copy] or 0, 0 if has_own_seed else self.numbers[copy]))

    def seed_column(self, earlier_in: Sequence[int] = ()) -> SeedColumn:
        """`seeds`, with `earlier_seeds` for some copies. The caller must not keep or change it."""
        if self._column is None:
            self._column = _seed_column(self.seeds)
        if not earlier_in:
            return self._column
        earlier = [self.earlier_seeds[copy] for copy in earlier_in]
        if _set_seeds(column := SeedColumn(*map(np.copy, self._column)), earlier_in, earlier):
            return column
        by_copy = dict(zip(earlier_in, earlier, strict=True))
        return _seed_column([by_copy.get(copy, seed) for copy, seed in enumerate(self.seeds)])

    def save(self) -> State:
        """Each copy's seeds and its count of games."""
        return {
            "seeds": self.seeds,
            "earlier_seeds": self.earlier_seeds,
            "roots": self.roots,
            "numbers": self.numbers,
        }

    def load(self, state: State) -> None:
        """Restore what `save` returned."""
        self.seeds, self.earlier_seeds = state["seeds"], state["earlier_seeds"]
        self.roots, self.numbers = state["roots"], state["numbers"]
        self._column = None

    def _with_seed(self, copy: int, seed: int | None, options: EnvOptions | None) -> NewGame:
        """The game for a seed that the user gave. None leaves this and later games unseeded."""
        if seed is not None:
            return NewGame(seed, options, seed, 0, self._settings.reseed_episodes)
        if self._settings.resumable:  # only a game that has a seed can be replayed
            return self._next_game(copy, options)
        return NewGame(None, options, self.roots[copy], self.numbers[copy] + 1, False)

    def _next_game(self, copy: int, options: EnvOptions | None) -> NewGame:
        root, number, reseeds = self.roots[copy], self.numbers[copy] + 1, self._reseeds[copy]
        if number == 0:
            seed = root if self._draws_first_seeds else None
        else:
            seed = next(game_seeds(root, copy, number)) if reseeds else None
        return NewGame(seed, options, root, number, reseeds)


def _seed_column(seeds: Sequence[int | None]) -> SeedColumn:
    is_seeded = np.array([seed is not None for seed in seeds])
    return SeedColumn(seed_array([seed or 0 for seed in seeds]), is_seeded)


def _set_seeds(column: SeedColumn, copies: Sequence[int], seeds: Sequence[Any]) -> bool:
    """Change some copies' seeds. False, and the column is spoilt, unless all fit an int64."""
    if column.seeds.dtype.kind != "i":
        return False
    values, is_seeded = column.seeds.data, column.is_seeded.data  # quicker than NumPy for a few
    try:
        for place, copy in enumerate(copies):
            values[copy], is_seeded[copy] = seeds[place], True
    except (TypeError, ValueError):
        return False
    return True


def inherited_options(specs: Sequence[CopySpec]) -> dict[str, Any]:
    """The options to inherit when each factory returns a vector env of one copy.

    They are the first copy's, except that every copy keeps its own autoreset options.
    """
    own: list[Any] = [spec.options.get("autoreset_options") for spec in specs]
    if all(each is None for each in own):
        return specs[0].options
    own = [each[0] if isinstance(each, list | tuple) else each for each in own]
    merged = partial(_own_options, own) if any(map(callable, own)) else own
    return {**specs[0].options, "autoreset_options": merged}


def _own_options(by_copy: Sequence[Any], copy: int, episode: int) -> Any:
    own = by_copy[copy]
    return own(copy, episode) if callable(own) else own


def _read_and_copy(name: str, options: Any, num_copies: int) -> list[EnvOptions | None]:
    read = dict_per_copy(name, options, num_copies)
    try:
        return [snapshot(each) for each in read]
    except Exception as error:
        raise VecEnvTypeError(
            f"Each copy gets its own copy of the {name}, but they cannot be copied ({error}). Pass "
            "plain data."
        ) from error
