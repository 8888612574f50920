"""The caller's side of the buffers: actions go in, and a batch per team comes out."""

from __future__ import annotations

import warnings
from collections.abc import Sequence

from gymnasium.vector import AutoresetMode

from supersuit_next._data.buffers import Buffers
from supersuit_next._data.layout import Layout
from supersuit_next._engine.actions import ActionWriter
from supersuit_next._engine.batches import Batch, Collector, Report
from supersuit_next._engine.check import Checker
from supersuit_next._engine.turns import Turn
from supersuit_next._util.options import Settings


class Exchange:
    """Holds every team's writer and collector, and sums up turns for them.

    To save a copy, the caller may be given the buffers' own observation arrays: as views with
    `copy=False`, or for good if they are large. A partial reset returns old rows again, so that
    stops once one has been seen, or is to be expected.

    Args:
        seeds: The live list of the seed that each copy last got.
        private: Whether the buffers are in this process alone, and no restart will need them.

    Attributes:
        mode: The autoreset mode in force.
        checker: There is one with `check=True`.
        began: The copies that began a game in the last call.
        ended: The copies whose game ended in the last call.
    """

    def __init__(
        self,
        layout: Layout,
        buffers: Buffers,
        settings: Settings,
        seeds: list[int | None],
        *,
        private: bool,
    ) -> None:
        self._teams = layout.teams
        teams = list(zip(layout.teams, buffers.teams, strict=True))
        self.writers = [ActionWriter(*each) for each in teams]
        lends = private and len(teams) == 1  # a view's opponents read their rows between calls
        self._collectors = [
            Collector(i, *each, owned=settings.copy, lends=lends) for i, each in enumerate(teams)
        ]
        self.checker = Checker(layout, buffers) if settings.check else None
        self._seeds = seeds if settings.reseed_episodes else None
        self._seeds_before = list(seeds)
        self._warned: set[str] = set()
        self.mode = settings.autoreset_mode
        self._hollow = False  # rows were lent, and not all have been written since
        self._resets_partly = False
        self.began: list[int] = []
        self.ended: list[int] = []

    def prepare(self, copies: Sequence[int]) -> None:
        """Get ready for these copies' rows to be written."""
        for collector in self._collectors:
            if collector.lent:
                self._hollow = True
                collector.renew()
        if self._seeds is not None:
            for copy in copies:
                self._seeds_before[copy] = self._seeds[copy]

    def prepare_partial_reset(self) -> bool:
        """Call it after `prepare`. True if the other copies must write their rows again."""
        self._resets_partly = self._resets_partly or self.mode is not AutoresetMode.DISABLED
        return self._hollow

    def collect_all(self, turns: Sequence[Turn], *, stepped: bool) -> list[Batch]:
        """The batches of every row."""
        report = self._report(turns, stepped)
        self._hollow = False
        keep = self._resets_partly or self.mode is AutoresetMode.DISABLED
        return [collector.collect_all(report, keep=keep) for collector in self._collectors]

    def collect(self, turns: Sequence[Turn], copies: Sequence[int]) -> list[Batch]:
        """The batches of just the copies that the turns stepped."""
        report = self._report(turns, True)
        return [
            collector.collect(report, team.row_numbers(copies))
            for collector, team in zip(self._collectors, self._teams, strict=True)
        ]

    def info_keys(self, team: int) -> tuple[str, ...]:
        """The keys of the team's last infos, before any wrapper added to them."""
        return self._collectors[team].keys

    def release(self) -> None:
        """Let go of the buffers."""
        self.writers, self._collectors, self.checker = [], [], None

    def _report(self, turns: Sequence[Turn], stepped: bool) -> Report:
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
        has_finals = stepped and self.mode is AutoresetMode.SAME_STEP
        if self.checker:
            copies = [copy for turn in turns for copy in turn.copies]
            self.checker.after(copies, stepped=stepped, has_finals=has_finals)
        return Report(replies, has_finals, restarted, self._seeds, self._seeds_before)
