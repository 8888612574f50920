"""Playing the journal's games again in new envs, and checking that they come out the same."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from gymnasium.utils.env_checker import data_equivalence
from numpy.typing import NDArray

from supersuit_next._core.buffers import Buffers, Part
from supersuit_next._core.layout import Layout
from supersuit_next._engine.episodes import Episodes
from supersuit_next._engine.recovery import Supervisor
from supersuit_next._engine.scheduler import Job
from supersuit_next._engine.workers import Make, logger
from supersuit_next._resume.journal import EnvState, Journal
from supersuit_next._shard import commands as cmd
from supersuit_next._shard.commands import Reply
from supersuit_next._shard.edits import Edit, MakeEdits

Send: TypeAlias = Callable[[Iterable[int], Make], list[Job]]  # to the copies' shards, and waits

_OVERWRITTEN = ~Part.CURRENT  # and perhaps still to be read, by a step that is under way


class GameRecorder:
    """Keeps the journal of one vector env, and replays its games. It is a `GameRecord`."""

    def __init__(
        self, supervisor: Supervisor, buffers: Buffers, episodes: Episodes, *, share_an_env: bool
    ) -> None:
        self._supervisor, self._buffers, self._episodes = supervisor, buffers, episodes
        self._share_an_env = share_an_env  # as the copies of a `BatchedEnv` do
        self.journal = Journal(buffers, supervisor.edits)
        self.note = self.journal.note  # bound here, since every step calls it
        self._lost_at: dict[int, int] = {}  # the journal's `entries`, when the copy was last lost

    def note_edit(self, copy: int, edit: Edit) -> None:
        self.journal.note_event(copy, edit)

    def replay_lost(self, were_playing: list[int], built: list[int]) -> dict[int, bool]:
        # A game that is lost twice at the same moment would probably be lost there for ever.
        now = {copy: int(self.journal.entries[copy]) for copy in were_playing}
        tried = [copy for copy in now if self._lost_at.get(copy) != now[copy]]
        if self._share_an_env and self._supervisor.edits.edited and tried != built:
            tried = []  # their env must get each edit once
        self._lost_at |= now
        failures = self._replay(tried).failures if tried else {}
        self.journal.forget(list(failures))
        for copy, reason in failures.items():
            logger.warning("The game of copy %d is cut short, since %s.", copy, reason)
        return {copy: copy not in failures for copy in tried}

    def replay_loaded(self, copies: list[int]) -> "Replay":
        """Bring the envs to the rows and the journal that have just been loaded."""
        supervisor, workers = self._supervisor, self._supervisor.workers
        self._lost_at.clear()
        supervisor.keep_rows(copies)
        while True:
            supervisor.rebuild_bare()
            replay = self._replay(copies)
            if not workers.lost:
                self.journal.forget(list(replay.failures))
                return replay
            workers.lost.update(supervisor.edits.edited)  # a worker has died, so all begin again

    def _replay(self, copies: list[int]) -> "Replay":
        journal, supervisor, send = self.journal, self._supervisor, self._supervisor.workers.send_to
        expected = supervisor.last_good
        before = {copy: journal.edits_before(copy) for copy in copies}
        if self._share_an_env:  # the oldest game's events include those of the others
            oldest = max(copies, key=lambda copy: len(journal.events(copy)))
            before = dict.fromkeys(copies, before[oldest])
        supervisor.repeat_edits(before)
        replay = Replay(journal, self._episodes, self._buffers, expected, send)
        supervisor.replaying = set(copies)
        try:
            # A game that ends in the replay must not be followed by the next.
            send(copies, lambda own: supervisor.configure._replace(autoreset_options=None))
            replay.run(copies, share_an_env=self._share_an_env)
            send(copies, lambda own: supervisor.configure)
        finally:
            supervisor.replaying = set()
        return replay


class Replay:
    """One replay of some copies' games, by the commands that first played them.

    The copies must be new, and have had the edits from before their games. Each then gets every
    later edit exactly once, even if its game does not replay.

    Args:
        expected: Its `CURRENT` rows are those that the games had reached. The rest is scratch.

    Attributes:
        failures: By copy: why its game did not replay.
    """

    def __init__(
        self, journal: Journal, episodes: Episodes, buffers: Buffers, expected: Buffers, send: Send
    ) -> None:
        self._journal, self._episodes, self._send = journal, episodes, send
        self._buffers, self._expected = buffers, expected
        self.failures: dict[int, str] = {}
        self._played: dict[int, int] = {}  # how many steps each game that has begun has had
        self._ended: set[int] = set()
        self._returns = [np.zeros_like(each) for each in journal.returns]
        self._last_replies: dict[int, Reply] = {}  # by copy: the one that came with its rows

    def run(self, copies: list[int], *, share_an_env: bool) -> None:
        """Play the games again. Their rows end up as they should be.

        `share_an_env` says that they are a `BatchedEnv`'s, so that an edit reaches them all.
        """
        buffers, expected = self._buffers, self._expected
        expected.restore(buffers.snapshot(copies, _OVERWRITTEN, shared=True))
        try:
            self._play(copies, share_an_env)
        finally:
            buffers.restore(expected.snapshot(copies, Part.CURRENT | _OVERWRITTEN))

    def last_replies(self, layout: Layout) -> list[Reply]:
        """The infos that came with the last rows of the games that replayed."""
        latest = {
            copy: each for copy, each in self._last_replies.items() if copy not in self.failures
        }
        replies = {id(reply): reply for reply in latest.values()}.values()
        for reply in replies:
            others = [copy for copy in range(layout.num_copies) if latest.get(copy) is not reply]
            for team, table in (*reply.infos.items(), *reply.final_infos.items()):
                table.drop(set(layout.teams[team].row_numbers(others).tolist()))
        return [Reply(reply.infos, reply.final_infos) for reply in replies]

    def _play(self, copies: list[int], share_an_env: bool) -> None:
        journal = self._journal
        # Events are counted from the last. The games of a `BatchedEnv` all have its latest edits,
        # so each then reaches it once, while every game is where it was at the time.
        events = {copy: journal.events(copy) for copy in copies}
        for left in range(max(map(len, events.values())), 0, -1):
            due = {copy: own[-left] for copy, own in events.items() if len(own) >= left}
            self._advance({copy: event.step for copy, event in due.items()})
            edits = {copy: [what] for copy, (_, what) in due.items() if isinstance(what, Edit)}
            if share_an_env and edits:
                edits = dict.fromkeys(copies, edits[min(edits)])
            query = MakeEdits(edits)
            self._do(list(edits), partial(cmd.Apply, query=query, reach=cmd.Reach.ENV))
            self._set_states({c: e for c, e in due.items() if isinstance(e.what, EnvState)})
        self._advance({copy: int(journal.lengths[copy]) for copy in copies})
        self._check(self._not_failed(self._last_replies))

        # No shard may take a game for running whose rows say otherwise.
        flags = [team.in_game.reshape(len(journal.lengths), -1) for team in self._expected.teams]
        unplayed = [copy for copy in copies if copy not in self._last_replies]
        over = [copy for copy in unplayed if not any(own[copy].any() for own in flags)]
        self._send(sorted({*over, *self.failures}), cmd.Clear)

    def _advance(self, targets: dict[int, int]) -> None:
        """Play each game up to its target step, beginning it if need be.

        The games are lined up to arrive together, so a simulator that steps all its copies at once
        never has one that should wait.
        """
        copies = [copy for copy in self._not_failed(targets) if self._journal.starts[copy]]
        moves_left = {copy: targets[copy] - self._played.get(copy, -1) for copy in copies}
        for left in range(max(moves_left.values(), default=0), 0, -1):
            moving = [copy for copy in self._not_failed(copies) if moves_left[copy] >= left]
            self._step([copy for copy in moving if copy in self._played])
            self._reset([copy for copy in moving if copy not in self._played])

    def _reset(self, copies: list[int]) -> None:
        starts: Any = self._journal.starts
        games = {copy: self._episodes.current(copy, *starts[copy]) for copy in copies}
        self._last_replies |= self._do(copies, lambda own: cmd.Reset(own, [games[c] for c in own]))
        self._played |= dict.fromkeys(copies, 0)
        self._ended.difference_update(copies)

    def _step(self, copies: list[int]) -> None:
        for copy in self._ended.intersection(copies):
            self.failures[copy] = f"it ends too soon, after {self._played[copy]} steps"
        if not (copies := self._not_failed(copies)):
            return
        buffers, steps = self._buffers, [self._played[copy] for copy in copies]
        for array, log in zip(buffers.of(Part.ACTIONS), self._journal.actions, strict=True):
            array[copies] = log[steps, copies]
        self._last_replies |= self._do(copies, cmd.Step)
        self._played |= {copy: step + 1 for copy, step in zip(copies, steps, strict=True)}
        for total, team in zip(self._returns, buffers.teams, strict=True):
            total[copies] += team.rewards.reshape(total.shape)[copies]

    def _set_states(self, events: dict[int, Any]) -> None:
        """An env's own state stands, whatever came of the steps before it."""
        self._reset([c for c in events if self.failures.pop(c, None) or c in self._ended])
        states = {copy: event.what.state for copy, event in events.items()}
        self._do(self._not_failed(states), lambda own: cmd.SetState(own, [states[c] for c in own]))
        self._played |= {copy: event.step for copy, event in events.items()}
        for copy in states:
            self._last_replies.pop(copy, None)
            for total in self._returns:
                total[copy] = 0

    def _check(self, copies: list[int]) -> None:
        journal = self._journal
        rows = self._buffers.of(Part.CURRENT), self._expected.of(Part.CURRENT)
        for what, pairs, own in (
            ("rewards", (self._returns, journal.returns), copies),
            ("rows", rows, [copy for copy in copies if not journal.padded[copy]]),
        ):
            for found, expected in zip(*pairs, strict=True):
                for copy in own:
                    if not _same(found[copy], expected[copy]):
                        steps = journal.lengths[copy]
                        self.failures[copy] = f"its {what} differ after the same {steps} steps"

    def _not_failed(self, copies: Iterable[int]) -> list[int]:
        return [copy for copy in copies if copy not in self.failures]

    def _do(self, copies: list[int], make: Make) -> dict[int, Reply]:
        """Send a command, note what failed or ended, and return each copy's reply."""
        replies: dict[int, Reply] = {}
        for job in self._send(copies, make):
            own = getattr(job.command, "copies", ())
            if isinstance(answer := job.answer, Reply):
                replies |= dict.fromkeys(own, answer)
                self._ended.update(answer.ended)
                self.failures |= {copy: str(error) for copy, error in answer.errors.items()}
            else:
                self.failures |= dict.fromkeys(getattr(answer, "copies", own), str(answer))
        return replies


def _same(found: NDArray[Any], expected: NDArray[Any]) -> bool:
    if found.dtype.hasobject:
        return data_equivalence(tuple(found), tuple(expected), exact=True)
    return found.tobytes() == expected.tobytes()
