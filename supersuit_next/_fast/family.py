"""What a family of batched games implements: a `Family`, and the `Games` that it builds.

A family replaces real envs of certain classes, and must give the very bytes that they give.
`_shard/families.py` hosts every family, and decides when a game moves. Throughout, `raw` is the
innermost env of a real copy, and a *reason* is a phrase that `envs.stepping.reason` shows.
"""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from copy import deepcopy
from typing import Any, ClassVar, Literal, Self

import numpy as np
from numpy.typing import NDArray

from supersuit_next._envs.batched import BatchedEnv


class Games(BatchedEnv, ABC):
    """A `BatchedEnv` whose games can move to and from real instances, and between batches.

    A slot is a copy's index in this batch. It has `state(copies)` if the real env has `state()`,
    and `last_observations(copies)` if it is turn-based.

    Attributes:
        PER_COPY: The names of the arrays that hold the games. All other attributes are constant.
        COPY_AXIS: The axis of those arrays that runs over the copies: 0 or -1.
    """

    PER_COPY: ClassVar[tuple[str, ...]]
    COPY_AXIS: ClassVar[Literal[0, -1]] = 0

    @abstractmethod
    def store(self, slot: int, raw: Any) -> None:
        """Make `raw` as it would be had it played the slot's game, which may be over.

        Set every attribute that a reset or a step sets, since `raw` may have shown another game.
        Give it copies of the arrays, but the slot's own random generator.
        """

    def store_wrapper(self, slot: int, wrapper: Any) -> None:
        """Likewise for each wrapper around `raw`, in case it keeps a part of the game."""

    @abstractmethod
    def load(self, slot: int, raw: Any) -> str | None:
        """Take over `raw`'s game and its generator, or return the reason why the arrays cannot.

        `raw` has been reset, and its game may be over or may have been edited. It is only read.
        """

    def load_generator(self, slot: int, raw: Any) -> None:
        """Take over the generator of an instance that has no game yet, for an unseeded reset."""

    def load_settings(self, slot: int, raw: Any) -> str | None:
        """Read the settings that this batch keeps for each copy, or return why it cannot.

        Such settings are left out of `Family.signature`, so copies that differ share a batch.
        """
        return None

    def attribute(self, name: str) -> Sequence[Any] | None:
        """The number that `store` would give this attribute of `raw` for each slot, if at hand.

        It only makes `get_attr(name)` quicker. After None, each game is stored and then read.
        """
        return None

    def extract(self, slots: NDArray[np.intp]) -> Self:
        """A new batch with the games of these slots."""
        games = object.__new__(type(self))
        arrays = {name: getattr(self, name).take(slots, self.COPY_AXIS) for name in self.PER_COPY}
        vars(games).update(vars(self), num_copies=len(slots), **arrays)
        return games

    def _select(self, slots: NDArray[np.intp]) -> Self:
        """A batch of just these games, so that the rules of play need not deal in subsets.

        It is this batch itself if all slots are named, which must then be in order.
        """
        return self if len(slots) == self.num_copies else self.extract(slots)

    def commit(self, slots: NDArray[np.intp], games: Self) -> None:
        """Put the games of another batch in these slots."""
        if games is not self:
            where = (..., slots) if self.COPY_AXIS == -1 else slots
            for name in self.PER_COPY:
                getattr(self, name)[where] = getattr(games, name)


class Family(ABC):
    """Says which real envs some batched code can replace, and builds that code's `Games`.

    The host has already checked an instance's class, its wrappers, that its modules are verified
    and unpatched, and that no method is replaced on it. A family does not import its envs' package.

    Attributes:
        classes: By the dotted name of each class of `raw`: the modules whose behaviour the batched
            code reproduces. Their digests must be in `verify/verified.json`. Include all that the
            constructor runs: copies that come from the `parallel_env` of the class's module (or its
            `env`, if turn-based) are taken to be equal, and share one instance.
        turn_based: Whether it replaces the env under `make_turn_based`, and not its parallel form.
        settings: Attributes of `raw` that no reset or step changes. Naming one only makes
            `get_attr` and `set_attr` quicker.
        not_copied: Attributes of `raw` that `copy_settings` leaves out, such as a screen.
    """

    classes: ClassVar[Mapping[str, tuple[str, ...]]]
    turn_based: ClassVar[bool] = False
    settings: ClassVar[frozenset[str]] = frozenset()
    not_copied: ClassVar[frozenset[str]] = frozenset()

    @abstractmethod
    def signature(self, raw: Any) -> Hashable:
        """All that `build` reads from `raw`. Instances with equal signatures share a batch.

        Play must not change it, and it must not raise for any `raw` that `obstacle` accepts.
        """

    @abstractmethod
    def build(self, raw: Any, num_copies: int) -> Games | str:
        """A batch with `raw`'s settings and no games yet, or the reason why there can be none.

        A slot whose first reset has no seed draws from a new, unseeded generator of its own.
        """

    def obstacle(self, env: Any) -> str | None:
        """Any reason not to batch this instance that its signature does not show.

        `env` is in PettingZoo's wrappers, if it has any. The host accepts those that check actions
        or the order of calls, so refuse here any that the batched code does not reproduce.
        """
        return None

    def copy_settings(self, shared: Any, raw: Any) -> None:
        """Make a new instance like the shared one, since the class may have been patched since.

        `raw` keeps its own generator. Override this if that is not an attribute of `raw` itself.
        """
        copied = {
            name: value
            for name, value in vars(shared).items()
            if name not in self.not_copied and not isinstance(value, np.random.Generator)
        }
        vars(raw).update(deepcopy(copied))
