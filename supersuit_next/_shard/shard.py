"""A shard is some neighbouring copies in one process. Every backend runs this same class."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from gymnasium.vector import AutoresetMode
from numpy.typing import NDArray

from supersuit_next._data.buffers import Buffers
from supersuit_next._data.layout import Layout
from supersuit_next._envs.building import Built, build, check_kind, unwrap
from supersuit_next._envs.layers import find_attribute, layers
from supersuit_next._shard.commands import (
    Apply,
    Build,
    Close,
    Command,
    Configure,
    Factory,
    Order,
    Park,
    Reply,
    Reset,
    Revive,
    Rules,
    Step,
)
from supersuit_next._shard.stepper import Stepper
from supersuit_next._util.errors import VecEnvError, VecEnvValueError, env_error


class Shard:
    """Runs commands on its copies. One copy's error is reported, and does not stop the others.

    Args:
        buffers_for: Gives the buffers, which can be made only once the first copies are built.
        on_copy: Told each copy's index as work on it begins, so that a hang can be pinned on it.
    """

    _layout: Layout
    _buffers: Buffers
    _rules: Rules

    def __init__(
        self,
        buffers_for: Callable[[Layout], Buffers],
        on_copy: Callable[[int], None] | None = None,
    ) -> None:
        self._buffers_for = buffers_for
        self._on_copy = on_copy
        self.built: dict[int, Built] = {}
        self._copy_by_env_id: dict[int, int] = {}
        self._steppers: dict[int, Stepper] = {}
        self._outcomes: dict[range, list[NDArray[Any]]] = {}  # the rows that each `Step` clears

    def run(self, command: Command) -> Reply:
        """Carry out one command."""
        reply = Reply()
        match command:
            case Step():  # unpacking it in the pattern would take a microsecond
                self._step(command.copies, reply)
            case Reset(copies, orders):
                for copy, order in zip(self._each(copies), orders, strict=True):
                    with _reporting(reply, copy):
                        self._steppers[copy].reset(order, reply)
            case Park(copies):
                for copy in copies:
                    self._steppers[copy].rest()
            case Apply(copies, function):
                for copy in self._each(copies):
                    with _reporting(reply, copy):
                        reply.values[copy] = function(self._steppers[copy])
            case Build(copies, factories, options):
                self._close(copies, Reply())  # a broken env may well fail to close
                for copy, factory in zip(self._each(copies), factories, strict=True):
                    with _reporting(reply, copy):
                        self.built[copy] = self._build(copy, factory, dict(options))
                        reply.values[copy] = self.built[copy].spec
            case Configure(layout, rules):
                self._layout, self._buffers, self._rules = layout, self._buffers_for(layout), rules
                for copy in self.built.keys() - self._steppers.keys():
                    built = self.built[copy]
                    self._steppers[copy] = Stepper(copy, built, self._layout, self._buffers)
            case Revive(copies, seeds, parcel):
                self._buffers.unpack(parcel)
                for copy, seed in zip(copies, seeds, strict=True):
                    self._steppers[copy].take_over(seed)
            case Close():
                self._close(list(self.built), reply)
        return reply

    def _step(self, copies: range, reply: Reply) -> None:
        outcomes = self._outcomes.get(copies)
        if outcomes is None:
            outcomes = self._outcomes[copies] = [
                array[team.rows(copies)]
                for team, own in zip(self._layout.teams, self._buffers.teams, strict=True)
                for array in (own.rewards, own.terminated, own.truncated, own.finished)
            ]
        for array in outcomes:
            array.fill(0)
        mode, sticky, _ = self._rules
        same_step = mode is AutoresetMode.SAME_STEP
        for copy in self._each(copies):
            stepper = self._steppers[copy]
            try:
                if not stepper.over:
                    stepper.step(reply, same_step)
                elif mode is AutoresetMode.DISABLED:
                    stepper.rest()
                else:
                    self._autoreset(stepper, reply)
                    continue
                if sticky:
                    for team_rows in stepper.teams:
                        team_rows.stick_flags()
                if same_step and stepper.over:
                    self._autoreset(stepper, reply)
            except VecEnvError as error:
                reply.errors[copy] = error

    def _autoreset(self, stepper: Stepper, reply: Reply) -> None:
        options = self._rules.autoreset_options
        reply.due.append(stepper.copy)
        if options is not None and stepper.begun:
            if self._on_copy:
                self._on_copy(stepper.copy)
            stepper.reset(Order(None, options[stepper.copy]), reply)
            reply.started.append(reply.due.pop())

    def _build(self, copy: int, factory: Factory, options: dict[str, Any]) -> Built:
        try:
            made = factory()
        except Exception as error:
            raise env_error(copy, "its constructor", error) from error
        source, inherited = unwrap(made)
        check_kind(source, f"Copy {copy}")
        innermost = layers(source)[-1]
        other = self._copy_by_env_id.get(id(innermost))
        if other in self.built and self.built[other].innermost is innermost:
            raise VecEnvValueError(
                f"Copies {other} and {copy} are the same env object. Make the factory build a new "
                "env on each call, or pass the env itself to have it cloned."
            )
        self._copy_by_env_id[id(innermost)] = copy
        try:
            return build(copy, source, inherited, options)
        except Exception as error:
            with contextlib.suppress(Exception):
                source.close()
            if isinstance(error, VecEnvError):
                raise
            raise env_error(copy, "describing its agents and spaces", error) from error

    def _close(self, copies: Iterable[int], reply: Reply) -> None:
        for copy in self._each(copies):
            self._steppers.pop(copy, None)
            built = self.built.pop(copy, None)
            try:
                if built is not None:
                    find_attribute(built.source, "close")()
            except Exception as error:
                reply.errors[copy] = env_error(copy, "close()", error)

    def _each(self, copies: Iterable[int]) -> Iterable[int]:
        return copies if self._on_copy is None else _announcing(copies, self._on_copy)


def _announcing(copies: Iterable[int], on_copy: Callable[[int], None]) -> Iterator[int]:
    for copy in copies:
        on_copy(copy)
        yield copy


@contextlib.contextmanager
def _reporting(reply: Reply, copy: int) -> Iterator[None]:
    try:
        yield
    except VecEnvError as error:
        reply.errors[copy] = error
