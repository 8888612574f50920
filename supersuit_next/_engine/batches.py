"""From the buffers and the replies to the batch that the caller gets."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from supersuit_next._data.buffers import TeamBuffers
from supersuit_next._data.info_table import InfoTable, merge
from supersuit_next._data.infos import InfoBatch, batch_table
from supersuit_next._data.layout import Team
from supersuit_next._data.writers import is_large
from supersuit_next._shard.commands import Reply
from supersuit_next._util.errors import VecEnvValueError

_OURS = ("agent_mask", "final_obs", "final_info", "restarted", "episode_seed")
_RESERVED = frozenset(_OURS) | {f"_{key}" for key in _OURS}


class Batch(NamedTuple):
    """What a step gives for one team. After a reset only the observations and infos count."""

    observations: Any
    rewards: NDArray[np.float32]
    terminated: NDArray[np.bool_]
    truncated: NDArray[np.bool_]
    infos: InfoBatch


class Report(NamedTuple):
    """What happened in one call, besides what is in the buffers."""

    replies: list[Reply]
    has_finals: bool  # it was a step in SAME_STEP mode
    restarted: list[int]  # copies
    seeds: Sequence[int | None] | None  # of each copy's episode, if those are to be reported
    seeds_before: Sequence[int | None]  # likewise, when the step began


class Collector:
    """Makes one team's batches.

    Args:
        owned: Whether the batches belong to the caller, rather than being views of the buffers.
        lends: Whether large observation arrays may be given to the caller and replaced, so that
            they are written only once.

    Attributes:
        lent: The large observation arrays in the buffers are now the caller's. `renew` must be
            called before anything more is written.
        keys: The info keys of the last batch.
    """

    def __init__(
        self, index: int, team: Team, buffers: TeamBuffers, *, owned: bool, lends: bool
    ) -> None:
        self._index = index
        self._team = team
        self._buffers = buffers
        self._owned = owned
        self._large = [lends and leaf.fixed and is_large(leaf) for leaf in team.observation.leaves]
        self._everyone = np.ones(len(buffers.mask), np.bool_)
        self.lent = False
        self.keys: tuple[str, ...] = ()

    def collect_all(self, report: Report, *, keep: bool) -> Batch:
        """The batch of every row. With `keep`, the observations are always copies."""
        b = self._buffers
        infos = self._infos(report, None)
        arrays = b.observations
        if keep:
            arrays = [array.copy() for array in arrays]
        elif self._owned:
            self.lent = True in self._large
            pairs = zip(arrays, self._large)  # noqa: B905 (a hot path)
            arrays = [array if large else array.copy() for array, large in pairs]
        observations = self._team.observation.batch(arrays)
        if not self._owned:
            return Batch(observations, b.rewards, b.terminated, b.truncated, infos)
        return Batch(observations, b.rewards.copy(), b.terminated.copy(), b.truncated.copy(), infos)

    def collect(self, report: Report, rows: NDArray[np.intp]) -> Batch:
        """The batch of the rows of some copies."""
        b = self._buffers
        observations = self._team.observation.batch([array[rows] for array in b.observations])
        infos = self._infos(report, rows)
        return Batch(observations, b.rewards[rows], b.terminated[rows], b.truncated[rows], infos)

    def renew(self) -> None:
        """Put new, unwritten arrays in the place of those that were lent."""
        arrays, leaves = self._buffers.observations, self._team.observation.leaves
        for which, leaf in enumerate(leaves):
            if self._large[which]:
                arrays[which] = np.empty((len(self._everyone), *leaf.shape), leaf.dtype)
        self.lent = False

    def _infos(self, report: Report, rows: NDArray[np.intp] | None) -> InfoBatch:
        b, index = self._buffers, self._index
        chosen = slice(None) if rows is None else rows
        live, everyone = b.mask, self._everyone
        if rows is not None:
            live, everyone = live[rows], everyone[rows]
        infos = self._batch([r.infos[index] for r in report.replies if index in r.infos], rows)
        infos["agent_mask"], infos["_agent_mask"] = live.copy(), everyone.copy()
        if report.restarted:
            copies = np.arange(len(b.mask))[chosen] // len(self._team.agents)
            restarted = np.isin(copies, report.restarted)
            infos["restarted"], infos["_restarted"] = restarted, restarted.copy()
        if report.seeds is not None:
            self._add_seeds(infos, report.seeds, chosen, everyone)
        if report.has_finals and np.count_nonzero(b.finished[chosen]):
            self._add_finals(infos, report, rows)
        self.keys = tuple(infos)
        return infos

    def _add_finals(self, infos: InfoBatch, report: Report, rows: NDArray[np.intp] | None) -> None:
        b, index = self._buffers, self._index
        numbers = np.arange(len(b.mask)) if rows is None else rows
        finished = b.finished[numbers]
        final_obs = np.full(len(numbers), None)
        for place in np.flatnonzero(finished).tolist():
            final_obs[place] = self._team.observation.row(b.final_observations, numbers[place])
        tables = [r.final_infos[index] for r in report.replies if index in r.final_infos]
        final_info = self._batch(tables, rows)
        if report.seeds is not None:
            self._add_seeds(final_info, report.seeds_before, numbers, finished)
        infos["final_obs"], infos["_final_obs"] = final_obs, finished
        infos["final_info"], infos["_final_info"] = final_info, finished.copy()

    def _add_seeds(
        self, infos: InfoBatch, seeds: Sequence[int | None], rows: Any, present: NDArray[np.bool_]
    ) -> None:
        by_row = np.repeat([seed or 0 for seed in seeds], len(self._team.agents))
        infos["episode_seed"], infos["_episode_seed"] = by_row[rows] * present, present.copy()

    def _batch(self, tables: list[InfoTable], rows: NDArray[np.intp] | None) -> InfoBatch:
        if not tables:
            return InfoBatch()
        table = tables[0] if len(tables) == 1 else merge(tables)
        if not _RESERVED.isdisjoint(table):
            key = next(key for key in table if key in _RESERVED)
            raise VecEnvValueError(
                f"The info of {self._team.who(table[key].rows[0])} has the key {key!r}, which the "
                f"vector env needs for itself. Rename it: {list(_OURS)} and their masks are taken."
            )
        if rows is None:
            return batch_table(table, len(self._everyone))
        table.renumber({row: place for place, row in enumerate(rows.tolist())})
        return batch_table(table, len(rows))
