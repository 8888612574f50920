"""The engine under every vector env: how it starts and closes, and what it does between steps."""

from __future__ import annotations

import os
import weakref
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode
from numpy.typing import NDArray

from supersuit_next._backends.protocol import Backend
from supersuit_next._backends.wire import dump_for_worker
from supersuit_next._core.batch import ALL, Batch
from supersuit_next._core.buffers import Buffers, buffer_size
from supersuit_next._core.errors import VecEnvError, VecEnvValueError
from supersuit_next._core.layout import (
    CopySpec,
    Layout,
    TeamRule,
    make_layout,
)
from supersuit_next._core.limits import check_fits
from supersuit_next._core.options import AutoresetOptions, Settings, read_options
from supersuit_next._core.states import State
from supersuit_next._core.writers import pad
from supersuit_next._engine import phases
from supersuit_next._engine.episodes import inherited_options
from supersuit_next._engine.masks import TeamMasks, too_late
from supersuit_next._engine.phases import CLOSED, FORKED, READY, UNRESET, UNSETTLED
from supersuit_next._engine.recovery import Done, GameRecord, Supervisor
from supersuit_next._engine.step_loop import StepLoop
from supersuit_next._envs.factories import Factory
from supersuit_next._shard import edits, queries
from supersuit_next._shard.commands import (
    Apply,
    Clear,
    Command,
    Configure,
    Query,
    Reach,
)

CLOSE_TIMEOUT = 5.0

_with_workers: weakref.WeakSet[Engine] = weakref.WeakSet()


class Engine(StepLoop):
    """Owns the copies of one vector env. It is a `Stepper`, whose steps are in `StepLoop`.

    Saving is left to its one subclass, `ResumableEngine` of `_resume/engine.py`.

    Args:
        can_rebuild: False if a factory only hands over an instance that the user holds.

    Attributes:
        options: The options as the user gave them, and those that the factories passed on.
        local: The one shard, if the copies are in this process.
        suspended: Whether it is inside `autoreset_suspended`.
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
        self.can_rebuild, self.suspended = can_rebuild, False
        self._filmed: dict[object, frozenset[int]] = {}  # by whoever asked
        supervisor = Supervisor(backend, {**options, "teams": teams})
        self._finalizer = weakref.finalize(self, _close_quietly, supervisor, os.getpid())
        try:
            supervisor.follow(read_options(options))
            specs = supervisor.workers.build_all(factories)
            self.options = {**inherited_options(specs), **options}
            settings = read_options(self.options)
            layout, buffers = _allocate(backend, specs, settings)
            super().__init__(supervisor, specs[0], settings, layout, buffers)
            supervisor.follow(settings)
            supervisor.launch(self.spec, buffers, self.episodes)
            supervisor.record = self._start_recording() if settings.resumable else None
            self._configure()
        except BaseException:
            self._finalizer()
            raise
        self.phase = UNRESET
        if self.local:  # the env may live on, as a factory's one-copy vector env's does
            self._finalizer.detach()
        else:
            _with_workers.add(self)

    @property
    def buffers(self) -> Buffers:
        """The rows. They are given up at `close`."""
        if self.phase is CLOSED:
            self.require("read its rows", phases.OPEN)
        return self._buffers

    @property
    def is_edited(self) -> bool:
        """Whether `set_attribute` or `call` has changed a copy that could be rebuilt."""
        return bool(self._supervisor.edits.edited)

    def apply(
        self,
        doing: str,
        query: Query,
        copies: Sequence[int],
        reach: Reach = Reach.LOOK,
        done: Done | None = None,
    ) -> tuple[Any, ...]:
        """Call `query` on each of the copies, in the process that holds it."""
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
        with self._between_steps(doing, copies):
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

    def action_masks(
        self, team: int, copies: Sequence[int], final: bool = False
    ) -> NDArray[np.bool_]:
        """The legal actions of a team's rows. From now on they come with every result.

        With `final`, a row that was just truncated gets the mask of its last observation.
        """
        self.require_idle("read the action masks", copies)
        if team not in (stores := self._scheduler.masks):
            stores[team] = TeamMasks(self.layout.teams[team], len(self._everyone))
            with self._between_steps("read the action masks", self._everyone):
                self._configure()
        if final:
            arrays, rows = self.buffers.teams[team], self.layout.teams[team].row_numbers(copies)
            return stores[team].with_final(copies, arrays.needs_bootstrap(rows))
        return stores[team].current.read(copies)

    def last_mask(self, team: int, row: int) -> NDArray[np.bool_]:
        """The mask of the last observation of a row that was just truncated."""
        self.action_masks(team, ())  # which turns them on
        if not self.buffers.teams[team].truncated[row]:  # its game has moved on
            raise too_late()
        width = len(self.layout.teams[team].agents)
        return self._scheduler.masks[team].final.read_row(*divmod(row, width))

    def has_masks_on(self, team: int) -> bool:
        """Whether the team's masks have been asked for, and so come with every result."""
        return team in self._scheduler.masks

    def set_autoreset_options(self, options: AutoresetOptions) -> None:
        """Use these options for every autoreset that starts from now on."""
        self._check_sendable(None if callable(options) else options)
        with self._between_steps("set autoreset options", self._everyone):
            self.episodes.set_autoreset_options(options)
            self._configure()
        self.options["autoreset_options"] = options

    def film(self, owner: object, copies: frozenset[int]) -> None:
        """Render these copies as their games end, in place of those that `owner` last named."""
        if self._filmed.get(owner, frozenset()) != copies:
            with self._between_steps("render", self._everyone):
                self._filmed[owner] = copies
                self._configure()

    @contextmanager
    def autoreset_suspended(self) -> Iterator[None]:
        """Drop every game, and leave each copy as padding until it is reset."""
        self.require("suspend autoreset", phases.RESET)
        self.calls += 1
        try:
            self.finish_steps()
            self.phase, self.batcher.mode = UNSETTLED, AutoresetMode.DISABLED
            self._configure()
            self._supervisor.run(self._everyone, Clear)
            self.phase, self.suspended = READY, True
            yield
        finally:
            self.batcher.mode, self.suspended = self.settings.autoreset_mode, False
            if self.phase in phases.OPEN:
                # If it is not at rest, the next call settles it, which also configures the shards.
                at_rest, self.phase = self.phase is READY, UNSETTLED
                if at_rest:
                    self._configure()
                    self.phase = UNRESET

    @abstractmethod
    def identity(self) -> State:
        """What a vector env must share with this one to load its state."""

    @abstractmethod
    def save(self) -> State:
        """All that `load` needs. It holds views, so must be packed before the next call."""

    @abstractmethod
    def load(self, state: State, *, truncate: bool) -> list[Batch]:
        """Go on from what `save` gave, once it has been checked to fit this engine."""

    def close(self, timeout: float | None, *, terminate: bool = False) -> None:
        """Close every copy once, and free everything. A second call ends an interrupted one."""
        phase, self.phase = self.phase, CLOSED
        self._writers, self._checker = [], None
        self.batcher.release()
        vars(self).pop("_buffers", None)
        if self.local or self in _with_workers:
            self._supervisor.close(timeout, settled=phase in phases.AT_REST, terminate=terminate)
        self._finalizer.detach()

    @abstractmethod
    def _start_recording(self) -> GameRecord:
        """The record of every game, which `resumable=True` asks for."""

    def _configure(self) -> None:
        options, masked = self.episodes.listed_options(), list(self._scheduler.masks)
        filmed = frozenset[int]().union(*self._filmed.values())
        self._supervisor.configure = Configure(
            self.layout, self.batcher.mode, options, masked, self.settings.resumable, filmed
        )
        self._supervisor.run(self._everyone, lambda own: self._supervisor.configure)

    def _require_whole_batches(self, doing: str, values: Mapping[int, Any]) -> None:
        """Refuse to treat the copies of a `BatchedEnv` differently."""
        alike = len(values) == len(self._everyone) and len({*map(id, values.values())}) == 1
        if self.spec.batched and values and not alike:
            raise VecEnvValueError(
                f"Cannot {doing} for some copies and not others, because a BatchedEnv is one "
                "object for many copies. Leave out copies= and per_copy=, or give single copies "
                "their values in the options of their resets."
            )

    def _check_sendable(self, value: Any) -> None:
        if not self.local:
            dump_for_worker(value)

    @contextmanager
    def _between_steps(self, doing: str, copies: Iterable[int]) -> Iterator[None]:
        """Do something between steps. An error that loses no copy leaves the games as they are."""
        self.require(doing, phases.REACH_COPIES)
        if self.phase is UNSETTLED:
            self._settle()
        phase, self.phase = self.phase, UNSETTLED
        # A step may take several commands, and nothing may come between them.
        busy = self._sent.intersection(copies)
        while busy and not busy.issubset(step.copies[0] for step in self._finished):
            self._take_answers(block=True)
        try:
            yield
        except (VecEnvError, Warning):
            if not self._supervisor.workers.lost:
                self.phase = phase
            raise
        self.phase = phase


def _allocate(
    backend: Backend, specs: list[CopySpec], settings: Settings
) -> tuple[Layout, Buffers]:
    """Lay out the rows of these copies, and make the buffers that hold them."""
    same_step = settings.autoreset_mode is AutoresetMode.SAME_STEP
    layout = make_layout(
        specs,
        keeps_final_obs=same_step,
        old_names=settings.old_names,
        finish=settings.finish,
        team_reward=settings.team_reward,
    )
    check_fits(buffer_size(layout))
    buffers = backend.allocate(layout)
    for which, leaf in enumerate(layout.state.leaves if layout.state else ()):
        pad(leaf, buffers.final_state[which], ALL)
    return layout, buffers


def _close_quietly(supervisor: Supervisor, owner: int) -> None:
    if owner == os.getpid():
        with suppress(VecEnvError):
            supervisor.close(CLOSE_TIMEOUT, settled=False)


def _disown_all() -> None:
    """In a forked child: leave the workers, and the memory shared with them, to the parent."""
    for engine in _with_workers:
        if engine.phase in phases.OPEN:
            engine.phase = FORKED
    _with_workers.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown_all)
