"""The seed and the options of every reset. All are decided here, so no backend can change them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from supersuit_next._data.layout import CopySpec
from supersuit_next._shard.commands import EnvOptions, ResetArgs
from supersuit_next._util.arguments import brief
from supersuit_next._util.copying import snapshot
from supersuit_next._util.errors import VecEnvTypeError, VecEnvValueError
from supersuit_next._util.options import AutoresetOptions, Settings, dict_per_copy
from supersuit_next._util.seeding import derive, entropy, mix, per_copy


class EpisodePlan(NamedTuple):
    """A planned episode. It counts only once its reset has succeeded."""

    args: ResetArgs
    number: int  # 0 for the episode of a seeded reset
    root: int  # that reset's seed, from which the copy's later seeds derive
    is_users: bool = False  # the caller chose the seed

    def with_seed(self, seed: int) -> EpisodePlan:
        """The same episode, begun with another seed."""
        return self._replace(args=self.args._replace(seed=seed))


class Episodes:
    """Counts each copy's episodes, and plans the next.

    Clones must differ, so a first reset with no seed invents one for each copy. Some envs begin
    every later game from the last seed that they got. Under our names `seeds` must replay the run,
    so `RepeatWatch` warns of those. SuperSuit's names promise no replay: there a lone copy gets no
    seed, and a copy that has had an invented one gets another for each game.

    Attributes:
        seeds: The seed that each copy last got.
        earlier_seeds: What `seeds` had before the copy's latest episode began.
        roots: The seed of each copy's last seeded reset, or fresh entropy.
        numbers: The number of each copy's episode, counted from 0 at that reset.
    """

    _SAVED = ("seeds", "earlier_seeds", "roots", "numbers")

    def __init__(self, num_copies: int, settings: Settings) -> None:
        self._reseed, self._old_names = settings.reseed_episodes, settings.old_names
        self._user_seeded = [False] * num_copies
        self.seeds: list[int | None] = [None] * num_copies
        self.earlier_seeds = list(self.seeds)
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

    def standing_options(self) -> list[EnvOptions | None] | None:
        """The options with which shards may autoreset by themselves, or None if they may not."""
        may_invent = self._reseed or (self._old_names and not all(self._user_seeded))
        return None if may_invent else self.listed_options()

    def invented_seed(self, copy: int) -> int | None:
        """The seed that the copy last got, unless the caller has ever given it one."""
        return None if self._user_seeded[copy] else self.seeds[copy]

    def plan_reset(self, copies: Sequence[int], seed: Any, options: Any) -> dict[int, EpisodePlan]:
        """The episodes that the caller's `reset(seed=, options=)` starts."""
        options = _read_and_copy("options", options, len(self.seeds))
        if any(each and "reset_mask" in each for each in options):
            raise VecEnvValueError(
                '"reset_mask" cannot be in a list of options. Pass it in a single dict. To give '
                "copies different options, reset them in separate calls."
            )
        if seed is not None:
            seeds = per_copy(seed, len(self.seeds))
            return {c: self._plan(c, seeds[c], options[c], is_users=True) for c in copies}
        # Whatever was done to an env before it came here, its first episode is its own.
        invents = self._reseed or not self._old_names or len(self.seeds) > 1
        firsts = {c: self.roots[c] for c in copies if invents and self.numbers[c] < 0}
        return {copy: self._plan(copy, firsts.get(copy), options[copy]) for copy in copies}

    def plan_autoreset(self, copy: int) -> EpisodePlan:
        """The episode that follows the copy's current one."""
        if not callable(self._options):
            return self._plan(copy, None, self._options[copy])
        options = self._options(copy, self.numbers[copy] + 1)
        if options is not None and not isinstance(options, Mapping):
            raise VecEnvTypeError(
                f"Expected the autoreset_options function to return a dict or None, but for copy "
                f"{copy} it returned {brief(options)}."
            )
        return self._plan(copy, None, None if options is None else dict(options))

    def begin(self, copies: Iterable[int], plans: Mapping[int, EpisodePlan]) -> None:
        """Record that episodes have begun. One with no plan had the standing options."""
        for copy in copies:
            self.numbers[copy] += 1
            if copy in plans:
                (seed, _), self.numbers[copy], self.roots[copy], is_users = plans[copy]
                self._user_seeded[copy] |= is_users
                self.earlier_seeds[copy] = self.seeds[copy]
                self.seeds[copy] = self.seeds[copy] if seed is None else seed

    def game_seed(self, copy: int) -> int:
        """A seed for whoever plays the copy's game. A game that is replayed has the same one."""
        parts = self.seeds[copy] or 0, 0 if self._reseed else self.numbers[copy]
        return mix("high", *parts) << 31 | mix("low", *parts)

    def _plan(
        self, copy: int, seed: int | None, options: EnvOptions | None, *, is_users: bool = False
    ) -> EpisodePlan:
        if seed is not None:
            return EpisodePlan(ResetArgs(seed, options), 0, seed, is_users)
        number, root = self.numbers[copy] + 1, self.roots[copy]
        renews = self._reseed or (self._old_names and self.invented_seed(copy) is not None)
        seed = mix(root, copy, number) if renews else None
        return EpisodePlan(ResetArgs(seed, options), number, root)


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
        return [snapshot(each) for each in read]
    except Exception as error:
        raise VecEnvTypeError(
            f"Each copy gets its own copy of the {name}, but they cannot be copied ({error}). Pass "
            "plain data."
        ) from error
