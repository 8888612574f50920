"""The simulator for mpe2: a copy's game is in a batch whenever nobody could tell."""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from supersuit_next._core.buffers import Buffers
from supersuit_next._core.layout import Layout
from supersuit_next._envs.building import Built, BuiltCopies
from supersuit_next._fast.mpe2 import catalog, instances
from supersuit_next._fast.mpe2.base import Particles
from supersuit_next._fast.verify.audit import audit
from supersuit_next._shard.batch_rows import BatchRows, by_home
from supersuit_next._shard.commands import Path, Reply, ResetArgs
from supersuit_next._shard.parallel import ParallelSimulator

_HELD = (
    "something outside the vector env refers to the instance or to its world, and could watch or "
    "edit the game at any moment"
)


class _Arrival(NamedTuple):
    """A game on its way into a batch."""

    home: BatchRows
    game: Particles  # with one copy


class ParticleSimulator:
    """Steps each copy either in a batch of those with equal constants, or as its own instance.

    A copy leaves its batch when someone reaches into it, or patches mpe2. It tries to come back
    once it has been left alone for 2, 4, 8, ... steps, so that one which is reached at every step,
    or can never be batched, costs no more than on the parallel simulator.
    """

    def __init__(self, layout: Layout, buffers: Buffers, built: BuiltCopies) -> None:
        self._layout, self._buffers, self._built = layout, buffers, built
        self._parallel = ParallelSimulator(layout, buffers)
        # By signature, each with a blank game to start from. One in play would lend its generators.
        self._batches: dict[Hashable, _Arrival] = {}
        self._homes: dict[int, BatchRows] = {}
        self._size = 0  # of all the batches, with the places that copies have left
        self._due: set[int] = set()  # to be tried for a batch
        self._unplayed: set[int] = set()
        self._left_alone: Counter[int] = Counter()  # for how many steps, outside a batch
        self._reasons: dict[int, str] = {}
        self._modules: tuple[str, ...] = ()  # whose code the batches stand in for
        self._audit = audit(self._modules)

    def add(self, copy: int, built: Built) -> None:
        self._due.add(copy)
        self._unplayed.add(copy)
        self._homes.pop(copy, None)
        self._parallel.remove(copy)

    def groups(self, copies: Sequence[int]) -> Iterable[Sequence[int]]:
        self._settle()
        if copies and len(self._batches) == 1 and not self._parallel:
            return (copies,)
        return by_home(copies, self._homes)

    def reset(self, copies: Sequence[int], args: Sequence[ResetArgs], reply: Reply) -> None:
        self._homes.get(copies[0], self._parallel).reset(copies, args, reply)
        if self._unplayed:
            self._unplayed.difference_update(copies)

    def step(self, copies: Sequence[int], reply: Reply) -> list[int] | None:
        copy = copies[0]
        if (home := self._homes.get(copy)) is not None:
            return home.step(copies, reply)
        steps = self._left_alone[copy] = self._left_alone[copy] + 1
        if steps > 1 and steps.bit_count() == 1:
            self._due.add(copy)
        return self._parallel.step(copies, reply)

    def action_masks(self, copies: Sequence[int], team: int) -> NDArray[np.bool_]:
        return self._homes.get(copies[0], self._parallel).action_masks(copies, team)

    @contextmanager
    def open(self, copy: int, *, only_looks: bool) -> Iterator[Any]:
        if only_looks and not self._is_released(copy):
            self._store(copy, self._built[copy])
            yield self._built[copy].env
            return
        if not only_looks:
            self._release(copy)
            self._due.discard(copy)
            self._left_alone[copy] = 0
        with self._parallel.open(copy, only_looks=only_looks) as env:
            yield env

    def path(self, copy: int) -> Path:
        if self._is_released(copy):
            self._due.add(copy)
        self._settle()
        if copy in self._homes:
            return Path("batched", None)
        name, reason = self._parallel.path(copy)
        return Path(name, self._reasons[copy] or reason)

    def get_state(self, copy: int) -> Any:
        return self._parallel.get_state(copy) if copy in self._parallel else None

    def set_state(self, copy: int, state: Any) -> None:
        self._release(copy)
        self._parallel.set_state(copy, state)

    def _settle(self) -> None:
        """Move each copy to where it should be stepped, and leave no gap in any batch."""
        if audit(self._modules) is not self._audit:
            for copy in list(self._homes):
                self._due.add(copy)
                self._release(copy)
            self._batches.clear()
        elif not self._due and self._size == len(self._homes):
            return
        self._built.collect_garbage()
        arrivals: dict[int, _Arrival] = {}
        verdicts: dict[int | None, _Arrival | str] = {}  # one serves all who share a spare
        for copy in sorted(self._due):
            key = id(self._built[copy]) if self._built[copy].remake else None
            if key is None or key not in verdicts:
                verdicts[key] = self._try(copy)
            if isinstance(verdict := verdicts[key], str):
                self._reasons[copy] = verdict
                self._release(copy)
            else:
                arrivals[copy] = verdict
        self._audit = audit(self._modules)
        self._regroup(arrivals)
        self._due.clear()

    def _try(self, copy: int) -> _Arrival | str:
        """The copy's game, taken from its instance, or the reason why it must stay there."""
        built = self._built[copy]
        if reason := instances.obstacle(built.env):
            return reason
        self._parallel.remove(copy)  # whose references would count
        if not built.remake and instances.is_held(built):
            return _HELD
        key = catalog.signature(built.innermost)
        if key not in self._batches:
            if reason := instances.unsupported(built.innermost):
                return reason
            self._modules = tuple({*self._modules, *catalog.modules_relied_on(built.innermost)})
            home = BatchRows(built, self._layout, self._buffers)
            home.hold(catalog.build(built.innermost, 1), [])
            self._batches[key] = _Arrival(home, home.env)
        home, blank = self._batches[key]
        game = blank.extract(np.zeros(1, np.intp))
        if copy in self._unplayed:
            game.rngs[0] = None if built.remake else built.innermost.np_random
            return _Arrival(home, game)
        return instances.load(game, built.env, self._playing(copy)) or _Arrival(home, game)

    def _regroup(self, arrivals: dict[int, _Arrival]) -> None:
        members: dict[BatchRows, list[int]] = {}
        for copy, home in (self._homes | {c: each.home for c, each in arrivals.items()}).items():
            members.setdefault(home, []).append(copy)
        for home, copies in members.items():
            if len(copies) != len(home.slots) or not arrivals.keys().isdisjoint(copies):
                copies.sort()
                games = home.env.extract(np.array([home.slots.get(copy, 0) for copy in copies]))
                for slot, copy in enumerate(copies):
                    if copy in arrivals:
                        games.commit(np.array([slot]), arrivals[copy].game)
                home.hold(games, copies)
                self._homes |= dict.fromkeys(copies, home)
        self._batches = {key: each for key, each in self._batches.items() if each.home in members}
        self._size = len(self._homes)

    def _is_released(self, copy: int) -> bool:
        """An interrupt can leave a copy in both places. Its batch then goes on with the game."""
        return copy in self._parallel and copy not in self._homes

    def _release(self, copy: int) -> None:
        """Have the copy's own instance hold its game, and be stepped."""
        if not self._is_released(copy):
            built = self._built.unshared(copy)
            self._store(copy, built)
            self._parallel.add(copy, built)
            if copy not in self._unplayed:
                self._parallel.resume(copy, self._playing(copy))
        self._homes.pop(copy, None)

    def _store(self, copy: int, built: Built) -> None:
        if (home := self._homes.get(copy)) is not None and copy not in self._unplayed:
            instances.store(home.env, home.slots[copy], built.env)

    def _playing(self, copy: int) -> list[Any]:
        """The agents whose rows say that they are in the game."""
        pairs = zip(self._layout.teams, self._buffers.teams, strict=True)
        found = {
            agent
            for team, arrays in pairs
            for agent, plays in zip(team.agents, arrays.in_game[team.rows([copy])], strict=True)
            if plays
        }
        return [agent for agent in self._layout.agents if agent in found]
