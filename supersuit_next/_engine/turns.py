"""Seeing a step or reset of some copies through: deferred autoresets, and retries after faults."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from supersuit_next._engine.episodes import Episodes, Start
from supersuit_next._engine.recovery import Fleet
from supersuit_next._engine.scheduler import Job
from supersuit_next._shard.commands import Reply, Reset, Step
from supersuit_next._util.errors import EnvError, StepTimeoutError, VecEnvError, WorkerError


@dataclass(slots=True, eq=False)
class Turn:
    """What one call does to some copies of one shard. It is over when it has no jobs left."""

    shard: int
    copies: Sequence[int]
    jobs: list[Job] = field(default_factory=list)
    starts: dict[int, Start] = field(default_factory=dict)  # of the resets among the jobs
    steps: list[Reply] = field(default_factory=list)
    resets: list[Reply] = field(default_factory=list)
    begun: list[int] = field(default_factory=list)  # copies that began a game
    restarted: list[int] = field(default_factory=list)
    errors: dict[int, VecEnvError] = field(default_factory=dict)  # by copy


class Turns:
    """Starts turns and moves them on. Lockstep and first-ready stepping differ only in waiting."""

    def __init__(self, fleet: Fleet, episodes: Episodes) -> None:
        self._fleet = fleet
        self._episodes = episodes

    def step(self, shard: int, copies: range) -> Turn:
        """Start a step of neighbouring copies."""
        turn = Turn(shard, copies)
        self._submit(turn, Step(copies))
        return turn

    def reset(self, starts: Mapping[int, Start]) -> list[Turn]:
        """Start planned episodes."""
        turns = [Turn(shard, copies) for shard, copies in self._fleet.by_shard(starts)]
        for turn in turns:
            self._reset(turn, {copy: starts[copy] for copy in turn.copies})
        return turns

    def finish(self, turns: Sequence[Turn]) -> None:
        """Wait until all of the turns are over."""
        while turns:
            self._fleet.dispatcher.pump()
            turns = [turn for turn in turns if not self.advance(turn)]

    def advance(self, turn: Turn) -> bool:
        """Act on the answers that have come, and say whether the turn is over.

        An env's error is kept in the turn, so that the other copies can finish. A lost worker's
        is raised at once, unless restarts are on.
        """
        while turn.jobs:
            for job in turn.jobs:
                if job.answer is None:
                    return False
            jobs, turn.jobs = turn.jobs, []
            again: dict[int, Job] = {}
            due: list[int] = []
            for job in jobs:
                self._absorb(turn, job, again, due)
            if again or due:
                self._follow_up(turn, again, due)
        return True

    def _absorb(self, turn: Turn, job: Job, again: dict[int, Job], due: list[int]) -> None:
        """Take in an answer. List the copies that need its command `again`, or an autoreset."""
        answer, command = job.answer, job.command
        if not isinstance(command, Step | Reset):
            return
        if not isinstance(answer, Reply):
            if isinstance(answer, WorkerError):
                again |= dict.fromkeys(command.copies, job)
            elif answer is not None:
                turn.errors[command.copies[0]] = answer
            return
        for copy, error in answer.errors.items():
            if not (self._fleet.losses.restarts and isinstance(error, EnvError)):
                turn.errors[copy] = error
            elif copy not in answer.due:  # else its step is good, and only its autoreset failed
                again[copy] = job
        if isinstance(command, Step):
            turn.steps.append(answer)
            due += answer.due
            if answer.started:
                turn.begun += answer.started
                self._episodes.count(answer.started)
            return
        turn.resets.append(answer)
        for copy in command.copies:
            if copy not in answer.errors:
                turn.begun.append(copy)
                self._episodes.begin(copy, turn.starts[copy])

    def _follow_up(self, turn: Turn, again: dict[int, Job], due: list[int]) -> None:
        self._fleet.repair()
        starts = {
            copy: self._episodes.plan_autoreset(copy) for copy in due if copy not in turn.errors
        }
        for copy, job in sorted(again.items()):
            if isinstance(job.command, Step):
                self._submit(turn, Step(range(copy, copy + 1)))
                continue
            # A worker that was killed once says nothing against the seed. An env that raised,
            # hung or crashed twice would probably do so again.
            killed = isinstance(job.answer, WorkerError) and copy not in turn.restarted
            keep_seed = killed and not isinstance(job.answer, StepTimeoutError)
            starts[copy] = self._episodes.plan_again(copy, turn.starts[copy], keep_seed=keep_seed)
        if starts:
            self._reset(turn, starts)

    def _reset(self, turn: Turn, starts: dict[int, Start]) -> None:
        turn.starts |= starts
        copies = sorted(starts)
        self._submit(turn, Reset(copies, [starts[copy].order for copy in copies]))

    def _submit(self, turn: Turn, command: Step | Reset) -> None:
        rebuilt = self._fleet.rebuilt
        if rebuilt:
            turn.restarted += rebuilt.intersection(command.copies)
            rebuilt.difference_update(command.copies)
        turn.jobs.append(self._fleet.dispatcher.submit(turn.shard, command))
