"""The order of calls: what may happen now, and how a step flows from actions to batches."""

from __future__ import annotations

import os
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode
from numpy.typing import NDArray

from supersuit_next._backends.in_process import InProcess
from supersuit_next._backends.protocol import Backend, name_copies
from supersuit_next._backends.wire import dump_for_worker
from supersuit_next._data.buffers import Buffers
from supersuit_next._data.layout import CopySpec, TeamRule, make_layout
from supersuit_next._engine.batches import Batch
from supersuit_next._engine.episodes import Episodes, inherited_options
from supersuit_next._engine.exchange import Exchange
from supersuit_next._engine.phases import AT_REST, OPEN, Phase
from supersuit_next._engine.ready import ReadyQueue
from supersuit_next._engine.recovery import Fleet
from supersuit_next._engine.selection import copies_to_reset
from supersuit_next._engine.turns import Turn, Turns
from supersuit_next._shard.commands import Apply, Factory, Park, Rules
from supersuit_next._shard.stepper import Stepper
from supersuit_next._util.errors import VecEnvError, VecEnvStateError
from supersuit_next._util.options import AutoresetOptions, read_options

__all__ = ["CLOSE_TIMEOUT", "Engine", "Phase"]

CLOSE_TIMEOUT = 5.0

_with_workers: weakref.WeakSet[Engine] = weakref.WeakSet()


class Engine:
    """Steps the copies of one vector env, and returns a batch per team.

    Attributes:
        options: The options as the user gave them, and those that the factories passed on.
        spec: What copy 0 says about itself.
        local: The one shard, if the copies are in this process.
        resets: How many times `reset` has been carried out.
    """

    def __init__(
        self,
        backend: Backend,
        factories: Sequence[Factory],
        options: Mapping[str, Any],
        teams: TeamRule | None = None,
    ) -> None:
        self.local = backend.shard if isinstance(backend, InProcess) else None
        self.num_workers = 0 if self.local else len(backend.shards)
        self._fleet = fleet = Fleet(backend, {**options, "teams": teams}, read_options(options))
        self._finalizer = weakref.finalize(self, _close_quietly, fleet, os.getpid())
        self.phase = Phase.UNSETTLED
        try:
            self._launch(fleet.build(factories, remote=not self.local), options)
        except BaseException:
            self._finalizer()
            raise
        self.phase = Phase.UNRESET
        if self.local:  # the env may live on, as a factory's one-copy vector env's does
            self._finalizer.detach()
        else:
            _with_workers.add(self)

    def _launch(self, specs: list[CopySpec], options: Mapping[str, Any]) -> None:
        self.spec = specs[0]
        self.options = {**inherited_options(specs), **options}
        self.settings = settings = read_options(self.options)
        same_step = settings.autoreset_mode is AutoresetMode.SAME_STEP
        self.layout = layout = make_layout(specs, keeps_final_obs=same_step)
        self._everyone = range(layout.num_copies)
        self._episodes = Episodes(layout.num_copies, reseed=settings.reseed_episodes)
        self._episodes.set_autoreset_options(settings.autoreset_options)
        self._fleet.launch(layout, settings, self._episodes)
        for leaf, array in zip(
            layout.state.leaves if layout.state else (), self.buffers.final_state, strict=True
        ):
            array[:] = leaf.padding if leaf.fixed else np.fromiter([leaf.padding], object)
        private = bool(self.local) and not self._fleet.losses.restarts
        self._exchange = Exchange(layout, self.buffers, settings, self.seeds, private=private)
        self._fleet.configure(self._rules())
        self._turns = Turns(self._fleet, self._episodes)
        self._stepping: list[Turn] = []
        self._queue = ReadyQueue(self._fleet, self._turns)
        self.resets = 0

    @property
    def buffers(self) -> Buffers:
        """The rows. They are given up at `close`."""
        if self.phase is Phase.CLOSED:
            self.require_open("read its rows")
        return self._fleet.handover.buffers

    @property
    def mode(self) -> AutoresetMode:
        """The autoreset mode in force."""
        return self._exchange.mode

    @property
    def seeds(self) -> list[int | None]:
        """The seed that each copy last got."""
        return self._episodes.seeds

    @property
    def began(self) -> list[int]:
        """The copies that began a game in the last call."""
        return self._exchange.began

    @property
    def ended(self) -> list[int]:
        """The copies whose game ended in the last call."""
        return self._exchange.ended

    def reset(
        self, seed: Any, options: Any, masks: Sequence[NDArray[np.bool_]] | None = None
    ) -> list[Batch]:
        """Reset every copy, or those that `masks`, one for each team, select."""
        copies: Sequence[int] = self._everyone
        self.require_open("reset")
        if masks is not None and not all(mask.all() for mask in masks):
            self.require("reset only some copies", Phase.READY)
            live = [team.mask for team in self.buffers.teams]
            copies = copies_to_reset(masks, live, len(self._everyone))
        starts = self._episodes.plan_reset(copies, seed, options)
        self._check_sendable([start.order.options for start in starts.values()])
        if self.phase not in AT_REST:
            self._settle()
            starts = self._episodes.plan_reset(copies, seed, options)
        self.phase = Phase.UNSETTLED
        self._exchange.prepare(copies)
        self.resets += 1
        if len(copies) < len(self._everyone) and self._exchange.prepare_partial_reset():
            self._fleet.run(set(self._everyone) - set(copies), lambda c: Apply(c, Stepper.repeat))
        return self._finish(self._turns.reset(starts), stepped=False)

    def start_step(self, actions: Sequence[Any]) -> None:
        """Take each team's actions, and start a step of every copy."""
        if self.phase is not Phase.READY:
            self.require("step", Phase.READY)
        for team, writer in enumerate(self._exchange.writers):
            writer.write(actions[team])
        self._before_step(self._everyone)
        self._stepping = [self._turns.step(*shard) for shard in enumerate(self._fleet.shards)]
        self.phase = Phase.STEPPING

    def finish_step(self) -> list[Batch]:
        """Wait for the step that `start_step` began."""
        if self.phase is not Phase.STEPPING:
            self.require("collect a step", Phase.STEPPING)
        self.phase = Phase.UNSETTLED
        turns, self._stepping = self._stepping, []
        return self._finish(turns, stepped=True)

    def send(self, actions: Sequence[Any], rows: Sequence[Any], copies: Sequence[int]) -> None:
        """Start a step of some copies. Each team has actions, and the rows that they are for."""
        self.require_idle("send actions", copies)
        for writer, *team in zip(self._exchange.writers, actions, rows, strict=True):
            writer.write(*team)
        self._before_step(copies)
        self._queue.send(copies)
        self.phase = Phase.SENDING if self._queue.out else Phase.READY

    def receive(self, count: int | None) -> tuple[list[int], list[Batch]]:
        """The first `count` copies to finish their steps, or all that have, and at least one."""
        self.require("receive", Phase.SENDING, Phase.READY)
        out = self._queue.out
        if len(out) < (count or 1):
            raise VecEnvStateError(
                f"Cannot receive {count or 1} copies, as {len(out)} are stepping. Call send() "
                "first."
            )
        self.phase = Phase.UNSETTLED
        turns = self._queue.take(count)
        copies = [turn.copies[0] for turn in turns]
        batches = self._exchange.collect(turns, copies)
        self.phase = Phase.SENDING if out else Phase.READY
        return copies, batches

    def apply(
        self, doing: str, function: Callable[[Stepper], Any], copies: Sequence[int]
    ) -> tuple[Any, ...]:
        """Call `function` once beside each of the copies."""
        self._check_sendable(function)
        run = self._fleet.run
        values = self._aside(
            doing, lambda: run(dict.fromkeys(copies), lambda c: Apply(c, function))
        )
        return tuple(values[copy] for copy in copies)

    def info_keys(self, team: int) -> tuple[str, ...]:
        """The keys of the team's last infos, before any wrapper added to them."""
        return self._exchange.info_keys(team)

    def remember_attribute(self, name: str, value: Any, copies: Iterable[int]) -> None:
        """Have rebuilt copies get this attribute again."""
        if not self.local or self._fleet.losses.restarts:
            self._fleet.handover.remember_attribute(name, value, copies)

    def set_autoreset_options(self, options: AutoresetOptions) -> None:
        """Use these options for every autoreset that starts from now on."""
        self._check_sendable(None if callable(options) else options)

        def change() -> None:
            self._episodes.set_autoreset_options(options)
            self._fleet.configure(self._rules())

        self._aside("set autoreset options", change)
        self.options["autoreset_options"] = options

    def suspend_autoreset(self) -> None:
        """Drop every game, and leave each copy as padding until it is reset."""
        self.require_open("suspend autoreset")
        if self.phase not in AT_REST:
            self._settle()
        self.phase, self._exchange.mode = Phase.UNSETTLED, AutoresetMode.DISABLED
        self._fleet.configure(self._rules())
        self._exchange.prepare(self._everyone)
        self._fleet.run(self._everyone, Park)
        self.phase = Phase.READY

    def resume_autoreset(self) -> None:
        """Undo `suspend_autoreset`. The copies must then be reset."""
        self._exchange.mode = self.settings.autoreset_mode
        if self.phase is Phase.READY:
            self.phase = Phase.UNSETTLED
            self._fleet.configure(self._rules())
            self.phase = Phase.UNRESET
        elif self.phase in OPEN:
            self.phase = Phase.UNSETTLED  # settling sends the rules

    def close(self, timeout: float) -> None:
        """Close every copy once, and free everything. A second call ends an interrupted one."""
        phase, self.phase = self.phase, Phase.CLOSED
        self._exchange.release()
        if self.local or self in _with_workers:
            self._fleet.close(timeout, settled=phase in AT_REST)
        self._finalizer.detach()

    def require(self, doing: str, *phases: Phase) -> None:
        """Raise unless the vector env is in one of the phases."""
        if self.phase not in phases:
            raise VecEnvStateError(f"Cannot {doing}, because {self.phase.value}.")

    def require_open(self, doing: str) -> None:
        """Raise if the vector env is closed, or belongs to another process."""
        self.require(doing, *OPEN)

    def require_idle(self, doing: str, copies: Iterable[int]) -> None:
        """Raise unless the copies' rows hold the results that the caller last got."""
        self.require(doing, Phase.READY, Phase.SENDING)
        busy = self._queue.out.intersection(copies)
        if busy:
            raise VecEnvStateError(
                f"Cannot {doing}, because recv() has not yet returned {name_copies(sorted(busy))}."
            )

    def _rules(self) -> Rules:
        sticky = self.settings.done_signal == "sticky"
        return Rules(self.mode, sticky, self._episodes.standing_options())

    def _check_sendable(self, value: Any) -> None:
        """Refuse now what would fail after some workers had been sent their share."""
        if not self.local:
            dump_for_worker(value)

    def _before_step(self, copies: Sequence[int]) -> None:
        if self._exchange.mode is AutoresetMode.DISABLED and copies:
            pairs = zip(self.layout.teams, self.buffers.teams, strict=True)
            if not any(arrays.mask[team.row_numbers(copies)].any() for team, arrays in pairs):
                which = "" if len(copies) == len(self._everyone) else " that was sent"
                raise VecEnvStateError(
                    f"Cannot step, because every copy{which} has finished and autoreset is "
                    'disabled. Call reset(), or reset(options={"reset_mask": rows}).'
                )
        if self._exchange.checker:
            self._exchange.checker.before_step(copies)
        self.phase = Phase.UNSETTLED
        self._exchange.prepare(copies)

    def _finish(self, turns: Sequence[Turn], *, stepped: bool) -> list[Batch]:
        self._turns.finish(turns)
        batches = self._exchange.collect_all(turns, stepped=stepped)
        self.phase = Phase.READY
        return batches

    def _aside(self, doing: str, action: Callable[[], Any]) -> Any:
        """Do something between steps. An error that loses no copy leaves the games as they are."""
        self.require(doing, *AT_REST, Phase.SENDING, Phase.UNSETTLED)
        if self.phase is Phase.UNSETTLED:
            self._settle()
        phase, self.phase = self.phase, Phase.UNSETTLED
        try:
            result = action()
        except VecEnvError:
            if not self._fleet.losses.copies:
                self.phase = phase
            raise
        self.phase = phase
        return result

    def _settle(self) -> None:
        """Bring every copy to rest, whatever is under way or went wrong."""
        phase, self.phase = self.phase, Phase.UNSETTLED
        turns = self._stepping + self._queue.flying
        self._stepping, self._queue = [], ReadyQueue(self._fleet, self._turns)
        if phase is not Phase.UNSETTLED:
            with suppress(VecEnvError):  # steps run to their end, so random streams stay the same
                self._turns.finish(turns)
        self._fleet.settle(self._rules())
        self.phase = Phase.UNRESET


def _close_quietly(fleet: Fleet, owner: int) -> None:
    if owner == os.getpid():
        with suppress(VecEnvError):
            fleet.close(CLOSE_TIMEOUT, settled=False)


def _disown_all() -> None:
    """In a forked child: leave the workers, and the memory shared with them, to the parent."""
    for engine in _with_workers:
        if engine.phase in OPEN:
            engine.phase = Phase.FORKED
    _with_workers.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown_all)
