"""Restarts: giving a lost copy a new env, and ending or replaying the game that it was in."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, Protocol, TypeAlias

from gymnasium.vector import AutoresetMode

from supersuit_next._backends.protocol import Backend
from supersuit_next._core.buffers import Buffers, Part
from supersuit_next._core.copying import own_copy
from supersuit_next._core.errors import EnvError, StepTimeoutError, VecEnvError, WorkerError
from supersuit_next._core.layout import CopySpec, check_same, name_copies
from supersuit_next._core.options import Settings
from supersuit_next._core.seeds import mix
from supersuit_next._engine.edit_log import EditLog
from supersuit_next._engine.episodes import Episodes
from supersuit_next._engine.scheduler import Job, PendingStep
from supersuit_next._engine.workers import Make, Workers, check_jobs, values_of
from supersuit_next._shard import commands as cmd, edits, queries
from supersuit_next._shard.commands import Command, NewGame, Reply
from supersuit_next._shard.edits import Called, Edit, Effect

Done: TypeAlias = Callable[[Mapping[int, Any]], None]  # takes the value that each copy gave


class GameRecord(Protocol):
    """The record of every game under way, which a resumable vector env keeps."""

    def note(self, command: cmd.WritesRows, reply: Reply, autoreset_options: Any) -> None:
        """Take in a command's effect, while the buffers still hold its actions and rewards."""

    def note_edit(self, copy: int, edit: Edit) -> None:
        """Take in an edit, before the `EditLog` does."""

    def replay_lost(self, were_playing: list[int], built: list[int]) -> dict[int, bool]:
        """Replay lost games in the envs just `built`, and say for each one tried if it came back.

        Those that are tried get all their edits too.
        """


class Supervisor:
    """Brings lost copies back. A healthy step comes here only with restarts or `resumable`.

    A restart goes like this:

    1. `_note` sees the fault in an answer, and the copy is one of `workers.lost`.
    2. `_repair` builds a new env, and repeats the old one's edits. The copy is now `rebuilt`.
    3. If there is a `record` and the old game replays, that is all. Otherwise the copy's next step
       truncates the old game on its last good rows, and it is `rebuilt` until its next reset.

    Attributes:
        rebuilt: The copies whose new env has not begun a game yet.
        unreported: Those of which no result has said `infos["restarted"]` yet.
        times_lost: By copy. It goes into the seed of the new env's first game.
        replaying: The copies whose answers belong to a replay, and so are not noted.
        configure: The latest rules, which any new worker gets too.
    """

    configure: cmd.Configure
    _spec: CopySpec
    _buffers: Buffers
    _episodes: Episodes

    def __init__(self, backend: Backend, options: Mapping[str, Any]) -> None:
        self.workers = Workers(backend, options, self._note)
        self.scheduler = self.workers.scheduler
        self.edits = EditLog()
        self.record: GameRecord | None = None
        self.rebuilt: set[int] = set()
        self.unreported: set[int] = set()
        self.times_lost: dict[int, int] = {}
        self.replaying: set[int] = set()
        self._warmed_up: set[int] = set()  # the rebuilt copies that `_warm_up` has reset
        # A worker may die halfway through a row, so the rows cannot be their own backup.
        self._last_good: Buffers | None = None

    def follow(self, settings: Settings) -> None:
        """Take the timeout and the rules for restarts from these settings."""
        self.workers.follow(settings)
        self._notes_all = self.workers.restarts or settings.resumable
        self.scheduler.tells_all = self._notes_all

    def launch(self, spec: CopySpec, buffers: Buffers, episodes: Episodes) -> None:
        """Learn what the engine has made, now that the copies are built."""
        self._spec, self._buffers, self._episodes = spec, buffers, episodes

    def close(self, timeout: float | None, *, settled: bool, terminate: bool = False) -> None:
        """Close the workers, and let go of the rows."""
        try:
            self.workers.close(timeout, settled=settled, terminate=terminate)
        finally:
            self._last_good = self.record = None
            vars(self).pop("_buffers", None)

    # Between steps

    def run(self, copies: Iterable[int], make: Make, done: Done | None = None) -> dict[int, Any]:
        """Send `make(its copies)` to each shard, and return the values, or raise the first error.

        Copies that are lost and restarted meanwhile get the command again. `done` is told of each
        copy's value once, even if another copy failed.
        """
        values: dict[int, Any] = {}
        copies = list(copies)
        while copies:
            commands = [(shard, make(own)) for shard, own in self.scheduler.by_shard(copies)]
            jobs = self.workers.send([*self._warm_ups(commands), *commands])
            rebuilt = self._repair()
            answered = values_of(jobs[-len(commands) :])
            values |= answered
            if done:
                done({copy: value for copy, value in answered.items() if copy not in rebuilt})
            check_jobs(jobs)
            copies = [copy for copy in copies if copy in rebuilt]
        return values

    @property
    def keeps_edits(self) -> bool:
        """Whether a copy may ever be rebuilt or loaded, and so need its edits again."""
        return self._notes_all or self.workers.are_remote

    def remember_attribute(self, name: str, values: Mapping[int, Any], took: Iterable[int]) -> None:
        """Record a `set_attr` of the copies that `took` their value, for any new env."""
        for copy, value in own_copy({copy: values[copy] for copy in took}).items():
            edit = Edit(name, (value,), None, self._episodes.numbers[copy] >= 0)
            if self.record:
                self.record.note_edit(copy, edit)
            self.edits.add_attribute(copy, edit)

    def remember_call(self, name: str, args: Any, kwargs: Any, calls: Mapping[int, Called]) -> None:
        """Record a call of the copies that it changed, for any new env."""
        if changed := {c: call for c, call in calls.items() if call.effect is not Effect.READ}:
            args, kwargs = own_copy((args, kwargs))
            made = {c: Edit(name, args, kwargs, self._episodes.numbers[c] >= 0) for c in changed}
            if self.record:
                for copy, edit in made.items():
                    self.record.note_edit(copy, edit)
            self.edits.add_call({c: (made[c], x.effect, x.places) for c, x in changed.items()})

    def settle(self) -> None:
        """After an error or an interrupt: end what is still running, and rebuild what is lost."""
        self.workers.call_off()
        self._repair()
        self.unreported.clear()

    # In a step or a reset

    def submit_step(self, step: PendingStep, copies: Sequence[int]) -> None:
        """Step these copies. For a rebuilt one, the step only truncates its lost game."""
        rebuilt = [copy for copy in copies if copy in self.rebuilt]
        self._report(step, rebuilt)
        step.cut_short += rebuilt
        if rebuilt and self._last_good:  # without those, no game was under way
            rows = self._last_good.snapshot(rebuilt, Part.CURRENT)
            self.scheduler.submit(step.shard, cmd.CutShort(rebuilt, rows), step)
            copies = [copy for copy in copies if copy not in self.rebuilt]
        if copies:
            self.scheduler.submit(step.shard, cmd.Step(copies), step)

    def reseed(self, step: PendingStep, plans: dict[int, NewGame]) -> None:
        """Give each rebuilt copy a seed, since its new env has no random stream to continue."""
        self._report(step, plans)
        for copy in self.rebuilt.intersection(plans):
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
                again_as_it_was = copy not in self.rebuilt or (
                    killed and copy not in step.restarted
                )
                if plan.seed is None or not again_as_it_was:
                    plans[copy] = plan._replace(seed=self._seed(copy, plan.root))
        self.submit_step(step, sorted(again.keys() - plans.keys()))
        self._report(step, plans)
        self.scheduler.submit_resets(step, plans)

    # Rebuilding

    @property
    def last_good(self) -> Buffers:
        """The rows as the last answer that went well left them."""
        self._last_good = self._last_good or Buffers(self.configure.layout)
        return self._last_good

    def keep_rows(self, copies: list[int]) -> None:
        """Store these copies' present rows as their last good ones."""
        if copies:
            self.last_good.restore(self._buffers.snapshot(copies, Part.CURRENT, shared=True))

    def mark_rebuilt(self, copies: Iterable[int], *, reported: bool) -> None:
        """Record that these copies' envs no longer hold their games."""
        for copy in copies:
            self.times_lost[copy] = self.times_lost.get(copy, 0) + 1
            self.rebuilt.add(copy)
            if reported:
                self.unreported.add(copy)
        self.scheduler.tells_all = True

    def rebuild_bare(self) -> None:
        """Rebuild every lost copy with neither its edits nor its game, for a load."""
        self._warmed_up.clear()
        for masks in self.scheduler.masks.values():
            masks.note_load()
        while self.workers.lost:
            self._rebuild(sorted(self.workers.lost), lambda built: None)

    def repeat_edits(self, by_copy: Mapping[int, list[Edit]]) -> None:
        """Give new envs these edits. Those that followed a reset may need one first."""

        def apply(query: cmd.Query, copies: Iterable[int], reach: cmd.Reach) -> dict[int, Any]:
            check_jobs(
                jobs := self.workers.send_to(copies, partial(cmd.Apply, query=query, reach=reach))
            )
            return values_of(jobs)

        for after_reset in (False, True):
            own = {c: [x for x in by_copy[c] if x.after_reset == after_reset] for c in by_copy}
            own = {copy: each for copy, each in own.items() if each}
            if after_reset:
                cold = apply(partial(edits.need_a_game, own), own, cmd.Reach.LOOK)
                for copy in filter(cold.get, cold):
                    apply(self._warm_up(copy), [copy], cmd.Reach.COPY)
            apply(edits.MakeEdits(own), own, cmd.Reach.ENV)

    def _note(self, job: Job) -> None:
        """Record which copies an answer says are lost or playing again, and keep its rows."""
        answer, command = job.answer, job.command
        if isinstance(answer, WorkerError):
            self.workers.lose_worker(job.shard, answer)
        if not isinstance(answer, Reply) or not isinstance(command, cmd.WritesRows | cmd.Build):
            return
        if self.replaying and not self.replaying.isdisjoint(command.copies):
            return
        for error in filter(self._is_restarted, dict.fromkeys(answer.errors.values())):
            self.workers.lose(error, [copy for copy, own in answer.errors.items() if own is error])
        if isinstance(command, cmd.Build):
            return
        for masks in self.scheduler.masks.values() if isinstance(command, cmd.CutShort) else ():
            same_step = self.configure.mode is AutoresetMode.SAME_STEP
            masks.note_cut_short(answer.ended, same_step=same_step)
        self.rebuilt.difference_update(answer.began)
        self.scheduler.tells_all = self._notes_all or bool(self.rebuilt)
        if self.record:
            self.record.note(command, answer, self.configure.autoreset_options)
        if self.workers.restarts or (self._last_good and self.rebuilt):
            self.keep_rows(list(answer.carried_out(command.copies)))
        else:
            self._last_good = None

    def _is_restarted(self, error: VecEnvError) -> bool:
        """Without restarts, an env that raises is kept. Bad data is never a reason for one."""
        return self.workers.restarts and isinstance(error, EnvError)

    def _repair(self) -> set[int]:
        """Rebuild and return the lost copies. Raise the fault if restarts are off or used up."""
        rebuilt: set[int] = set()
        for masks in self.scheduler.masks.values() if self.workers.lost else ():
            masks.note_loss(self.workers.lost - self.rebuilt)
        while self.workers.lost:
            copies = sorted(self.workers.lost)
            self._rebuild(copies, partial(self._take_over, copies))
            rebuilt.update(copies)
        return rebuilt

    def _rebuild(self, copies: list[int], prepare: Callable[[list[int]], None]) -> None:
        """Try once to build these lost copies. They stay lost unless `prepare` also goes well."""
        self.workers.count_restarts()
        self.edits.require_complete(f"rebuild {name_copies(copies)}")
        specs = self.workers.build(self.scheduler.by_shard(copies))
        for copy, spec in specs.items():
            check_same(self._spec, spec, copy)
        self._warmed_up.difference_update(copies)
        if self._last_good:
            self._buffers.restore(self._last_good.snapshot(sorted(specs), Part.CURRENT))
        check_jobs(self.workers.send_to(sorted(specs), lambda own: self.configure))
        prepare(sorted(specs))
        self.workers.lost = self.workers.newly_lost().union(copies - specs.keys())

    def _take_over(self, lost: list[int], built: list[int]) -> None:
        """Give the new envs the edits of the lost ones and, if it can be done, their games."""
        workers, were_playing = self.workers, sorted(set(built) - self.rebuilt)
        self.mark_rebuilt(lost, reported=workers.restarts)
        tried: dict[int, bool] = {}
        if self.record and workers.restarts:
            tried = self.record.replay_lost(were_playing, built)
        replayed = set(filter(tried.get, tried)) - workers.newly_lost()
        self.rebuilt -= replayed
        self.unreported -= replayed
        self.repeat_edits({copy: self.edits.of(copy) for copy in built if copy not in tried})

    def _warm_ups(self, commands: Iterable[tuple[int, Command]]) -> Iterable[tuple[int, Command]]:
        """The resets that rebuilt copies need before these commands may reach their envs."""
        for shard, command in commands:
            copies = command.copies if isinstance(command, cmd.Apply) and self._last_good else ()
            for copy in sorted(self.rebuilt.intersection(copies) - self._warmed_up):
                yield shard, cmd.Apply([copy], self._warm_up(copy), cmd.Reach.COPY)

    def _warm_up(self, copy: int) -> cmd.Query:
        """A query that resets a new env, since few can answer a call before their first reset."""
        self._warmed_up.add(copy)
        args = {"seed": self._seed(copy, self._episodes.roots[copy]), "options": None}
        return partial(queries.call, "reset", (), args)

    def _seed(self, copy: int, root: int) -> int:
        return mix(root, copy, "restart", self.times_lost.get(copy, 0))

    def _report(self, step: PendingStep, copies: Iterable[int]) -> None:
        """Have this step say which of these copies were restarted, if no earlier one did."""
        step.restarted += self.unreported.intersection(copies)
        self.unreported.difference_update(step.restarted)
