"""The seed and the options of every reset. All are decided here, so no backend can change them."""

from __future__ import annotations

import copy as copying
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from supersuit_next._data.layout import CopySpec
from supersuit_next._shard.commands import EnvOptions, Order
from supersuit_next._util.arguments import brief
from supersuit_next._util.errors import VecEnvTypeError, VecEnvValueError
from supersuit_next._util.options import AutoresetOptions, dict_per_copy
from supersuit_next._util.seeding import derive, entropy, mix, per_copy


class Start(NamedTuple):
    """A planned episode. It counts only once its reset has succeeded."""

    order: Order
    number: int  # 0 for the episode of a seeded reset
    root: int  # that reset's seed, from which the copy's later seeds derive
    losses: int  # how often the copy had been lost when this was planned


class Episodes:
    """Counts each copy's episodes, and plans the next.

    Attributes:
        seeds: The seed that each copy last got.
    """

    def __init__(self, num_copies: int, *, reseed: bool) -> None:
        self._reseed = reseed
        self.seeds: list[int | None] = [None] * num_copies
        fresh = entropy()
        self._roots = [derive(fresh, copy) for copy in range(num_copies)]
        self._numbers = [-1] * num_copies
        self._losses = [0] * num_copies
        self._lost: set[int] = set()  # rebuilt, and not seeded since
        self._options: Any = [None] * num_copies

    def set_autoreset_options(self, options: AutoresetOptions) -> None:
        """Keep a function, or a snapshot of the options for each copy."""
        if not callable(options):
            options = _read_and_copy("autoreset_options", options, len(self.seeds))
        self._options = options

    def standing_options(self) -> list[EnvOptions | None] | None:
        """The options with which shards may autoreset by themselves, or None if they may not."""
        return None if self._reseed or callable(self._options) else list(self._options)

    def plan_reset(self, copies: Iterable[int], seed: Any, options: Any) -> dict[int, Start]:
        """The episodes that the caller's `reset(seed=, options=)` starts."""
        options = _read_and_copy("options", options, len(self.seeds))
        if any(each and "reset_mask" in each for each in options):
            raise VecEnvValueError(
                '"reset_mask" cannot be in a list of options. Pass it in a single dict. To give '
                "copies different options, reset them in separate calls."
            )
        seeds: Sequence[int | None]
        if seed is None:
            # Whatever was done to an env before it came here, its first episode is its own.
            pairs = zip(self._roots, self._numbers, strict=True)
            seeds = [root if number < 0 else None for root, number in pairs]
        else:
            seeds = per_copy(seed, len(self.seeds))
        return {copy: self._plan(copy, seeds[copy], options[copy]) for copy in copies}

    def plan_autoreset(self, copy: int) -> Start:
        """The episode that follows the copy's current one."""
        if not callable(self._options):
            return self._plan(copy, None, self._options[copy])
        options = self._options(copy, self._numbers[copy] + 1)
        if options is not None and not isinstance(options, Mapping):
            raise VecEnvTypeError(
                f"Expected the autoreset_options function to return a dict or None, but for copy "
                f"{copy} it returned {brief(options)}."
            )
        return self._plan(copy, None, None if options is None else dict(options))

    def plan_again(self, copy: int, start: Start, *, keep_seed: bool) -> Start:
        """The same episode for a copy that was lost while starting it."""
        seed = start.order.seed
        if seed is None or not keep_seed:
            seed = self._fresh_seed(copy, start.root)
        return start._replace(order=Order(seed, start.order.options), losses=self._losses[copy])

    def begin(self, copy: int, start: Start) -> None:
        """Record that a planned episode has begun."""
        self._numbers[copy], self._roots[copy] = start.number, start.root
        if start.losses == self._losses[copy]:
            self._lost.discard(copy)
        else:  # the env that began it has been lost since, and its successor has had no seed
            self._lost.add(copy)
        if start.order.seed is not None:
            self.seeds[copy] = start.order.seed

    def count(self, copies: Iterable[int]) -> None:
        """Record the autoresets that a shard did by itself."""
        for copy in copies:
            self._numbers[copy] += 1

    def lose(self, copy: int) -> int:
        """Record that the copy is a new env, and return the seed of its first episode."""
        self._losses[copy] += 1
        if self._numbers[copy] >= 0:
            self._lost.add(copy)
        return self._fresh_seed(copy, self._roots[copy])

    def _plan(self, copy: int, seed: int | None, options: EnvOptions | None) -> Start:
        if seed is not None:
            return Start(Order(seed, options), 0, seed, self._losses[copy])
        number, root = self._numbers[copy] + 1, self._roots[copy]
        if copy in self._lost:
            seed = self._fresh_seed(copy, root)
        elif self._reseed:
            seed = mix(root, copy, number)
        return Start(Order(seed, options), number, root, self._losses[copy])

    def _fresh_seed(self, copy: int, root: int) -> int:
        return mix(root, copy, "restart", self._losses[copy])


def inherited_options(specs: Sequence[CopySpec]) -> dict[str, Any]:
    """The options of the factories' one-copy vector envs. Each keeps its own autoreset options."""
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
        return copying.deepcopy(read)
    except Exception as error:
        raise VecEnvTypeError(
            f"Each copy gets its own copy of the {name}, but they cannot be copied ({error}). Pass "
            "plain data."
        ) from error
