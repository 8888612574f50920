"""Playing the journal's games again in new envs, and checking that they come out the same."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from gymnasium.utils.env_checker import data_equivalence
from numpy.typing import NDArray

from supersuit_next._data.buffers import Buffers, Part
from supersuit_next._data.layout import Layout
from supersuit_next._engine.episodes import Episodes
from supersuit_next._engine.journal import BEFORE, Edit, Journal
from supersuit_next._engine.scheduler import Job
from supersuit_next._shard import commands as cmd, queries
from supersuit_next._shard.commands import Command, Reply

Make: TypeAlias = Callable[[list[int]], Command]
Send: TypeAlias = Callable[[Iterable[int], Make], list[Job]]  # to the copies' shards, and waits

_OVERWRITTEN = ~Part.CURRENT  # and perhaps still to be read, by a step that is under way


class Replay:
    """One replay of some copies, by the commands that first played their games.

    The games are lined up to end together. Their last replies are then at hand, and a simulator
    that steps all its copies at once never has one that should wait.

    Args:
        expected: Its `CURRENT` rows are those that the games had reached. The rest is scratch.

    Attributes:
        failures: By copy: why its game did not replay.
    """

    def __init__(
        self, journal: Journal, episodes: Episodes, buffers: Buffers, expected: Buffers, send: Send
    ) -> None:
        self._journal, self._buffers, self._expected, self._send = journal, buffers, expected, send
        self._episodes = episodes
        self.failures: dict[int, str] = {}
        self._replies: list[Reply] = []

    def run(self, copies: list[int]) -> None:
        """Give the copies their edits and their games. Their rows end up as they should be."""
        buffers, expected = self._buffers, self._expected
        expected.restore(buffers.snapshot(copies, _OVERWRITTEN, shared=True))
        try:
            self._play(copies)
        finally:
            buffers.restore(expected.snapshot(copies, Part.CURRENT | _OVERWRITTEN))

    def sound_replies(self, layout: Layout) -> list[Reply]:
        """The infos that came with the last rows of the games that replayed."""
        for reply in self._replies:
            for team, table in (*reply.infos.items(), *reply.final_infos.items()):
                table.drop(set(layout.teams[team].row_numbers(list(self.failures)).tolist()))
        return [Reply(reply.infos, reply.final_infos) for reply in self._replies]

    def _play(self, copies: list[int]) -> None:
        journal, buffers = self._journal, self._buffers
        lengths = journal.lengths
        end = int(lengths[copies].max())
        starting: defaultdict[int, list[int]] = defaultdict(list)
        edits: defaultdict[tuple[int, bool], list[tuple[int, Edit]]] = defaultdict(list)
        for copy in copies:
            starting[start := end - int(lengths[copy])].append(copy)
            for edit in journal.edits(copy):
                edits[start + max(edit.step, 0), edit.step == BEFORE].append((copy, edit))

        returns = [np.zeros_like(each) for each in journal.returns]
        playing: list[int] = []
        for now in range(end + 1):
            self._replies = []
            if playing := self._sound(playing):
                steps = lengths[playing] - (end - now) - 1
                for array, log in zip(buffers.of(Part.ACTIONS), journal.actions, strict=True):
                    array[playing] = log[steps, playing]
                self._replies += self._do(playing, cmd.Step)
                for total, team in zip(returns, buffers.teams, strict=True):
                    total[playing] += team.rewards.reshape(total.shape)[playing]
            self._edit(edits.get((now, True), ()))
            self._begin(starting.get(now, []))
            self._edit(edits.get((now, False), ()))
            playing = sorted(playing + starting.get(now, []))
        self._check(self._sound(copies), returns)

        # No shard may take a game for running whose rows say otherwise.
        flags = [team.in_game.reshape(len(lengths), -1) for team in self._expected.teams]
        unplayed = [c for c in copies if c in journal.bases or not journal.starts[c]]
        over = [c for c in unplayed if not any(f[c].any() for f in flags)]
        self._send(sorted({*over, *self.failures}), cmd.Clear)

    def _begin(self, copies: list[int]) -> None:
        starts: Any = self._journal.starts
        bases = self._journal.bases

        def reset(own: list[int]) -> Command:
            return cmd.Reset(own, [self._episodes.current(copy, *starts[copy]) for copy in own])

        self._replies += self._do([c for c in copies if starts[c] and c not in bases], reset)
        based = [copy for copy in copies if copy in bases]
        self._do(based, reset)  # whose infos are not those of the rows
        self._do(based, lambda own: cmd.SetState(own, [bases[copy] for copy in own]))

    def _edit(self, edits: Iterable[tuple[int, Edit]]) -> None:
        """Make each copy's edits in their order, and alike ones of many copies in one command."""
        rounds: defaultdict[tuple[int, str], dict[int, Any]] = defaultdict(dict)
        counts: defaultdict[int, int] = defaultdict(int)
        for copy, (_, name, value) in edits:
            rounds[counts[copy], name][copy] = value
            counts[copy] += 1
        for (_, name), values in sorted(rounds.items()):
            query = partial(queries.set_attribute, name, values)
            self._do(values, partial(cmd.Apply, query=query, reach=cmd.Reach.ENV))

    def _check(self, copies: list[int], returns: list[NDArray[Any]]) -> None:
        journal = self._journal
        rows = self._buffers.of(Part.CURRENT), self._expected.of(Part.CURRENT)
        played = [c for c in copies if journal.lengths[c] or c not in journal.bases]
        shown = [c for c in played if journal.starts[c] and not journal.padded[c]]
        for what, pairs, own in (
            ("rewards", (returns, journal.returns), played),
            ("rows", rows, shown),
        ):
            for found, expected in zip(*pairs, strict=True):
                for copy in own:
                    if not _same(found[copy], expected[copy]):
                        steps = journal.lengths[copy]
                        self.failures[copy] = f"its {what} differ after the same {steps} steps"

    def _sound(self, copies: Iterable[int]) -> list[int]:
        return [copy for copy in copies if copy not in self.failures]

    def _do(self, copies: Iterable[int], make: Make) -> list[Reply]:
        replies = []
        for job in self._send(self._sound(copies), make):
            if isinstance(answer := job.answer, Reply):
                replies.append(answer)
                self.failures |= {copy: str(error) for copy, error in answer.errors.items()}
            else:
                own = getattr(job.command, "copies", ())
                self.failures |= dict.fromkeys(getattr(answer, "copies", own), str(answer))
        return replies


def _same(found: NDArray[Any], expected: NDArray[Any]) -> bool:
    if found.dtype.hasobject:
        return data_equivalence(tuple(found), tuple(expected), exact=True)
    return found.tobytes() == expected.tobytes()
