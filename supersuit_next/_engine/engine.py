"""The order of calls: what may happen now, and how a step flows from actions to batches."""

from __future__ import annotations

import os
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode
from numpy.typing import NDArray

from supersuit_next._backends.protocol import Backend
from supersuit_next._backends.wire import dump_for_worker
from supersuit_next._core.batch import ALL, WHOLE_STEP, Batch, Index
from supersuit_next._core.buffers import Buffers, buffer_size
from supersuit_next._core.errors import VecEnvError, VecEnvStateError, VecEnvValueError
from supersuit_next._core.layout import (
    CopySpec,
    TeamRule,
    copies_to_reset,
    make_layout,
    name_copies,
)
from supersuit_next._core.limits import check_fits
from supersuit_next._core.options import AutoresetOptions, read_options
from supersuit_next._core.states import State
from supersuit_next._core.writers import pad
from supersuit_next._engine import phases
from supersuit_next._engine.actions import ActionWriter
from supersuit_next._engine.batches import Batcher, MoveLog
from supersuit_next._engine.check import Checker
from supersuit_next._engine.episodes import Episodes, inherited_options
from supersuit_next._engine.masks import MaskStore
from supersuit_next._engine.phases import READY, SENDING, STEPPING, UNRESET, UNSETTLED, Phase
from supersuit_next._engine.recovery import Done, Supervisor
from supersuit_next._engine.scheduler import PendingStep
from supersuit_next._envs.factories import Factory
from supersuit_next._resume import saving
from supersuit_next._shard import edits, queries
from supersuit_next._shard.commands import (
    Apply,
    Clear,
    Command,
    Configure,
    GetCarryOver,
    GetState,
    NewGame,
    Query,
    Reach,
    SetCarryOver,
    Step,
)

CLOSE_TIMEOUT = 5.0

_with_workers: weakref.WeakSet[Engine] = weakref.WeakSet()


class Engine:
    """Steps the copies of one vector env, and returns a batch per team. It is a `Stepper`.

    Args:
        can_rebuild: False if a factory only hands over an instance that the user holds.

    Attributes:
        options: The options as the user gave them, and those that the factories passed on.
        spec: What copy 0 says about itself.
        local: The one shard, if the copies are in this process.
        batcher: It also knows the mode in force, and what the last call did.
        calls: How many calls have begun to step, reset or load copies, whether or not they ended.
        suspended: Whether it is inside `autoreset_suspended`.
        last_frames: By copy: the last frame of the first game that has ended since `send`, for the
            copies given to `film`. If `render` raised, it is the error.
    """

    def __init__(
        self,
        backend: Backend,
        factories: Sequence[Factory],
        options: Mapping[str, Any],
        teams: TeamRule | None = None,
        *,
        can_rebuild: bool = True,
    ) -> None:
        self.local = backend.shard
        self.num_workers = 0 if self.local else len(backend.shards)
        self._supervisor = Supervisor(backend, {**options, "teams": teams}, can_rebuild)
        self._scheduler = self._supervisor.scheduler
        self._finalizer = weakref.finalize(self, _close_quietly, self._supervisor, os.getpid())
        self.phase, self.suspended, self.calls = UNSETTLED, False, 0
        self._filmed: dict[object, frozenset[int]] = {}  # by whoever asked
        self.last_frames: dict[int, Any] = {}
        try:
            self._supervisor.follow(read_options(options))
            self._launch(backend, self._supervisor.build(factories), options)
        except BaseException:
            self._finalizer()
            raise
        self.phase = UNRESET
        if self.local:  # the env may live on, as a factory's one-copy vector env's does
            self._finalizer.detach()
        else:
            _with_workers.add(self)

    def _launch(self, backend: Backend, specs: list[CopySpec], options: Mapping[str, Any]) -> None:
        self.spec = specs[0]
        self.options = {**inherited_options(specs), **options}
        self.settings = settings = read_options(self.options)
        same_step = settings.autoreset_mode is AutoresetMode.SAME_STEP
        self.layout = layout = make_layout(
            specs, keeps_final_obs=same_step, old_names=settings.old_names
        )
        self._everyone = range(layout.num_copies)
        self.episodes = Episodes(layout.num_copies, settings)
        check_fits(buffer_size(layout))
        self._buffers = buffers = backend.allocate(layout)
        for which, leaf in enumerate(layout.state.leaves if layout.state else ()):
            pad(leaf, buffers.final_state[which], ALL)
        self._writers = [
            ActionWriter(team, arrays.actions, arrays.acts_next)
            for team, arrays in zip(layout.teams, buffers.teams, strict=True)
        ]
        self._checker = Checker(layout, buffers) if settings.check else None
        kind = MoveLog if self.spec.turn_based else Batcher
        self.batcher: Batcher = kind(layout, buffers, settings, self.episodes)
        self._landed: deque[PendingStep] = deque()  # over, but not yet returned
        self._out: set[int] = set()  # the copies that `send` took and `recv` has not returned
        self._supervisor.follow(settings)
        self._supervisor.launch(buffers, self.episodes)
        self._configure()

    @property
    def buffers(self) -> Buffers:
        """The rows. They are given up at `close`."""
        if self.phase is Phase.CLOSED:
            self.require("read its rows", phases.OPEN)
        return self._buffers

    @property
    def is_edited(self) -> bool:
        """Whether `set_attribute` or `call` has changed a copy that could be rebuilt."""
        return bool(self._supervisor.edits.edited)

    # Stepping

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
        if self._checker or self.batcher.mode is AutoresetMode.DISABLED:
            self._check_step(self._everyone if copies is None else copies)
        self.calls += 1
        self.phase, self.last_frames = UNSETTLED, {}
        self._submit(groups)
        self._out.update(copies or ())
        self.phase = STEPPING if copies is None else SENDING if self._out else READY

    def write_actions(self, actions: Any, rows: Index) -> None:
        """Judge and keep the actions of some of the only team's rows, for `step_some`."""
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
            while step not in self._landed:
                self._advance(block=True)
            self._landed.remove(step)
        return self._collect(steps, copies, stepped=True)

    def recv(self, num_copies: int | None = WHOLE_STEP) -> list[Batch]:
        """Wait for a whole step, or for so many single copies. None is all that are ready."""
        if num_copies == WHOLE_STEP:
            self.require("collect a step", phases.STEP_WAIT)
            self.calls += 1
            return self._collect(self._land(len(self._scheduler.shards)), None, stepped=True)
        self.require("receive", phases.RECV)
        if len(self._out) < (num_copies or 1):
            raise VecEnvStateError(
                f"Cannot receive {num_copies or 1} copies, as {len(self._out)} are stepping. Call "
                "send() first."
            )
        self.calls += 1
        steps = self._land(num_copies)
        copies = sorted(step.copies[0] for step in steps)
        self._out.difference_update(copies)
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
        if len(copies) < len(self._everyone) and self.batcher.mode is not AutoresetMode.DISABLED:
            self.batcher.resets_partly = True
        for shard, own in (groups := self._scheduler.by_shard(copies)):
            self._begin(PendingStep(shard, own), {copy: plans[copy] for copy in own})
        return self._collect(self._land(len(groups)), None, stepped=False)

    def _submit(self, groups: Iterable[tuple[int, Sequence[int]]]) -> list[PendingStep]:
        steps = []
        for shard, own in groups:
            steps.append(step := PendingStep(shard, own))
            if self._supervisor.stand_ins:
                self._supervisor.submit_step(step, own)
            else:
                self._scheduler.submit(shard, Step(own), step)
        return steps

    def _land(self, count: int | None) -> list[PendingStep]:
        """Wait until `count` steps are over and take those, or for one and take all that are."""
        self.phase = UNSETTLED
        landed = self._landed
        self._advance(block=count is not None and len(landed) < count)
        while len(landed) < (1 if count is None else count):
            self._advance(block=True)
        return [landed.popleft() for _ in range(len(landed) if count is None else count)]

    def _advance(self, *, block: bool) -> None:
        """Take the answers that have come. Each step then gets its next command, or has landed."""
        answered = self._scheduler.answered
        self._scheduler.poll(block=block and not answered)
        while answered:
            step = answered.popleft()
            if step.failed:
                self._supervisor.recover(step)
            if step.due:
                due, step.due = [copy for copy in step.due if copy not in step.errors], []
                self._begin(step, {copy: self.episodes.plan_autoreset(copy) for copy in due})
            if not step.waiting:
                if step.errors:
                    self.episodes.skip_seeds(step.errors)
                for reply in step.replies:
                    if reply.values:
                        self.last_frames = reply.values | self.last_frames
                    if reply.began:
                        self.episodes.begin(reply.began, reply.seeds, step.plans)
                self._landed.append(step)

    def _begin(self, step: PendingStep, plans: dict[int, NewGame]) -> None:
        if self._supervisor.stand_ins:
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
        self.phase = SENDING if self._out else READY
        return batches

    def _check_step(self, copies: Sequence[int]) -> None:
        if self.batcher.mode is AutoresetMode.DISABLED and copies:
            pairs = zip(self.layout.teams, self._buffers.teams, strict=True)
            if not any(arrays.in_game[team.row_numbers(copies)].any() for team, arrays in pairs):
                which = "" if len(copies) == len(self._everyone) else " that was sent"
                raise VecEnvStateError(
                    f"Cannot step, because every copy{which} has finished and autoreset is "
                    'disabled. Call reset(), or reset(options={"reset_mask": rows}).'
                )
        if self._checker:
            self._checker.before_step(copies)

    # Between steps

    def apply(
        self,
        doing: str,
        query: Query,
        copies: Sequence[int],
        reach: Reach = Reach.LOOK,
        done: Done | None = None,
    ) -> tuple[Any, ...]:
        """Call `query` once beside each of the copies."""
        self._check_sendable(query)
        return self.ask(doing, partial(Apply, query=query, reach=reach), copies, done)

    def ask(
        self,
        doing: str,
        make: Callable[[list[int]], Command],
        copies: Sequence[int],
        done: Done | None = None,
    ) -> tuple[Any, ...]:
        """The value that each of the copies gives for `make(the copies of its shard)`."""
        with self._aside(doing, copies):
            values = self._supervisor.run(dict.fromkeys(copies), make, done)
        return tuple(values[copy] for copy in copies)

    def call(self, name: str, args: Any, kwargs: Any, copies: Sequence[int]) -> tuple[Any, ...]:
        """Call a method of each of the copies."""
        self._require_whole_batches(f"call {name}", dict.fromkeys(copies))
        if not self._supervisor.keeps_edits:
            query = partial(queries.call, name, args, kwargs)
            return self.apply(f"call {name}", query, copies, Reach.ENV)
        watched = partial(edits.watch_call, name, args, kwargs)
        done = partial(self._supervisor.remember_call, name, args, kwargs)
        calls = self.apply(f"call {name}", watched, copies, Reach.ENV, done)
        return tuple(call.result for call in calls)

    def set_attribute(self, name: str, values: Mapping[int, Any]) -> None:
        """Give some copies a value each, or none of them if one lacks the attribute."""
        doing, copies = f"set {name}", list(values)
        self._require_whole_batches(doing, values)
        remember = partial(self._supervisor.remember_attribute, name, values)
        done = remember if self._supervisor.keeps_edits else None
        self.apply(doing, queries.CheckSettable(name), copies)
        self.apply(doing, edits.MakeEdits.setting(name, values), copies, Reach.ENV, done)

    def action_masks(self, team: int, copies: Sequence[int]) -> NDArray[np.bool_]:
        """The legal actions of a team's rows. From now on they come with every result."""
        self.require_idle("read the action masks", copies)
        if team not in (stores := self._scheduler.masks):
            stores[team] = MaskStore(self.layout.teams[team], len(self._everyone))
            with self._aside("read the action masks", self._everyone):
                self._configure()
        return stores[team].read(copies)

    def set_autoreset_options(self, options: AutoresetOptions) -> None:
        """Use these options for every autoreset that starts from now on."""
        self._check_sendable(None if callable(options) else options)
        with self._aside("set autoreset options", self._everyone):
            self.episodes.set_autoreset_options(options)
            self._configure()
        self.options["autoreset_options"] = options

    def film(self, owner: object, copies: frozenset[int]) -> None:
        """Render these copies as their games end, in place of those that `owner` last named."""
        if self._filmed.get(owner, frozenset()) != copies:
            with self._aside("render", self._everyone):
                self._filmed[owner] = copies
                self._configure()

    @contextmanager
    def autoreset_suspended(self) -> Iterator[None]:
        """Drop every game, and leave each copy as padding until it is reset."""
        self.require("suspend autoreset", phases.RESET)
        self.calls += 1
        try:
            if self.phase not in phases.AT_REST:
                self._settle()
            self.phase, self.batcher.mode = UNSETTLED, AutoresetMode.DISABLED
            self._configure()
            self._supervisor.run(self._everyone, Clear)
            self.phase, self.suspended = READY, True
            yield
        finally:
            self.batcher.mode, self.suspended = self.settings.autoreset_mode, False
            if self.phase in phases.OPEN:
                at_rest, self.phase = self.phase is READY, UNSETTLED  # settling sends the rules
                if at_rest:
                    self._configure()
                    self.phase = UNRESET

    def identity(self) -> State:
        """What a vector env must share with this one to load its state."""
        if not self.settings.resumable:
            how = "make_vec or sb3.make_vec, and " * self.settings.old_names
            raise VecEnvStateError(
                "This vector env does not record its games, so it can neither save nor load a "
                f"state. Make it with {how}resumable=True."
            )
        return saving.identity(self.layout, self.spec, self.settings)

    def save(self) -> State:
        """All that `load` needs. It holds views, so must be packed before the next call."""
        self.require("save the state", phases.SAVE)
        self._supervisor.edits.require_complete("save the state")
        carry_over = self.ask("save the state", GetCarryOver, self._everyone)
        journal = self._supervisor.journal
        assert journal is not None
        playing = [copy for copy in self._everyone if journal.starts[copy]]
        states = zip(playing, self.ask("save the state", GetState, playing), strict=True)
        journal.note_states({copy: state for copy, state in states if state is not None})
        return {
            "episodes": self.episodes.save(),
            "supervisor": self._supervisor.save(),
            "batcher": self.batcher.save(),
            "rows": self._buffers.save(),
            "autoreset_options": self.episodes.listed_options(),
            "carry_over": list(carry_over),
        }

    def load(self, state: State, *, truncate: bool) -> list[Batch]:
        """Go on from what `save` gave an engine of the same `identity`."""
        self.require("load a state", phases.RESET)
        if "counters" in state:
            if self.phase not in phases.AT_REST:
                self._settle()
            is_sticky = partial(queries.has_attribute, "agents_stick_apart")
            state = saving.from_version_1(state, self.apply("load", is_sticky, self._everyone))
        if not self._supervisor.can_rebuild:
            saving.require_no_other_edits(self._supervisor.edits, state["supervisor"]["edits"])
        options = state["autoreset_options"]
        if options is None and self.episodes.listed_options() is not None:
            raise VecEnvValueError(
                "The state was saved with a function for autoreset_options, which it cannot hold. "
                "Give this vector env that function first. Nothing was changed."
            )
        self.calls += 1
        if self.phase not in phases.AT_REST:
            self._settle()
        self.phase = UNSETTLED
        if options is not None:
            self.episodes.set_autoreset_options(options)
            self._configure()
        self.episodes.load(state["episodes"])
        self._buffers.load(state["rows"])
        replay = self._supervisor.load(state["supervisor"])
        if replay.failures and not truncate:
            raise saving.mismatch(replay.failures, self.spec)
        saved = state["carry_over"]
        self._supervisor.run(self._everyone, lambda own: SetCarryOver(own, [saved[c] for c in own]))
        step = PendingStep(0, self._everyone, replies=replay.last_replies(self.layout))
        batches = self.batcher.collect([step], None, self.action_masks, stepped=False)
        self.batcher.load(state["batcher"])
        self.phase = READY
        return batches

    def close(self, timeout: float | None, *, terminate: bool = False) -> None:
        """Close every copy once, and free everything. A second call ends an interrupted one."""
        phase, self.phase = self.phase, Phase.CLOSED
        self._writers, self._checker = [], None
        self.batcher.release()
        vars(self).pop("_buffers", None)
        if self.local or self in _with_workers:
            self._supervisor.close(timeout, settled=phase in phases.AT_REST, terminate=terminate)
        self._finalizer.detach()

    def require(self, doing: str, allowed: Sequence[Phase]) -> None:
        """Raise unless the vector env is in a phase that this row of the table allows."""
        if self.phase not in allowed:
            raise VecEnvStateError(f"Cannot {doing}, because {self.phase.value}.")

    def require_idle(
        self, doing: str, copies: Iterable[int], allowed: Sequence[Phase] = phases.READ_ROWS
    ) -> None:
        """Raise unless the copies' rows hold the results that the caller last got."""
        self.require(doing, allowed)
        if busy := self._out.intersection(copies):
            raise VecEnvStateError(
                f"Cannot {doing}, because recv() has not yet returned {name_copies(sorted(busy))}."
            )

    def _configure(self) -> None:
        options, masked = self.episodes.listed_options(), list(self._scheduler.masks)
        filmed = frozenset[int]().union(*self._filmed.values())
        self._supervisor.configure = Configure(
            self.layout, self.batcher.mode, options, masked, self.settings.resumable, filmed
        )
        self._supervisor.run(self._everyone, lambda own: self._supervisor.configure)

    def _require_whole_batches(self, doing: str, values: Mapping[int, Any]) -> None:
        alike = len(values) == len(self._everyone) and len({*map(id, values.values())}) == 1
        if self.spec.batched and values and not alike:
            raise VecEnvValueError(
                f"Cannot {doing} for some copies and not others, because a BatchedEnv is one "
                "object for many copies. Leave out copies= and per_copy=, or give single copies "
                "their values in the options of their resets."
            )

    def _check_sendable(self, value: Any) -> None:
        """Refuse now what would fail after some workers had been sent their share."""
        if not self.local:
            dump_for_worker(value)

    @contextmanager
    def _aside(self, doing: str, copies: Iterable[int]) -> Iterator[None]:
        """Do something between steps. An error that loses no copy leaves the games as they are."""
        self.require(doing, phases.REACH_COPIES)
        if self.phase is UNSETTLED:
            self._settle()
        phase, self.phase = self.phase, UNSETTLED
        # A step may take several commands, and nothing may come between them.
        busy = self._out.intersection(copies)
        while busy and not busy.issubset(step.copies[0] for step in self._landed):
            self._advance(block=True)
        try:
            yield
        except (VecEnvError, Warning):
            if not self._supervisor.lost:
                self.phase = phase
            raise
        self.phase = phase

    def _settle(self) -> None:
        """Bring every copy to rest, whatever is under way or went wrong."""
        if self.phase is not UNSETTLED:
            with suppress(VecEnvError):  # steps run to their end, so random streams stay the same
                self._land(len(self._out or self._scheduler.shards))
        self.phase, self._landed, self._out = UNSETTLED, deque(), set()
        self._supervisor.settle()
        self._configure()
        self.phase = UNRESET


def _close_quietly(supervisor: Supervisor, owner: int) -> None:
    if owner == os.getpid():
        with suppress(VecEnvError):
            supervisor.close(CLOSE_TIMEOUT, settled=False)


def _disown_all() -> None:
    """In a forked child: leave the workers, and the memory shared with them, to the parent."""
    for engine in _with_workers:
        if engine.phase in phases.OPEN:
            engine.phase = Phase.FORKED
    _with_workers.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown_all)
