"""The simulator that hosts every family of batched games. `_fast/family.py` is their protocol."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from supersuit_next._core.buffers import Buffers
from supersuit_next._core.layout import Layout
from supersuit_next._envs.building import Built
from supersuit_next._envs.layers import MISSING
from supersuit_next._fast import instances
from supersuit_next._fast.family import Family, Games
from supersuit_next._fast.verify.audit import audit
from supersuit_next._shard.batch_base import BatchStepper
from supersuit_next._shard.batched import batch_stepper, by_batch
from supersuit_next._shard.building import BuiltCopies, family_for
from supersuit_next._shard.commands import Apply, Path, Reply, ResetArgs
from supersuit_next._shard.edits import MakeEdits
from supersuit_next._shard.numbers import is_plain_data, numbers_set, set_numbers, stored_number
from supersuit_next._shard.parallel import ParallelSimulator
from supersuit_next._shard.queries import CheckSettable, GetAttribute
from supersuit_next._shard.simulator import ask_env
from supersuit_next._shard.turn_based import TurnBasedSimulator

_NONE_SET: Mapping[str, Any] = {}
_HELD = (
    "something outside the vector env refers to the instance or to a part of it, and could watch "
    "or edit the game at any moment"
)
_TOUCHED = "a call has reached into it since its last move"


class _Game(NamedTuple):
    """One game, as a batch of one copy, and the batch that it is to join."""

    batch: BatchStepper
    alone: Games


def instance_simulator(layout: Layout, buffers: Buffers) -> ParallelSimulator | TurnBasedSimulator:
    """The simulator that steps real instances of the layout's kind of game."""
    kind = TurnBasedSimulator if layout.teams[0].takes_turns else ParallelSimulator
    return kind(layout, buffers)


class FamilySimulator:
    """Steps each copy in a batch of those with equal signatures, or else as a real instance.

    While a game is in a batch, the copy's instance, which it may share, is used only to show it:
    to be rendered, or to have a number read or set. A copy is *released*, to an instance of its
    own, when someone reaches further into it or patches its code. It tries to come back once it has
    been left alone for 2, 4, 8, ... steps. So one that is reached at every step, or that can never
    be batched, costs no more than it would in no family.
    """

    def __init__(self, layout: Layout, buffers: Buffers, built: BuiltCopies) -> None:
        self._layout, self._buffers, self._built = layout, buffers, built
        self._real = instance_simulator(layout, buffers)  # steps the released copies
        # By signature: each batch, with a game that was never played and so has no generator.
        self._blanks: dict[object, _Game] = {}
        self._batch_of: dict[int, BatchStepper] = {}
        self._num_slots = 0  # in all the batches, counting the gaps that copies have left
        self._to_try: set[int] = set()  # the copies that `_settle` will try to batch
        self._joining: dict[int, _Game] = {}  # the games that it will put in their batches
        self._never_reset: set[int] = set()
        # By batched copy: what `set_attr` gave it. Its instance gets these only to show its game.
        self._numbers: dict[int, dict[str, Any]] = {}
        self._left_alone: Counter[int] = Counter()  # by released copy: for how many steps
        self._reasons: dict[int, str] = {}  # why each could not be batched, when last tried
        self._modules: tuple[str, ...] = ()  # whose code the batches replace
        self._audit, self._was_patched = audit(self._modules), False

    # What every simulator does

    def add(self, copy: int, built: Built) -> None:
        self._to_try.add(copy)
        self._never_reset.add(copy)
        self._leave_batch(copy)
        self._real.remove(copy)

    def groups(self, copies: Sequence[int]) -> Iterable[Sequence[int]]:
        self._settle()
        if copies and len(self._blanks) == 1 and not self._real:
            return (copies,)
        return by_batch(copies, self._batch_of)

    def reset(self, copies: Sequence[int], args: Sequence[ResetArgs], reply: Reply) -> None:
        self._batch_of.get(copies[0], self._real).reset(copies, args, reply)
        if self._never_reset:
            self._never_reset.difference_update(copies)

    def step(self, copies: Sequence[int], reply: Reply) -> list[int] | None:
        copy = copies[0]
        if (batch := self._batch_of.get(copy)) is not None:
            return batch.step(copies, reply)
        steps = self._left_alone[copy] = self._left_alone[copy] + 1
        if steps > 1 and steps.bit_count() == 1:
            self._to_try.add(copy)
        return self._real.step(copies, reply)

    def action_masks(self, copies: Sequence[int], team: int) -> NDArray[np.bool_]:
        return self._batch_of.get(copies[0], self._real).action_masks(copies, team)

    def last_masks(
        self, copies: Sequence[int], team: int, rows: NDArray[np.bool_]
    ) -> NDArray[np.bool_]:
        return self._batch_of.get(copies[0], self._real).last_masks(copies, team, rows)

    @contextmanager
    def open(self, copy: int, *, only_looks: bool) -> Iterator[Any]:
        if not only_looks:
            self._hand_out(copy)
        if self._is_released(copy):
            with self._real.open(copy, only_looks=only_looks) as env:
                yield env
        else:
            with self._shown(copy):
                yield self._built[copy].env

    def path(self, copy: int) -> Path:
        if self._is_released(copy):
            self._to_try.add(copy)
        self._settle()
        if copy in self._batch_of:
            return Path("batched", None)
        name, reason = self._real.path(copy)
        return Path(name, self._reasons[copy] or reason)

    def get_state(self, copy: int) -> Any:
        return self._real.get_state(copy) if copy in self._real else None

    def set_state(self, copy: int, state: Any) -> None:
        self._release(copy)
        self._real.set_state(copy, state)

    # Reading and setting numbers, which releases no copy

    def asker(self, command: Apply) -> Callable[[int], Any]:
        """A function that gives a copy's answer to the command's query.

        Nobody reads the answer to a query that checks or makes edits.
        """
        self._settle()
        query, ask_in_full = command.query, partial(ask_env, self, command)
        if isinstance(query, GetAttribute):
            known = self._numbers_at_hand(query.name, command.copies)
            return lambda copy: known[copy] if copy in known else self._get(copy, query)
        if isinstance(query, CheckSettable):
            return lambda copy: self._has_numbers(copy, [query.name]) or ask_in_full(copy)
        if isinstance(query, MakeEdits):
            return lambda copy: self._set(copy, query.numbers(copy)) or ask_in_full(copy)
        return ask_in_full

    def _has_numbers(self, copy: int, names: Iterable[str]) -> bool:
        """Whether the copy is batched, and its instance stores a number under each name."""
        env = self._built[copy].env
        return copy in self._batch_of and all(stored_number(env, n) is not MISSING for n in names)

    def _numbers_at_hand(self, name: str, copies: Sequence[int]) -> dict[int, Any]:
        """The attribute of those batched copies whose games need not be shown to read it."""
        in_arrays = cache(lambda batch: batch.env.attribute(name))
        # By the id of each instance: the number that it has, and whether no game changes that.
        stored: dict[int, tuple[Any, bool]] = {}
        known = {}
        for copy in copies:
            if (batch := self._batch_of.get(copy)) is None or copy in self._never_reset:
                continue
            if (key := id(built := self._built[copy])) not in stored:
                stored[key] = stored_number(built.env, name), name in _family(built).settings
            number, is_setting = stored[key]
            if number is MISSING:
                continue
            if is_setting:
                known[copy] = self._numbers.get(copy, _NONE_SET).get(name, number)
            elif (values := in_arrays(batch)) is not None:
                known[copy] = values[batch.slots[copy]]
        return known

    def _get(self, copy: int, query: GetAttribute) -> Any:
        """Read the attribute. Only if it leads into the env does that release the copy."""
        was_released = self._is_released(copy)
        with self.open(copy, only_looks=True) as env:
            value = query(copy, env)
        if is_plain_data(value):
            return value
        with self.open(copy, only_looks=False) as env:
            return value if was_released else query(copy, env)

    def _set(self, copy: int, numbers: Mapping[str, Any] | None) -> bool:
        """Give a batched copy these numbers if it can stay batched with them, and say if so."""
        if numbers is None or not self._has_numbers(copy, numbers):
            return False
        built = self._built[copy]
        all_numbers = {**self._numbers.get(copy, _NONE_SET), **numbers}
        only_settings = _family(built).settings.issuperset(numbers)
        if not (only_settings and self._set_in_place(copy, all_numbers)):
            with self._shown(copy), numbers_set(built.env, numbers):
                game = self._obstacle(copy) or self._take_game(copy)
            if isinstance(game, str):
                return False
            self._joining[copy] = game
        self._numbers[copy] = all_numbers
        return True

    def _set_in_place(self, copy: int, numbers: Mapping[str, Any]) -> bool:
        """Change the copy's settings without moving its game, if they suit its present batch."""
        built, batch = self._built[copy], self._batch_of[copy]
        with numbers_set(built.env, numbers):
            blank = self._obstacle(copy) or self._blank_for(built)
            if isinstance(blank, str) or blank.batch is not batch:
                return False
            return batch.env.load_settings(batch.slots[copy], built.innermost) is None

    # From an instance into a batch

    def look_for_patches(self) -> None:
        """See whether any code or class constant has changed. The shard asks once a command."""
        self._was_patched = audit(self._modules) is not self._audit

    def _settle(self) -> None:
        """Move each copy to where it should be stepped, and leave no gap in any batch."""
        has_gaps = self._num_slots != len(self._batch_of)
        if not (self._was_patched or self._to_try or self._joining or has_gaps):
            return
        if audit(self._modules) is not self._audit:  # this very command may have made the change
            for copy in list(self._batch_of):
                self._to_try.add(copy)
                self._release(copy)
            self._blanks.clear()
        self._built.collect_garbage()
        verdicts: dict[int, _Game | str] = {}  # by instance: one serves all copies that share it
        for copy in sorted(self._to_try):
            key = id(self._built[copy])
            if key not in verdicts or not self._built.shares_instance(copy):
                verdicts[key] = self._try(copy)
            if isinstance(verdict := verdicts[key], str):
                self._reasons[copy] = verdict
                self._release(copy)
            else:
                self._joining[copy] = verdict
        self._audit, self._was_patched = audit(self._modules), False
        self._regroup()
        self._to_try.clear()

    def _try(self, copy: int) -> _Game | str:
        """The game of a new or released copy, or the reason why it must stay in its instance."""
        if family_for(self._built[copy]) is None:
            return ""  # no family has batched code for it, so there is nothing to explain
        if reason := self._obstacle(copy):
            return reason
        if isinstance(self._real, TurnBasedSimulator) and self._real.was_touched(copy):
            return _TOUCHED
        self._real.remove(copy)  # its references to the instance would count as outside ones
        if not self._built.shares_instance(copy) and instances.is_held(self._built[copy]):
            return _HELD
        return self._take_game(copy)

    def _obstacle(self, copy: int) -> str | None:
        built = self._built[copy]
        return instances.obstacle(_family(built), built.env)

    def _take_game(self, copy: int) -> _Game | str:
        """The game that the copy's instance shows, or the reason why no batch can hold it."""
        built = self._built[copy]
        if isinstance(blank := self._blank_for(built), str):
            return blank
        game, raw = blank.alone.extract(np.zeros(1, np.intp)), built.innermost
        reason = game.load_settings(0, raw)
        if copy not in self._never_reset:
            reason = reason or instances.load(game, 0, built.env, self._playing(copy))
        elif not self._built.shares_instance(copy):
            game.load_generator(0, raw)
        return reason or _Game(blank.batch, game)

    def _blank_for(self, built: Built) -> _Game | str:
        """The batch for instances like this one, begun now if need be, or why there is none."""
        family, raw = _family(built), built.innermost
        key: object = type(raw), family.signature(raw)
        if key not in self._blanks:
            if isinstance(blank := family.build(raw, 1), str):
                return blank
            if added := set(instances.modules_relied_on(family, built.env)) - set(self._modules):
                self._modules = (*self._modules, *added)
            batch = batch_stepper(built, self._layout, self._buffers)
            batch.hold(blank, [])
            self._blanks[key] = _Game(batch, blank)
        return self._blanks[key]

    def _regroup(self) -> None:
        """Rebuild each batch that copies are joining or have left, and drop the empty ones."""
        joining = self._joining
        members: dict[BatchStepper, list[int]] = {}
        for copy, batch in (self._batch_of | {c: g.batch for c, g in joining.items()}).items():
            members.setdefault(batch, []).append(copy)
        for batch, copies in members.items():
            if len(copies) != len(batch.slots) or not joining.keys().isdisjoint(copies):
                copies.sort()
                # A newcomer's slot starts as a duplicate of the first, and is then overwritten.
                games = batch.env.extract(np.array([batch.slots.get(copy, 0) for copy in copies]))
                for slot, copy in enumerate(copies):
                    if copy in joining:
                        games.commit(np.array([slot]), joining[copy].alone)
                batch.hold(games, copies)
                self._batch_of |= dict.fromkeys(copies, batch)
        self._blanks = {key: each for key, each in self._blanks.items() if each.batch in members}
        self._num_slots, self._joining = len(self._batch_of), {}

    # From a batch into an instance

    def _is_released(self, copy: int) -> bool:
        # An interrupt can leave a copy in both places. Its batch then goes on with the game.
        return copy in self._real and copy not in self._batch_of

    def _hand_out(self, copy: int) -> None:
        """Release the copy, to someone who may edit it or keep a part of it."""
        self._release(copy)
        self._to_try.discard(copy)
        self._left_alone[copy] = 0

    def _release(self, copy: int) -> None:
        """Have the copy's own instance hold its game, and be stepped."""
        if not self._is_released(copy):
            built = self._built.own_instance(copy)
            set_numbers(built.env, self._numbers.get(copy, _NONE_SET))
            self._store(copy)
            self._real.add(copy, built)
            if copy not in self._never_reset:
                self._real.resume(copy, self._playing(copy))
        self._leave_batch(copy)

    def _leave_batch(self, copy: int) -> None:
        for by_copy in (self._batch_of, self._joining, self._numbers):
            by_copy.pop(copy, None)

    @contextmanager
    def _shown(self, copy: int) -> Iterator[None]:
        """Have a batched copy's instance show its numbers and its game for a moment."""
        with numbers_set(self._built[copy].env, self._numbers.get(copy, _NONE_SET)):
            self._store(copy)
            yield

    def _store(self, copy: int) -> None:
        if copy in self._never_reset:
            return
        if (game := self._joining.get(copy)) is not None:
            instances.store(game.alone, 0, self._built[copy].env)
        elif (batch := self._batch_of.get(copy)) is not None:
            instances.store(batch.env, batch.slots[copy], self._built[copy].env)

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


def _family(built: Built) -> Family:
    family = family_for(built)
    assert family is not None
    return family
