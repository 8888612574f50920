"""Keeping every copy in being: building them, replacing lost ones, and closing them."""

import logging
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, TypeAlias

from supersuit_next._backends.protocol import Backend, worker_error
from supersuit_next._backends.wire import dump_for_worker
from supersuit_next._core.buffers import Buffers, Part
from supersuit_next._core.copying import own_copy
from supersuit_next._core.errors import EnvError, StepTimeoutError, VecEnvError, WorkerError, notify
from supersuit_next._core.layout import CopySpec, check_same, name_copies
from supersuit_next._core.options import Settings
from supersuit_next._core.pickling import Pickled
from supersuit_next._core.seeds import mix
from supersuit_next._core.states import State
from supersuit_next._engine.episodes import Episodes
from supersuit_next._engine.scheduler import Job, PendingStep, Scheduler
from supersuit_next._envs.building import BUILD_OPTIONS
from supersuit_next._envs.factories import Factory
from supersuit_next._resume.edit_log import EditLog
from supersuit_next._resume.journal import Journal
from supersuit_next._resume.replay import Make, Replay
from supersuit_next._shard import commands as cmd, edits, queries
from supersuit_next._shard.commands import Command, NewGame, Reply
from supersuit_next._shard.edits import Called, Edit, Effect

logger = logging.getLogger("supersuit_next")

Done: TypeAlias = Callable[[Mapping[int, Any]], None]

_CURE = 'reset() rebuilds the lost copies, and on_failure="restart" does so without an error.'
_OLD_CURE = "reset() rebuilds the lost copies."  # SuperSuit's names take no options


class Supervisor:
    """The one owner of all that is known about lost copies.

    A healthy step comes here only with restarts or `resumable`, to be noted for a later loss.

    A copy is first `lost`, then is rebuilt and becomes one of the `stand_ins`. A step of a stand-in
    cuts its old game short, on the last good rows. Its first reset makes it a copy like any other.
    With a journal, a stand-in in which the old game replays is at once a copy like any other.

    Attributes:
        journal: None unless the vector env is resumable.
    """

    configure: cmd.Configure  # the latest, which any new worker gets too
    _buffers: Buffers
    _episodes: Episodes

    def __init__(self, backend: Backend, options: Mapping[str, Any], can_rebuild: bool) -> None:
        self._backend, self.can_rebuild = backend, can_rebuild
        self._options = {name: options[name] for name in BUILD_OPTIONS if name in options}
        self.scheduler = Scheduler(backend, None, self._note)
        self._faults: list[tuple[VecEnvError, Sequence[int]]] = []  # not yet counted or raised
        self._count = 0  # of the restarts so far
        self.lost: set[int] = set()
        self.stand_ins: set[int] = set()
        self._unreported: set[int] = set()  # no result has said `infos["restarted"]` yet
        self._warm: set[int] = set()  # reset just for a call, which few envs can answer before
        self._dead_shards: set[int] = set()
        self._times_lost: dict[int, int] = {}
        # A worker may die halfway through a row, so the rows cannot be their own backup.
        self._last_good: Buffers | None = None
        self.edits = EditLog()
        self.journal: Journal | None = None
        self._replaying: set[int] = set()
        self._lost_at: dict[int, int] = {}  # the journal's `entries`, when the copy was last lost
        self._launched = self._closed = False

    def follow(self, settings: Settings) -> None:
        """Take the timeout and the rules for restarts from these settings."""
        self._restarts, self._resumable = settings.on_failure == "restart", settings.resumable
        self.scheduler.tells_all = self._restarts or self._resumable
        self._most, self._old_names = settings.max_restarts, settings.old_names
        self.scheduler.step_timeout = settings.step_timeout

    def build(self, factories: Sequence[Factory]) -> list[CopySpec]:
        """Build every copy for the first time, unless the first few show that they will not fit."""
        shards = self._backend.shards
        self._factories: list[Any] = [factories[own.start : own.stop] for own in shards]
        if self._backend.shard is None:  # as they are now, whatever happens to a config later
            self._factories = [Pickled(dump_for_worker(f, factory=True)) for f in self._factories]
        specs: dict[int, CopySpec] = {}
        groups: Sequence[tuple[int, Sequence[int]]] = list(enumerate(shards))
        while groups:
            specs |= self._build(groups)
            groups, self.lost = self.scheduler.by_shard(sorted(self.lost)), set()
        self._spec = specs[0]
        return [specs[copy] for copy in sorted(specs)]

    def launch(self, buffers: Buffers, episodes: Episodes) -> None:
        """Learn what the engine has made of the specs."""
        self._buffers, self._episodes, self._launched = buffers, episodes, True
        self.journal = Journal(buffers, self.edits) if self._resumable else None

    def run(self, copies: Iterable[int], make: Make, done: Done | None = None) -> dict[int, Any]:
        """Send `make(its copies)` to each shard, and return the values, or raise the first error.

        Copies that are lost and restarted meanwhile get the command again. `done` is told of each
        copy's value once, even if another copy failed.
        """
        values: dict[int, Any] = {}
        copies = list(copies)
        while copies:
            commands = [(shard, make(own)) for shard, own in self.scheduler.by_shard(copies)]
            jobs = self._send([*self._warm_ups(commands), *commands])
            rebuilt = self._repair()
            answered = _values(jobs[-len(commands) :])
            values |= answered
            if done:
                done({copy: value for copy, value in answered.items() if copy not in rebuilt})
            _check(jobs)
            copies = [copy for copy in copies if copy in rebuilt]
        return values

    @property
    def keeps_edits(self) -> bool:
        """Whether a copy may ever be rebuilt or loaded, and so need its edits again."""
        return self._restarts or self._resumable or self._backend.shard is None

    def remember_attribute(self, name: str, values: Mapping[int, Any], took: Iterable[int]) -> None:
        """Have the successors of the copies that `took` their value get it too."""
        for copy, value in own_copy({copy: values[copy] for copy in took}).items():
            edit = Edit(name, (value,), None, self._episodes.numbers[copy] >= 0)
            if self.journal:
                self.journal.note_event(copy, edit)
            self.edits.add_attribute(copy, edit)

    def remember_call(self, name: str, args: Any, kwargs: Any, calls: Mapping[int, Called]) -> None:
        """Have the successors of the copies that a call changed get that call too."""
        if changed := {c: call for c, call in calls.items() if call.effect is not Effect.READ}:
            args, kwargs = own_copy((args, kwargs))
            made = {c: Edit(name, args, kwargs, self._episodes.numbers[c] >= 0) for c in changed}
            if self.journal:
                for copy, edit in made.items():
                    self.journal.note_event(copy, edit)
            self.edits.add_call({c: (made[c], x.effect, x.places) for c, x in changed.items()})

    def save(self) -> State:
        """The edits, the journal and what is known of lost copies, as plain data."""
        assert self.journal is not None
        edited = {c: [edit._asdict() for edit in self.edits.of(c)] for c in self.edits.edited}
        return {
            "stand_ins": self.stand_ins,
            "unreported": self._unreported,
            "times_lost": self._times_lost,
            "edits": edited,
            "journal": self.journal.save(),
        }

    def load(self, state: State) -> Replay:
        """Take what `save` gave, and bring the envs to the rows that have just been loaded."""
        assert self.journal is not None
        copies = list(range(self.configure.layout.num_copies))
        self.lost.update(self.edits.edited if self.can_rebuild else ())  # no edit can be undone
        self.edits.load({c: [Edit(**x) for x in own] for c, own in state["edits"].items()})
        self.journal.load(state["journal"])
        self._lost_at.clear()
        self._warm.clear()
        self._keep_rows(copies)
        while True:
            while self.lost:
                self._rebuild(sorted(self.lost), lambda built: None)
            replay = self._replay(copies)
            if not self.lost:
                break
            self.lost.update(self.edits.edited)  # a worker has died, so all begin again
        self.journal.forget(list(replay.failures))
        self.stand_ins, self._unreported = state["stand_ins"], state["unreported"]
        self._times_lost = state["times_lost"]
        for copy in replay.failures:
            self._times_lost[copy] = self._times_lost.get(copy, 0) + 1
        self.stand_ins.update(replay.failures)
        self._unreported.update(replay.failures)
        return replay

    def submit_step(self, step: PendingStep, copies: Sequence[int]) -> None:
        """Step copies that may include stand-ins."""
        standing = [copy for copy in copies if copy in self.stand_ins]
        self._report(step, standing)
        step.cut_short += standing
        if standing and self._last_good:  # without one, no stand-in has a game to cut short
            rows = self._last_good.snapshot(standing, Part.CURRENT)
            self.scheduler.submit(step.shard, cmd.CutShort(standing, rows), step)
            copies = [copy for copy in copies if copy not in self.stand_ins]
        if copies:
            self.scheduler.submit(step.shard, cmd.Step(copies), step)

    def reseed(self, step: PendingStep, plans: dict[int, NewGame]) -> None:
        """Give each stand-in a seed in place of the stream that its plan would continue."""
        self._report(step, plans)
        for copy in self.stand_ins.intersection(plans):
            if plans[copy].number:
                plans[copy] = plans[copy]._replace(seed=self._seed(copy, plans[copy].root))

    def recover(self, step: PendingStep) -> None:
        """Rebuild what the step's failed jobs lost, and send those copies their commands again.

        Other errors go into the step, so that the other copies can finish. A lost worker's is
        raised at once, unless restarts are on.
        """
        again: dict[int, Job] = {}
        for job in step.failed:
            answer, copies = job.answer, getattr(job.command, "copies", ())
            if isinstance(answer, WorkerError):
                again |= dict.fromkeys(copies, job)
            elif isinstance(answer, VecEnvError):
                step.errors[min(copies)] = answer
            for copy, error in answer.errors.items() if isinstance(answer, Reply) else ():
                if not self._is_restarted(error):
                    step.errors[copy] = error
                elif copy not in step.due:  # else its step is good, and only its autoreset failed
                    again[copy] = job
        step.failed = []
        self._repair()
        plans = {}
        for copy, job in again.items():
            if isinstance(job.command, cmd.Reset):
                # A worker that was killed once says nothing against the seed. An env that raised,
                # hung or crashed twice would probably do so again.
                plan = plans[copy] = step.plans[copy]
                killed = type(job.answer) is not StepTimeoutError and type(job.answer) is not Reply
                again_as_it_was = copy not in self.stand_ins or (
                    killed and copy not in step.restarted
                )
                if plan.seed is None or not again_as_it_was:
                    plans[copy] = plan._replace(seed=self._seed(copy, plan.root))
        self.submit_step(step, sorted(again.keys() - plans.keys()))
        self._report(step, plans)
        self.scheduler.submit_resets(step, plans)

    def settle(self) -> None:
        """After an error or an interrupt: end what is still running, and rebuild what is lost."""
        self._quiet()
        self._faults.clear()
        self._repair()
        self._unreported.clear()

    def close(self, timeout: float | None, *, settled: bool, terminate: bool = False) -> None:
        """Close every copy that can be reached, end the workers, then raise any copy's error."""
        if self._closed:
            return
        try:
            if terminate and self._backend.shard is None:
                for shard in self._alive():
                    self._backend.kill(shard)
                return
            if not settled:
                self._quiet()
            jobs = [self.scheduler.submit(shard, cmd.Close()) for shard in self._alive()]
            for job in self.scheduler.wait(jobs, math.inf if timeout is None else timeout):
                self._kill(job.shard, f"did not close its envs within {timeout:g} seconds")
        finally:
            self._backend.close()
            self._closed, self._last_good, self.journal = True, None, None
            vars(self).pop("_buffers", None)
        _check(jobs)

    def _note(self, job: Job) -> None:
        """Record what an answer says was lost or mended, and keep the rows that it wrote."""
        answer, command = job.answer, job.command
        if isinstance(answer, WorkerError) and job.shard not in self._dead_shards:
            self._lose(answer, answer.copies)
            # Last, so that an interrupt never leaves a dead shard with copies that seem sound.
            self._dead_shards.add(job.shard)
        if not isinstance(answer, Reply) or not isinstance(command, cmd.WritesRows | cmd.Build):
            return
        if self._replaying and not self._replaying.isdisjoint(command.copies):
            return
        for error in filter(self._is_restarted, dict.fromkeys(answer.errors.values())):
            self._lose(error, [copy for copy, own in answer.errors.items() if own is error])
        if isinstance(command, cmd.Build):
            return
        self.stand_ins.difference_update(answer.began)
        self.scheduler.tells_all = self._restarts or self._resumable or bool(self.stand_ins)
        if self.journal:
            self.journal.note(command, answer, self.configure.autoreset_options)
        if self._restarts or (self._last_good and self.stand_ins):
            self._keep_rows(list(answer.carried_out(command.copies)))
        else:
            self._last_good = None

    def _keep_rows(self, copies: list[int]) -> None:
        if copies:
            self._last_good = self._last_good or Buffers(self.configure.layout)
            self._last_good.restore(self._buffers.snapshot(copies, Part.CURRENT, shared=True))

    def _is_restarted(self, error: VecEnvError) -> bool:
        """Without restarts, an env that raises is kept. Bad data is never a reason for one."""
        return self._restarts and isinstance(error, EnvError)

    def _lose(self, error: VecEnvError, copies: Sequence[int]) -> None:
        self.lost.update(copies)
        self._faults.append((error, copies))

    def _repair(self) -> set[int]:
        """Rebuild and return the lost copies. Raise the fault if restarts are off or used up."""
        rebuilt: set[int] = set()
        while self.lost:
            copies = sorted(self.lost)
            self._rebuild(copies, partial(self._hand_over, copies))
            rebuilt.update(copies)
        return rebuilt

    def _rebuild(self, copies: list[int], prepare: Callable[[list[int]], None]) -> None:
        """Try once to build these lost copies. They stay lost unless `prepare` also goes well."""
        self._account()
        self.edits.require_complete(f"rebuild {name_copies(copies)}")
        specs = self._build(self.scheduler.by_shard(copies))
        for copy, spec in specs.items():
            check_same(self._spec, spec, copy)
        self._warm.difference_update(copies)
        if self._last_good:
            self._buffers.restore(self._last_good.snapshot(sorted(specs), Part.CURRENT))
        _check(self._send_to(sorted(specs), lambda own: self.configure))
        prepare(sorted(specs))
        newly_lost = {copy for _, taken in self._faults for copy in taken}
        self.lost = newly_lost.union(copies - specs.keys())

    def _build(self, groups: Sequence[tuple[int, Sequence[int]]]) -> dict[int, CopySpec]:
        """Replace dead workers, and return the specs of the copies built. The others are lost."""
        self._account()
        for shard in sorted(self._dead_shards):
            self.scheduler.fail(shard, self._error(shard, "was replaced"))
            self._backend.replace(shard)
            self._dead_shards.remove(shard)
        jobs = self._send(
            (i, cmd.Build(own, self._factories[i], self._options)) for i, own in groups
        )
        _check(jobs, excused=(WorkerError, EnvError) if self._restarts else ())
        specs = _values(jobs)
        self.lost.update(copy for _, own in groups for copy in own if copy not in specs)
        return specs

    def _hand_over(self, lost: list[int], built: list[int]) -> None:
        """Make the new envs stand-ins, with their edits and, if it can be done, their games."""
        had_games = set(built) - self.stand_ins
        self._times_lost |= {copy: self._times_lost.get(copy, 0) + 1 for copy in lost}
        self.stand_ins.update(lost)
        self._unreported.update(lost if self._restarts else ())
        self.scheduler.tells_all = True
        tried: list[int] = []
        if self.journal and self._restarts:
            # A game that is lost twice at the same moment would probably be lost there for ever.
            now = {copy: int(self.journal.entries[copy]) for copy in sorted(had_games)}
            tried = [copy for copy in now if self._lost_at.get(copy) != now[copy]]
            if self._spec.batched and self.edits.edited and tried != built:
                tried = []  # they share an env, which must get each edit once
            self._lost_at |= now
            failures = self._replay(tried).failures if tried else {}
            self.journal.forget(list(failures))
            for copy, reason in failures.items():
                logger.warning("The game of copy %d is cut short, since %s.", copy, reason)
            replayed = set(tried).difference(failures, *(taken for _, taken in self._faults))
            self.stand_ins -= replayed
            self._unreported -= replayed
        self._repeat_edits({copy: self.edits.of(copy) for copy in sorted({*built} - {*tried})})

    def _repeat_edits(self, by_copy: Mapping[int, list[Edit]]) -> None:
        """Give new envs these edits. Those that followed a reset may need one first."""

        def apply(query: cmd.Query, copies: Iterable[int], reach: cmd.Reach) -> dict[int, Any]:
            _check(jobs := self._send_to(copies, partial(cmd.Apply, query=query, reach=reach)))
            return _values(jobs)

        for after_reset in (False, True):
            own = {c: [x for x in by_copy[c] if x.after_reset == after_reset] for c in by_copy}
            own = {copy: each for copy, each in own.items() if each}
            if after_reset:
                cold = apply(partial(edits.need_a_game, own), own, cmd.Reach.LOOK)
                for copy in filter(cold.get, cold):
                    apply(self._warm_up(copy), [copy], cmd.Reach.COPY)
            apply(edits.MakeEdits(own), own, cmd.Reach.ENV)

    def _replay(self, copies: list[int]) -> Replay:
        journal = self.journal
        assert journal is not None
        self._last_good = self._last_good or Buffers(self.configure.layout)
        before = {copy: journal.edits_before(copy) for copy in copies}
        if self._spec.batched:  # the oldest game's events include those of the others
            oldest = max(copies, key=lambda copy: len(journal.events(copy)))
            before = dict.fromkeys(copies, before[oldest])
        self._repeat_edits(before)
        replay = Replay(journal, self._episodes, self._buffers, self._last_good, self._send_to)
        self._replaying = set(copies)
        try:
            # A game that ends in the replay must not be followed by the next.
            self._send_to(copies, lambda own: self.configure._replace(autoreset_options=None))
            replay.run(copies, share_an_env=self._spec.batched)
            self._send_to(copies, lambda own: self.configure)
        finally:
            self._replaying = set()
        return replay

    def _send_to(self, copies: Iterable[int], make: Make) -> list[Job]:
        groups = self.scheduler.by_shard(copies)
        return self._send((i, make(own)) for i, own in groups if i not in self._dead_shards)

    def _warm_ups(self, commands: Iterable[tuple[int, Command]]) -> Iterable[tuple[int, Command]]:
        """The commands that make the stand-ins among the copies of any `Apply` fit for it."""
        for shard, command in commands:
            copies = command.copies if isinstance(command, cmd.Apply) and self._last_good else ()
            for copy in sorted(self.stand_ins.intersection(copies) - self._warm):
                yield shard, cmd.Apply([copy], self._warm_up(copy), cmd.Reach.COPY)

    def _warm_up(self, copy: int) -> cmd.Query:
        """A query that resets a new env, in a game that nobody plays."""
        self._warm.add(copy)
        args = {"seed": self._seed(copy, self._episodes.roots[copy]), "options": None}
        return partial(queries.call, "reset", (), args)

    def _seed(self, copy: int, root: int) -> int:
        return mix(root, copy, "restart", self._times_lost.get(copy, 0))

    def _report(self, step: PendingStep, copies: Iterable[int]) -> None:
        step.restarted += self._unreported.intersection(copies)
        self._unreported.difference_update(step.restarted)

    def _account(self) -> None:
        """Count and log each new fault as a restart. Raise it if restarts are off or used up."""
        faults, self._faults = self._faults, []
        for error, copies in faults:
            if not self._restarts:
                cure = _OLD_CURE if self._old_names else _CURE
                error.args = (f"{error} {cure}",) if self._launched else error.args
                raise error
            if self._count >= self._most:
                cure = "mend the env, or raise max_restarts"
                error.args = (f"All {self._most} restarts are used up: {cure}. {error}",)
                raise error
            self._count += 1
            which = f"{self._count} of {self._most}, for {name_copies(copies)}"
            logger.warning("Restart %s. %s", which, str(error))

    def _send(self, commands: Iterable[tuple[int, Command]]) -> list[Job]:
        """Wait for the answers. Without restarts, a lost worker ends the wait with its error."""
        jobs = [self.scheduler.submit(*each) for each in commands]
        while any(job.answer is None for job in jobs):
            self.scheduler.poll()
            if not self._restarts:
                self._account()
        return jobs

    def _alive(self) -> list[int]:
        return [i for i in range(len(self._backend.shards)) if i not in self._dead_shards]

    def _quiet(self) -> None:
        for shard in self.scheduler.call_off(self._alive()):
            self._kill(shard, "was stuck in an earlier call")

    def _kill(self, shard: int, reason: str) -> None:
        error = self._error(shard, f"{reason}, so it was killed")
        logger.warning("%s", error)
        self.scheduler.kill(shard, error)

    def _error(self, shard: int, what: str) -> WorkerError:
        copies = self._backend.shards[shard]
        return worker_error(copies, f"The worker of {name_copies(copies)} {what}.")


def _values(jobs: Iterable[Job]) -> dict[int, Any]:
    replies = [job.answer for job in jobs if isinstance(job.answer, Reply)]
    return {copy: value for reply in replies for copy, value in reply.values.items()}


def _check(jobs: Sequence[Job], excused: tuple[type[VecEnvError], ...] = (WorkerError,)) -> None:
    """Pass on the warnings. Raise the first error that is not of an `excused` type."""
    replies = [job.answer for job in jobs if isinstance(job.answer, Reply)]
    for message in dict.fromkeys(each for reply in replies for each in reply.warnings):
        notify(message)
    for job in jobs:
        answer = job.answer
        for error in answer.errors.values() if isinstance(answer, Reply) else [answer]:
            if error is not None and not isinstance(error, excused):
                raise error
