"""A shard's envs: calling their factories, choosing each one's fast path, and closing them."""

import gc
import math
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import gymnasium
from pettingzoo import AECEnv

from supersuit_next._core.errors import (
    EnvError,
    VecEnvError,
    VecEnvMemoryError,
    VecEnvValueError,
    env_error,
)
from supersuit_next._core.layout import CopySpec
from supersuit_next._core.limits import check_room_for_copies, resident_memory
from supersuit_next._envs.batched import CopyOfBatch
from supersuit_next._envs.building import Built, check_kind, prepare, unwrap
from supersuit_next._envs.factories import (
    BatchFactory,
    Factory,
    Repeatable,
    TurnBasedFactory,
    unmarked,
)
from supersuit_next._envs.layers import find_attribute, layers
from supersuit_next._envs.turns import taking_turns
from supersuit_next._fast import instances
from supersuit_next._fast.direct.driver import direct_driver
from supersuit_next._fast.direct.turns import turn_based_driver
from supersuit_next._fast.families import family_of
from supersuit_next._fast.family import Family
from supersuit_next._shard import carry_over
from supersuit_next._shard.commands import Build, Reply

_MOST_FAILURES = 8  # of constructors in one command: a broken one may have a million copies
_ENVS_PER_MEMORY_CHECK = 8


class BuiltCopies(dict[int, Built]):
    """The envs that one shard holds, by copy.

    The copies of a `BatchedEnv` share one entry. So do equal copies of a family's env: their games
    are in arrays, so one instance is enough to show any of them for a moment.

    Args:
        copies: The indices of the shard's copies.
        beat: Told each copy's index as work on it begins.
    """

    def __init__(self, copies: range, beat: Callable[[int], object]) -> None:
        self._first, self._beat = copies.start, beat
        # For each copy that shares an instance: what makes one of its own, given `[copy]`.
        self._makers: dict[int, Callable[[Sequence[int]], Built]] = {}
        self._copy_by_env_id: dict[int, int] = {}
        self._numbers_as_built: dict[int, dict[str, Any]] = {}  # by copy, if resumable
        self._left_garbage = False

    def build(self, command: Build, reply: Reply) -> None:
        """Make the command's copies, and stop early if they keep failing or will not fit."""
        copies, factories, options = command
        self.close(copies)  # a broken env may well fail to close
        waiting: defaultdict[int, deque[int]] = defaultdict(deque)  # by the id of their factory
        for copy in copies:
            waiting[id(factories[copy - self._first])].append(copy)
        memory_before, observation_bytes = 0, 0
        for count, copy in enumerate(copies):
            self._beat(copy)
            factory = factories[copy - self._first]
            try:
                if is_new := copy not in self:
                    self._add(waiting[id(factory)], factory, options)
                if not count:  # the first copy also pays for the imports, so it is not counted
                    memory_before = resident_memory()
                    observation_bytes = _observation_bytes(self[copy].spec)
                elif memory_before and is_new and not count % _ENVS_PER_MEMORY_CHECK:
                    growth = resident_memory() - memory_before + count * observation_bytes
                    check_room_for_copies(growth, count, len(copies) - 1)
                reply.values[copy] = self[copy].spec
            except VecEnvError as error:
                reply.errors[copy] = error
                if not isinstance(error, EnvError) or len(reply.errors) == _MOST_FAILURES:
                    return
            waiting[id(factory)].popleft()

    def close(self, copies: Iterable[int]) -> dict[int, VecEnvError]:
        """Close and forget those of the copies that exist, and return the errors."""
        errors: dict[int, VecEnvError] = {}
        users = Counter(map(id, self.values()))
        for copy in filter(self.__contains__, copies):
            self._beat(copy)
            self._makers.pop(copy, None)
            self._numbers_as_built.pop(copy, None)
            users[id(built := self.pop(copy))] -= 1
            try:
                if not users[id(built)]:
                    find_attribute(built.source, "close")()
            except Exception as error:
                errors[copy] = env_error(copy, "close()", error)
        return errors

    def shares_instance(self, copy: int) -> bool:
        """Whether the copy is of a family, and has no instance of its own."""
        return copy in self._makers

    def own_instance(self, copy: int) -> Built:
        """The copy's own env, which is built now if it has been sharing one."""
        if self.shares_instance(copy):
            shared, built = self[copy], self._makers[copy]([copy])
            if family := family_for(shared):
                family.copy_settings(shared.innermost, built.innermost)
            self[copy] = built
            del self._makers[copy]
        return self[copy]

    def collect_garbage(self) -> None:
        """Free the one-copy vector envs that factories made, which still refer to their envs."""
        if self._left_garbage:
            self._left_garbage = False
            gc.collect()

    def note_numbers(self, copy: int) -> None:
        """Remember a new env's numbers, so that its carry-over can tell which have changed."""
        self._numbers_as_built[copy] = carry_over.numbers(self[copy].source)

    def get_carry_over(self, copy: int) -> dict[str, Any]:
        """What the copy's env may carry from one game to the next."""
        return carry_over.save(self[copy].source, self._numbers_as_built[copy])

    def set_carry_over(self, copy: int, saved: Mapping[str, Any]) -> None:
        """Give the copy's env what `get_carry_over` gave."""
        carry_over.load(self[copy].source, self._numbers_as_built[copy], saved)

    def _add(self, copies: Sequence[int], factory: Factory, options: Mapping[str, Any]) -> None:
        """Build the first of `copies`, which all have this factory. The rest too, if they share."""
        make = partial(self._make, factory, options)
        built = self[copies[0]] = make(copies)
        if len(copies) > 1 and isinstance(unmarked(factory), Repeatable) and _can_be_batched(built):
            self._makers.update(dict.fromkeys(copies, make))
        if self.shares_instance(copies[0]) or built.spec.batched:
            self.update(dict.fromkeys(copies, built))

    def _make(self, factory: Factory, options: Mapping[str, Any], copies: Sequence[int]) -> Built:
        """Call the factory, prepare its env as the options ask, and choose how to drive it."""
        copy, batched = copies[0], isinstance(unmarked(factory), BatchFactory)
        turn_based = isinstance(factory, TurnBasedFactory)
        try:
            made = factory(num_copies=len(copies)) if batched else factory()
        except MemoryError as error:
            raise VecEnvMemoryError(
                f"Memory ran out while copy {copy} was built, with {len(self)} in its process "
                f"({error!r}). Use fewer copies, or raise the limit."
            ) from error
        except Exception as error:
            raise env_error(copy, "its constructor", error) from error
        source, inherited = (CopyOfBatch(made, [*copies]), {}) if batched else unwrap(made)
        if not batched:
            self._left_garbage |= source is not made
            splits = options.get("split_agents") and not isinstance(source, AECEnv)
            if turn_based and splits and isinstance(source, gymnasium.Env):
                source = taking_turns(source)
            check_kind(source, f"Copy {copy}", turn_based=turn_based)
        self._require_new_env(copy, layers(source)[-1])
        try:
            built = prepare(copy, source, inherited, options)
            if batched and turn_based:
                built = built._replace(spec=_taking_turns(built.spec))
            choose_driver = turn_based_driver if turn_based and not batched else direct_driver
            return built._replace(driver=choose_driver(built.env, built.direct))
        except Exception as error:
            with suppress(Exception):
                find_attribute(source, "close")()
            if isinstance(error, VecEnvError):
                raise
            raise env_error(copy, "describing its agents and spaces", error) from error

    def _require_new_env(self, copy: int, innermost: Any) -> None:
        other = self._copy_by_env_id.get(id(innermost), -1)
        if other in self and self[other].innermost is innermost:
            raise VecEnvValueError(
                f"Copies {other} and {copy} are the same env object. Make the factory build a new "
                "env on each call, or have one env cloned by make_vec or concat_vec_envs_v1."
            )
        self._copy_by_env_id[id(innermost)] = copy


def family_for(built: Built) -> Family | None:
    """The family that has batched code for this env, unless `direct=False` rules that out."""
    family = None if built.direct is False else family_of(built.innermost)
    return family if family and family.turn_based == built.spec.turn_based else None


def _taking_turns(spec: CopySpec) -> CopySpec:
    """The spec of a `BatchedEnv` that was given to `make_turn_based`, unless it cannot be one."""
    if spec.lockstep:
        raise VecEnvValueError(
            "A turn-based BatchedEnv cannot have lockstep=True, because some copies wait while the "
            "opponents move in others. Have step() leave the other copies as they were."
        )
    for spaces in (spec.unification.observation_spaces, spec.unification.action_spaces):
        first, *others = spaces.values()
        if unequal := [each for each in others if each != first]:
            raise VecEnvValueError(
                "The players of a turn-based BatchedEnv share its arrays, so they need equal "
                f"spaces, but one has {first} and another {unequal[0]}. Pad them in the env."
            )
    return replace(spec, turn_based=True)


def _can_be_batched(built: Built) -> bool:
    family = family_for(built)
    if family is None or instances.obstacle(family, built.env):
        return False
    return not isinstance(family.build(built.innermost, 1), str)


def _observation_bytes(spec: CopySpec) -> int:
    """The least that a copy's rows take. Dict and Tuple spaces are not counted."""
    arrays: list[Any] = [space for space in spec.observation_spaces.values() if space.shape]
    return sum(math.prod(space.shape) * getattr(space.dtype, "itemsize", 1) for space in arrays)
