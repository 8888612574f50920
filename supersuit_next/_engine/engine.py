"""The order of calls: what may happen now, and how a step flows from actions to batches."""

from __future__ import annotations

import enum
import os
import warnings
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode
from numpy.typing import NDArray

from supersuit_next._backends.in_process import InProcess
from supersuit_next._backends.protocol import Backend, name_copies
from supersuit_next._backends.wire import dump_for_worker
from supersuit_next._core.layout import CopySpec, TeamRule, make_layout
from supersuit_next._core.messages import Apply, Factory, Park, Rules
from supersuit_next._core.stepper import Stepper
from supersuit_next._engine.actions import ActionWriter
from supersuit_next._engine.check import Checker
from supersuit_next._engine.collect import Batch, Collector, Report
from supersuit_next._engine.episodes import Episodes
from supersuit_next._engine.fleet import Fleet
from supersuit_next._engine.selection import copies_to_reset
from supersuit_next._engine.turns import Turn, Turns
from supersuit_next._errors import VecEnvError, VecEnvStateError
from supersuit_next._options import AutoresetOptions, read_options

CLOSE_TIMEOUT = 5.0


class Phase(enum.Enum):
    """Where the vector env is. The value says why a call that needs another phase is refused."""

    UNRESET = "the copies must be reset first. Call reset()"
    READY = "no step is under way. Call step_async() first"
    STEPPING = "a step is under way. Call step_wait() first"
    SENDING = "some copies are still stepping. Call recv() until all have come back"
    # Set while a call works, and so left behind by any error or interrupt inside it.
    UNSETTLED = "an earlier call failed or was interrupted. Call reset() to go on"
    CLOSED = "the vector env is closed. Make a new one"


class Engine:
    """Steps the copies of one vector env, and returns a batch per team.

    Attributes:
        options: The options as the user gave them, and those that the factories passed on.
        spec: What copy 0 says about itself.
        local: The one shard, if the copies are in this process.
        mode: The autoreset mode in force.
        began: The copies that began a game in the last call.
        ended: The copies whose game ended in the last call.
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
        self._owner = None if self.local else os.getpid()
        self._fleet = Fleet(backend, factories, {**options, "teams": teams}, read_options(options))
        self.phase = Phase.UNSETTLED
        try:
            self._launch(self._fleet.build(), options)
        except BaseException:
            _close_quietly(self._fleet, self._owner)
            raise
        self.phase = Phase.UNRESET
        self._finalizer = weakref.finalize(self, _close_quietly, self._fleet, self._owner)
        if self.local:  # the env may live on, as a factory's one-copy vector env's does
            self._finalizer.detach()

    def _launch(self, specs: list[CopySpec], options: Mapping[str, Any]) -> None:
        self.spec = specs[0]
        self.options = {**self.spec.options, **options}
        self.settings = settings = read_options(self.options)
        self.mode = settings.autoreset_mode
        self.layout = layout = make_layout(
            specs, keeps_final_obs=self.mode is AutoresetMode.SAME_STEP
        )
        self._episodes = Episodes(layout.num_copies, reseed=settings.reseed_episodes)
        self._episodes.set_autoreset_options(settings.autoreset_options)
        self._fleet.launch(layout, settings, self._episodes)
        self.buffers = self._fleet.buffers
        for leaf, array in zip(
            layout.state.leaves if layout.state else (), self.buffers.final_state, strict=True
        ):
            array[:] = leaf.padding if leaf.fixed else np.fromiter([leaf.padding], object)
        self._fleet.configure(self._rules())
        self._turns = Turns(self._fleet, self._episodes)
        teams = list(zip(layout.teams, self.buffers.teams, strict=True))
        self._writers = [ActionWriter(*each) for each in teams]
        self._collectors = [
            Collector(i, *each, owned=settings.copy) for i, each in enumerate(teams)
        ]
        self._checker = Checker(layout, self.buffers) if settings.check else None
        self._everyone = range(layout.num_copies)
        self._flying: list[Turn] = []
        self._landed: deque[Turn] = deque()  # over, and not yet received
        self._hollow = False  # some copies' observations were lent, and not written again
        self._seeds_before = list(self.seeds)
        self._warned: set[str] = set()
        self.began: list[int] = []
        self.ended: list[int] = []

    @property
    def seeds(self) -> list[int | None]:
        """The seed that each copy last got."""
        return self._episodes.seeds

    def reset(
        self, seed: Any, options: Any, masks: Sequence[NDArray[np.bool_]] | None = None
    ) -> list[Batch]:
        """Reset every copy, or those that `masks`, one for each team, select."""
        copies: Sequence[int] = self._everyone
        self.require("reset", *(set(Phase) - {Phase.CLOSED}))
        if masks is not None and not all(mask.all() for mask in masks):
            self.require("reset only some copies", Phase.READY)
            live = [team.mask for team in self.buffers.teams]
            copies = copies_to_reset(masks, live, len(self._everyone))
        starts = self._episodes.plan_reset(copies, seed, options)
        self._check_sendable([start.order.options for start in starts.values()])
        if self.phase not in (Phase.READY, Phase.UNRESET):
            self._settle()
            starts = self._episodes.plan_reset(copies, seed, options)
        self.phase = Phase.UNSETTLED
        self._renew()
        if self._hollow:
            self._fleet.run(set(self._everyone) - set(copies), lambda c: Apply(c, Stepper.repeat))
        turns = self._turns.reset(starts)
        self._turns.finish(turns)
        return self._collect_all(self._report(turns, stepped=False))

    def start_step(self, actions: Sequence[Any]) -> None:
        """Take each team's actions, and start a step of every copy."""
        if self.phase is not Phase.READY or self._owner:
            self.require("step", Phase.READY)
        for writer, team_actions in zip(self._writers, actions, strict=True):
            writer.write(team_actions)
        self._before_step(self._everyone)
        self._flying = [self._turns.step(*shard) for shard in enumerate(self._fleet.shards)]
        self.phase = Phase.STEPPING

    def finish_step(self) -> list[Batch]:
        """Wait for the step that `start_step` began."""
        if self.phase is not Phase.STEPPING:
            self.require("collect a step", Phase.STEPPING)
        self.phase = Phase.UNSETTLED
        turns, self._flying = self._flying, []
        self._turns.finish(turns)
        return self._collect_all(self._report(turns, stepped=True))

    def send(self, actions: Sequence[Any], rows: Sequence[Any], copies: Sequence[int]) -> None:
        """Start a step of some copies. Each team has actions, and the rows that they are for."""
        self.require_idle("send actions", copies)
        for writer, team_actions, team_rows in zip(self._writers, actions, rows, strict=True):
            writer.write(team_actions, team_rows)
        self._before_step(copies)
        for copy in copies:
            self._flying.append(self._turns.step(self._fleet.shard_of[copy], range(copy, copy + 1)))
        self.phase = Phase.SENDING if self._flying or self._landed else Phase.READY

    def receive(self, count: int | None) -> tuple[list[int], list[Batch]]:
        """The first `count` copies to finish their steps, or all that have, and at least one."""
        self.require("receive", Phase.SENDING, Phase.READY)
        out = len(self._flying) + len(self._landed)
        if out < (count or 1):
            raise VecEnvStateError(
                f"Cannot receive {count or 1} copies, as {out} are stepping. Call send() first."
            )
        self.phase = Phase.UNSETTLED
        self._land(block=False)
        while len(self._landed) < (count or 1):
            self._land(block=True)
        turns = [self._landed.popleft() for _ in range(count or len(self._landed))]
        turns.sort(key=lambda turn: turn.copies[0])
        copies = [turn.copies[0] for turn in turns]
        report = self._report(turns, stepped=True)
        batches = [
            collector.collect(report, team.row_numbers(copies))
            for collector, team in zip(self._collectors, self.layout.teams, strict=True)
        ]
        self.phase = Phase.SENDING if self._flying or self._landed else Phase.READY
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

    def remember_attribute(self, name: str, value: Any, copies: Iterable[int]) -> None:
        """Have rebuilt copies get this attribute again."""
        if self._owner or self._fleet.restarts:
            self._fleet.remember_attribute(name, value, copies)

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
        self.require("suspend autoreset", *(set(Phase) - {Phase.CLOSED}))
        if self.phase not in (Phase.READY, Phase.UNRESET):
            self._settle()
        self.phase, self.mode = Phase.UNSETTLED, AutoresetMode.DISABLED
        self._fleet.configure(self._rules())
        self._renew()
        self._fleet.run(self._everyone, Park)
        self.phase, self._hollow = Phase.READY, False

    def resume_autoreset(self) -> None:
        """Undo `suspend_autoreset`. The copies must then be reset."""
        self.mode = self.settings.autoreset_mode
        if self.phase is Phase.READY:
            self.phase = Phase.UNSETTLED
            self._fleet.configure(self._rules())
            self.phase = Phase.UNRESET
        elif self.phase is not Phase.CLOSED:
            self.phase = Phase.UNSETTLED  # settling sends the rules

    def close(self, timeout: float) -> None:
        """Close every copy once, and free everything."""
        phase, self.phase = self.phase, Phase.CLOSED
        self._finalizer.detach()
        if phase is not Phase.CLOSED and self._owner in (None, os.getpid()):
            self._fleet.close(timeout, settled=phase in (Phase.READY, Phase.UNRESET))

    def require(self, doing: str, *phases: Phase) -> None:
        """Raise unless the vector env is in one of the phases, and belongs to this process."""
        if self.phase not in phases:
            raise VecEnvStateError(f"Cannot {doing}, because {self.phase.value}.")
        if self._owner and self._owner != os.getpid():
            raise VecEnvStateError(
                f"Cannot {doing}, because the workers belong to the process that this one was "
                "forked from. Make a new vector env here."
            )

    def require_idle(self, doing: str, copies: Iterable[int]) -> None:
        """Raise unless the copies' rows hold the results that the caller last got."""
        self.require(doing, Phase.READY, Phase.SENDING)
        busy = {turn.copies[0] for turn in (*self._flying, *self._landed)}.intersection(copies)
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
        if self.mode is AutoresetMode.DISABLED and copies:
            pairs = zip(self.layout.teams, self.buffers.teams, strict=True)
            if not any(arrays.mask[team.row_numbers(copies)].any() for team, arrays in pairs):
                raise VecEnvStateError(
                    "Cannot step, because every copy has finished and autoreset is disabled. Call "
                    'reset(), or reset(options={"reset_mask": rows}).'
                )
        if self._checker:
            self._checker.before_step(copies)
        self.phase = Phase.UNSETTLED
        self._renew()
        if self.settings.reseed_episodes:
            for copy in copies:
                self._seeds_before[copy] = self.seeds[copy]

    def _renew(self) -> None:
        for collector in self._collectors:
            if collector.lent:
                collector.renew()
                self._hollow = True

    def _land(self, *, block: bool) -> None:
        self._fleet.dispatcher.pump(block=block)
        flying: list[Turn] = []
        for turn in self._flying:
            (self._landed if self._turns.advance(turn) else flying).append(turn)
        self._flying = flying

    def _report(self, turns: Sequence[Turn], *, stepped: bool) -> Report:
        """Sum up turns that are over, or raise the first error of any."""
        steps, resets, restarted, self.began, self.ended = [], [], [], [], []
        for turn in turns:
            if turn.errors:
                raise turn.errors[min(turn.errors)]
            steps += turn.steps
            resets += turn.resets
            restarted += turn.restarted
            self.began += turn.begun
        replies = steps + resets
        for reply in replies:
            self.ended += reply.ended
            for message in reply.warnings:
                if message not in self._warned:
                    self._warned.add(message)
                    warnings.warn(message, stacklevel=2)
        if self._checker:
            self._checker.after([copy for turn in turns for copy in turn.copies], stepped=stepped)
        seeds = self.seeds if self.settings.reseed_episodes else None
        return Report(replies, stepped, restarted, seeds, self._seeds_before)

    def _collect_all(self, report: Report) -> list[Batch]:
        # Rows cannot be lent if a restart or a partial reset is likely to need them again.
        lend = bool(self.local) and not (
            self._fleet.restarts or self.mode is AutoresetMode.DISABLED
        )
        batches = [collector.collect_all(report, lend=lend) for collector in self._collectors]
        self.phase, self._hollow = Phase.READY, False
        return batches

    def _aside(self, doing: str, action: Callable[[], Any]) -> Any:
        """Do something between steps. An error that loses no copy leaves the games as they are."""
        self.require(doing, Phase.UNRESET, Phase.READY, Phase.SENDING, Phase.UNSETTLED)
        if self.phase is Phase.UNSETTLED:
            self._settle()
        phase, self.phase = self.phase, Phase.UNSETTLED
        try:
            result = action()
        except VecEnvError:
            if self._fleet.whole:
                self.phase = phase
            raise
        self.phase = phase
        return result

    def _settle(self) -> None:
        """Bring every copy to rest, whatever is under way or went wrong."""
        phase, self.phase = self.phase, Phase.UNSETTLED
        turns, self._flying, self._landed = self._flying, [], deque()
        if phase is not Phase.UNSETTLED:
            with suppress(VecEnvError):  # steps run to their end, so random streams stay the same
                self._turns.finish(turns)
        self._fleet.settle(self._rules())
        self.phase = Phase.UNRESET


def _close_quietly(fleet: Fleet, owner: int | None) -> None:
    if owner in (None, os.getpid()):
        with suppress(VecEnvError):
            fleet.close(CLOSE_TIMEOUT, settled=False)
