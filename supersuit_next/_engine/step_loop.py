"""How a step and a reset run, from the caller's actions to a batch per team.

`send` writes the actions into the buffers, and submits a `PendingStep` to each shard. `recv` waits
until those have finished, and has the batcher make batches of the rows that the shards wrote.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode
from numpy.typing import NDArray

from supersuit_next._core.batch import ALL, WHOLE_STEP, Batch, Index
from supersuit_next._core.buffers import Buffers
from supersuit_next._core.errors import VecEnvError, VecEnvStateError, VecEnvValueError
from supersuit_next._core.layout import (
    CopySpec,
    Layout,
    copies_to_reset,
    name_copies,
)
from supersuit_next._core.options import Settings
from supersuit_next._engine import phases
from supersuit_next._engine.actions import ActionWriter
from supersuit_next._engine.batches import Batcher
from supersuit_next._engine.check import Checker
from supersuit_next._engine.episodes import Episodes
from supersuit_next._engine.move_log import MoveLog
from supersuit_next._engine.phases import READY, SENDING, STEPPING, UNRESET, UNSETTLED, Phase
from supersuit_next._engine.recovery import Supervisor
from supersuit_next._engine.scheduler import PendingStep
from supersuit_next._shard.commands import (
    NewGame,
    Step,
)

_DISABLED = AutoresetMode.DISABLED  # looking up a member of an enum is slow


class StepLoop(ABC):
    """The part of an `Engine` that steps and resets. It refuses any call that `phases` forbids.

    Attributes:
        spec: What copy 0 says about itself.
        batcher: It also knows the autoreset mode in force, and what the last call did.
        calls: How many calls have begun to step, reset or load copies, whether or not they ended.
        last_frames: By copy: the last frame of the first game that has ended since `send`, for the
            copies given to `film`. If `render` raised, it is the error.
    """

    def __init__(
        self,
        supervisor: Supervisor,
        spec: CopySpec,
        settings: Settings,
        layout: Layout,
        buffers: Buffers,
    ) -> None:
        self._supervisor, self._scheduler = supervisor, supervisor.scheduler
        self.spec, self.settings, self.layout, self._buffers = spec, settings, layout, buffers
        self.phase, self.calls = UNSETTLED, 0
        self.last_frames: dict[int, Any] = {}
        self._everyone = range(layout.num_copies)
        self.episodes = Episodes(layout.num_copies, settings)
        self._writers = [
            ActionWriter(team, arrays.actions, arrays.acts_next)
            for team, arrays in zip(layout.teams, buffers.teams, strict=True)
        ]
        self._checker = Checker(layout, buffers) if settings.check else None
        kind = MoveLog if self.spec.turn_based else Batcher
        self.batcher: Batcher = kind(layout, buffers, settings, self.episodes)
        self._finished: list[PendingStep] = []  # over, but not yet returned
        self._sent: set[int] = set()  # the copies that `send` took and `recv` has not returned

    def send(
        self,
        actions: Sequence[Any],
        rows: Sequence[Index] | None = None,
        copies: Sequence[int] | None = None,
    ) -> None:
        """Start a step with each team's actions: of all copies in lockstep, or of these singly."""
        groups: Iterable[tuple[int, Sequence[int]]]
        if copies is None:
            self.require("step", phases.STEP_ASYNC)
            groups = enumerate(self._scheduler.shards)
        else:
            self.require_idle("send actions", copies, phases.SEND)
            if self.spec.lockstep:
                raise VecEnvValueError(
                    "send() steps each copy by itself, but this BatchedEnv has lockstep=True. Use "
                    "step(), or step_async() and step_wait()."
                )
            shards = self._scheduler.by_shard(copies)
            groups = [(shard, range(copy, copy + 1)) for shard, own in shards for copy in own]
        for team, writer in enumerate(self._writers):
            writer.write(actions[team], ALL if rows is None else rows[team])
        if self._checker or self.batcher.mode is _DISABLED:
            self._check_step(self._everyone if copies is None else copies)
        self.calls += 1
        self.phase, self.last_frames = UNSETTLED, {}
        self._submit(groups)
        if copies:
            self._sent.update(copies)
        self.phase = STEPPING if copies is None else SENDING if self._sent else READY

    def write_actions(self, actions: Any, rows: Index) -> None:
        """Check and keep the actions of some of the only team's rows, for `step_some`."""
        self._writers[0].write(actions, rows)

    def step_some(self, copies: list[int]) -> list[Batch]:
        """Step these copies with the actions that have been written, and wait for them alone."""
        self.require_idle("step", copies, phases.SEND)
        if self._checker:
            self._checker.before_step(copies)
        self.calls += 1
        self.phase = UNSETTLED
        steps = self._submit(self._scheduler.by_shard(copies))
        for step in steps:
            while step not in self._finished:
                self._take_answers(block=True)
            self._finished.remove(step)
        return self._collect(steps, copies, stepped=True)

    def recv(self, num_copies: int | None = WHOLE_STEP) -> list[Batch]:
        """Wait for a whole step, or for so many single copies. None is all that are ready."""
        if num_copies == WHOLE_STEP:
            self.require("collect a step", phases.STEP_WAIT)
            self.calls += 1
            return self._collect(self._wait_for(len(self._scheduler.shards)), None, stepped=True)
        self.require("receive", phases.RECV)
        if len(self._sent) < (num_copies or 1):
            raise VecEnvStateError(
                f"Cannot receive {num_copies or 1} copies, as {len(self._sent)} are stepping. Call "
                "send() first."
            )
        self.calls += 1
        steps = self._wait_for(num_copies)
        copies = sorted(step.copies[0] for step in steps)
        self._sent.difference_update(copies)
        return self._collect(steps, copies, stepped=True)

    def reset(
        self, seed: Any, options: Any, masks: Sequence[NDArray[np.bool_]] | None = None
    ) -> list[Batch]:
        """Reset every copy, or those that `masks`, one for each team, select."""
        copies: Sequence[int] = self._everyone
        self.require("reset", phases.RESET)
        if masks is not None and not all(mask.all() for mask in masks):
            self.require("reset only some copies", phases.RESET_SOME)
            in_game = [team.in_game for team in self._buffers.teams]
            copies = copies_to_reset(masks, in_game, len(self._everyone))
        plans = self.episodes.plan_reset(copies, seed, options)
        self._check_sendable([plan.options for plan in plans.values()])
        self.calls += 1
        if self.phase not in phases.AT_REST:
            self._settle()
            plans = self.episodes.plan_reset(copies, seed, options)
        self.phase = UNSETTLED
        if len(copies) < len(self._everyone) and self.batcher.mode is not _DISABLED:
            self.batcher.resets_partly = True
        for shard, own in (groups := self._scheduler.by_shard(copies)):
            self._submit_resets(PendingStep(shard, own), {copy: plans[copy] for copy in own})
        batches = self._collect(self._wait_for(len(groups)), None, stepped=False)
        for kept in self._scheduler.masks.values():
            kept.note_reset(copies)
        return batches

    def _submit(self, groups: Iterable[tuple[int, Sequence[int]]]) -> list[PendingStep]:
        steps = []
        for shard, own in groups:
            steps.append(step := PendingStep(shard, own))
            if self._supervisor.rebuilt:
                self._supervisor.submit_step(step, own)
            else:
                self._scheduler.submit(shard, Step(own), step)
        return steps

    def _wait_for(self, count: int | None) -> list[PendingStep]:
        """Take `count` finished steps. With None, wait for one, and take all that are finished."""
        self.phase = UNSETTLED
        finished = self._finished
        self._take_answers(block=count is not None and len(finished) < count)
        while len(finished) < (1 if count is None else count):
            self._take_answers(block=True)
        taken = finished[:count]
        del finished[:count]
        return taken

    def _take_answers(self, *, block: bool) -> None:
        """Take the answers that have come. Each step then gets its next command, or is finished."""
        answered = self._scheduler.answered
        self._scheduler.poll(block=block and not answered)
        while answered:
            step = answered.popleft()
            if step.failed:
                self._supervisor.recover(step)
            if step.due:
                due, step.due = [copy for copy in step.due if copy not in step.errors], []
                self._submit_resets(
                    step, {copy: self.episodes.plan_autoreset(copy) for copy in due}
                )
            if not step.waiting:
                if step.errors:
                    self.episodes.skip_seeds(step.errors)
                for reply in step.replies:
                    if reply.values:
                        self.last_frames = reply.values | self.last_frames
                    if reply.began:
                        self.episodes.begin(reply.began, reply.seeds, step.plans)
                self._finished.append(step)

    def _submit_resets(self, step: PendingStep, plans: dict[int, NewGame]) -> None:
        if self._supervisor.rebuilt:
            self._supervisor.reseed(step, plans)
        self._scheduler.submit_resets(step, plans)

    def _collect(
        self, steps: list[PendingStep], copies: list[int] | None, *, stepped: bool
    ) -> list[Batch]:
        if len(steps) > 1:
            steps.sort(key=lambda step: step.copies[0])  # so that timing changes no order of keys
        batches = self.batcher.collect(steps, copies, self.action_masks, stepped=stepped)
        if self._checker:
            touched = [copy for step in steps for copy in step.copies]
            has_finals = stepped and self.batcher.mode is AutoresetMode.SAME_STEP
            self._checker.after(touched, stepped=stepped, has_finals=has_finals)
        self.phase = SENDING if self._sent else READY
        return batches

    def _check_step(self, copies: Sequence[int]) -> None:
        """Refuse a step in which nobody would play, and the actions that `check=True` finds."""
        if self.batcher.mode is _DISABLED and copies:
            pairs = zip(self.layout.teams, self._buffers.teams, strict=True)
            if not any(arrays.in_game[team.row_numbers(copies)].any() for team, arrays in pairs):
                which = "" if len(copies) == len(self._everyone) else " that was sent"
                raise VecEnvStateError(
                    f"Cannot step, because every copy{which} has finished and autoreset is "
                    'disabled. Call reset(), or reset(options={"reset_mask": rows}).'
                )
        if self._checker:
            self._checker.before_step(copies)

    def require(self, doing: str, allowed: Sequence[Phase]) -> None:
        """Raise unless the vector env is in a phase that this row of the table allows."""
        if self.phase not in allowed:
            raise VecEnvStateError(f"Cannot {doing}, because {self.phase.value}.")

    def require_idle(
        self, doing: str, copies: Iterable[int], allowed: Sequence[Phase] = phases.READ_ROWS
    ) -> None:
        """Raise unless the copies' rows hold the results that the caller last got."""
        self.require(doing, allowed)
        if self._sent and (busy := self._sent.intersection(copies)):
            raise VecEnvStateError(
                f"Cannot {doing}, because recv() has not yet returned {name_copies(sorted(busy))}."
            )

    def finish_steps(self) -> None:
        """End any step that is under way, or has failed. The copies then need a reset."""
        if self.phase not in phases.AT_REST:
            self._settle()

    def _settle(self) -> None:
        """End whatever is under way, and rebuild what is lost. The copies then need a reset."""
        if self.phase is not UNSETTLED:
            with suppress(VecEnvError):  # steps run to their end, so random streams stay the same
                self._wait_for(len(self._sent or self._scheduler.shards))
        self.phase, self._finished, self._sent = UNSETTLED, [], set()
        self._supervisor.settle()
        self._configure()
        self.phase = UNRESET

    @abstractmethod
    def action_masks(self, team: int, copies: Sequence[int]) -> NDArray[np.bool_]:
        """The legal actions of a team's rows."""

    @abstractmethod
    def _configure(self) -> None:
        """Tell every shard the rules that are now in force."""

    @abstractmethod
    def _check_sendable(self, value: Any) -> None:
        """Refuse now what would fail after some workers had been sent their share."""
