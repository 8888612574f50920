"""The caller's side of the buffers: actions go in, and a batch per team comes out."""

from __future__ import annotations

import warnings
from collections.abc import Sequence

from supersuit_next._core.buffers import Buffers
from supersuit_next._core.layout import Layout
from supersuit_next._engine.actions import ActionWriter
from supersuit_next._engine.check import Checker
from supersuit_next._engine.collect import Batch, Collector, Report
from supersuit_next._engine.turns import Turn
from supersuit_next._options import Settings


class Exchange:
    """Holds every team's writer and collector, and sums up turns for them.

    Args:
        seeds: The live list of the seed that each copy last got.

    Attributes:
        checker: There is one with `check=True`.
        hollow: Observations were lent to the caller, and not every row has been written since.
        began: The copies that began a game in the last call.
        ended: The copies whose game ended in the last call.
    """

    def __init__(
        self, layout: Layout, buffers: Buffers, settings: Settings, seeds: list[int | None]
    ) -> None:
        self._teams = layout.teams
        teams = list(zip(layout.teams, buffers.teams, strict=True))
        self.writers = [ActionWriter(*each) for each in teams]
        self._collectors = [
            Collector(i, *each, owned=settings.copy) for i, each in enumerate(teams)
        ]
        self.checker = Checker(layout, buffers) if settings.check else None
        self._seeds = seeds if settings.reseed_episodes else None
        self._seeds_before = list(seeds)
        self._warned: set[str] = set()
        self.hollow = False
        self.began: list[int] = []
        self.ended: list[int] = []

    def prepare(self, copies: Sequence[int]) -> None:
        """Get ready for these copies' rows to be written."""
        for collector in self._collectors:
            if collector.lent:
                self.hollow = True
                collector.renew()
        if self._seeds is not None:
            for copy in copies:
                self._seeds_before[copy] = self._seeds[copy]

    def collect_all(self, turns: Sequence[Turn], *, stepped: bool, lend: bool) -> list[Batch]:
        """The batches of every row. With `lend`, large observations are not copied."""
        report = self._report(turns, stepped)
        self.hollow = False
        return [collector.collect_all(report, lend=lend) for collector in self._collectors]

    def collect(self, turns: Sequence[Turn], copies: Sequence[int]) -> list[Batch]:
        """The batches of just the copies that the turns stepped."""
        report = self._report(turns, True)
        return [
            collector.collect(report, team.row_numbers(copies))
            for collector, team in zip(self._collectors, self._teams, strict=True)
        ]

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
        if self.checker:
            self.checker.after([copy for turn in turns for copy in turn.copies], stepped=stepped)
        return Report(replies, stepped, restarted, self._seeds, self._seeds_before)
