"""From the buffers and the replies to the batches that the caller gets."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import compress
from operator import itemgetter
from typing import Any, TypeAlias

import numpy as np
from gymnasium.vector import AutoresetMode
from numpy.typing import NDArray

from supersuit_next._core.arrays import FALSE, any_set
from supersuit_next._core.batch import ALL, Batch, Facts, Flags, Index
from supersuit_next._core.buffers import Buffers
from supersuit_next._core.errors import VecEnvValueError, notify
from supersuit_next._core.info_table import InfoTable, merge
from supersuit_next._core.infos import ROW_KEYS, InfoBatch, batch_table
from supersuit_next._core.layout import Layout
from supersuit_next._core.options import Settings
from supersuit_next._core.states import State
from supersuit_next._engine.episodes import Episodes, SeedColumn
from supersuit_next._engine.scheduler import PendingStep
from supersuit_next._shard.commands import Reply

_OURS = (*ROW_KEYS, "final_obs", "final_info")
_SAME_STEP, _DISABLED = AutoresetMode.SAME_STEP, AutoresetMode.DISABLED  # enums are slow to read
_COPY = np.ndarray.copy

MaskSource: TypeAlias = Callable[[int, Sequence[int]], Flags]  # takes a team and copies


class Batcher:
    """Makes a batch per team, and remembers what the last call did.

    Attributes:
        mode: The autoreset mode in force.
        resets_partly: Whether the caller has ever reset only some copies. That returns the other
            rows again, so results are then copied even with `copy=False`, as in DISABLED mode.
        calls: How many results there have been.
        began: The copies that began a game in the last call.
        ended: The copies whose game ended in it.
        truncated: Those of them in which an agent was truncated, and not terminated.
        cut_short: The copies that were not stepped in it, because their envs had been lost.
        final_state: For each copy, the state in which the last game that it reported ended.
        facts: For each team, those of its last batch.
    """

    def __init__(
        self, layout: Layout, buffers: Buffers, settings: Settings, episodes: Episodes
    ) -> None:
        self.teams, self._buffers = layout.teams, buffers.teams
        self.final_state = buffers.final_state
        self._copies_results = settings.copy
        self._episodes = episodes if settings.reseed_episodes else None
        self._everyone = [np.ones_like(each.in_game) for each in buffers.teams]
        self._row_copies = [np.arange(layout.num_copies).repeat(len(x.agents)) for x in self.teams]
        self._rows_by_copy = [
            np.arange(len(each)).reshape(layout.num_copies, -1) for each in self._everyone
        ]
        # For sticky flags: the rows whose agents have finished in the game under way.
        self._gone = [~each for each in self._everyone] if settings.done_signal == "sticky" else []
        # By team: the rows whose next action will be used, and those that were in the game under
        # way before the last step.
        self._acting = [~each for each in self._everyone]
        self._acted = [~each for each in self._everyone]
        # The rows that are in the game. They differ from `_acting` only if an agent may wait.
        self._in_game = [~each for each in self._everyone] if layout.may_wait else []
        self._own_keys = (*_OURS, "alive") if buffers.teams[0].lives else _OURS
        self._reserved = frozenset(self._own_keys) | {f"_{key}" for key in self._own_keys}
        self._warned: set[str] = set()
        self.mode = settings.autoreset_mode
        self.resets_partly = False
        self.calls = 0
        self.began: list[int] = []
        self.ended: list[int] = []
        self.truncated: list[int] = []
        self.cut_short: list[int] = []
        self.facts: list[Facts] = []
        self._all_copies = range(layout.num_copies)

    def collect(
        self,
        steps: Sequence[PendingStep],
        copies: Sequence[int] | None,
        masks: MaskSource,
        *,
        stepped: bool,
    ) -> list[Batch]:
        """The batches of some copies, or of all. Raise the first error of any of the steps."""
        replies, restarted = self._sum_up(steps)
        return self.batches(replies, restarted, copies, masks, stepped=stepped)

    def note_call(
        self, began: list[int], ended: list[int], truncated: list[int], cut_short: list[int]
    ) -> None:
        """Count another call, and set the attributes that say what it did."""
        self.calls += 1
        self.began, self.ended, self.truncated, self.cut_short = began, ended, truncated, cut_short

    def batches(
        self,
        replies: Sequence[Reply],
        restarted: list[int],
        copies: Sequence[int] | None,
        masks: MaskSource,
        *,
        stepped: bool,
    ) -> list[Batch]:
        """The batches of the call that was last noted. Their infos come from `replies`."""
        batches, self.facts = [], []
        returned = ALL if copies is None else np.array(copies, np.intp)
        same_step = self.mode is _SAME_STEP
        must_copy = self._copies_results or self.resets_partly or self.mode is _DISABLED
        for index, arrays in enumerate(self._buffers):
            team, rows_by_copy = self.teams[index], self._rows_by_copy[index]
            rows = ALL if copies is None else rows_by_copy.take(copies, 0).ravel()
            take: Any = _COPY if copies is None else itemgetter(rows)  # either gives a new array
            acts_next = take(arrays.acts_next)
            acted = played = take(self._acting[index]) if stepped else acts_next & False
            self._acting[index][rows] = acts_next
            if self._in_game:
                played = self._in_game[index][rows] & stepped
                self._in_game[index][rows] = arrays.in_game[rows]
            if stepped:
                self._acted[index][rows] = played
            if self.began:
                self._acted[index][rows_by_copy.take(self.began, 0)] = FALSE
            if self._gone:
                self._stick_flags(index, rows, stepped)
            infos = self._infos(index, rows, replies, acts_next, restarted, stepped)
            leaves, rewards = arrays.observations, arrays.rewards
            terminated, truncated = arrays.terminated, arrays.truncated
            if must_copy or copies is not None:
                leaves, rewards = [*map(take, leaves)], take(rewards)
                terminated, truncated = take(terminated), take(truncated)
            seen = team.observation.batch(leaves)
            facts = Facts(
                self.calls,
                team.name,
                len(team.agents),
                returned,
                rows,
                acted,
                played,
                arrays,
                self.began,
                self.ended,
                self.cut_short,
                same_step,
                tuple(infos),
            )
            self.facts.append(facts)
            legal = partial(masks, index, self._all_copies if copies is None else copies)
            batches.append(Batch(seen, rewards, terminated, truncated, infos, facts, legal))
        return batches

    def episode_starts(self, team: int) -> NDArray[np.bool_]:
        """For each of a team's rows: whether its last result was its agent's first observation."""
        return self._acting[team] > self._acted[team]

    def release(self) -> None:
        """Let go of the buffers."""
        self._buffers, self.final_state, self.facts = [], [], []

    def save(self) -> State:
        """What the last call did, and who has acted."""
        return {
            "began": self.began,
            "ended": self.ended,
            "truncated": self.truncated,
            "cut_short": self.cut_short,
            "gone": self._gone,
            "acting": self._acting,
            "acted": self._acted,
        }

    def load(self, state: State) -> None:
        """Take what `save` gave."""
        self.began, self.ended = state["began"], state["ended"]
        self.truncated, self.cut_short = state["truncated"], state["cut_short"]
        self._gone, self._acting, self._acted = state["gone"], state["acting"], state["acted"]

    def _sum_up(self, steps: Sequence[PendingStep]) -> tuple[list[Reply], list[int]]:
        """Note what the steps did. Return their replies, and the copies that were restarted."""
        replies: list[Reply] = []
        restarted: list[int] = []
        self.note_call([], [], [], [])
        for step in steps:
            if step.errors:
                raise step.errors[min(step.errors)]
            replies += step.replies
            restarted += step.restarted
            self.cut_short += step.cut_short
        for reply in replies:
            self.began += reply.began
            self.ended += reply.ended
            for message in reply.warnings:
                if message not in self._warned:
                    self._warned.add(message)
                    notify(message)
        if self.ended:  # now, because a later step may be writing the rows when the caller asks
            for arrays in self._buffers:
                if any_set(arrays.truncated):
                    by_row = (arrays.finished & arrays.truncated) > arrays.terminated
                    by_copy = by_row.reshape(len(self._all_copies), -1)[self.ended].sum(axis=1)
                    self.truncated += compress(self.ended, by_copy.tolist())
        return replies, restarted

    def _stick_flags(self, index: int, rows: Index, stepped: bool) -> None:
        """Keep `terminated` set on the padding that follows an agent's last step."""
        arrays, began = self._buffers[index], self._by_row(index, self.began)[rows]
        gone = self._gone[index][rows]
        if stepped:
            # If a game began in this call, the flags are still the old game's only in SAME_STEP.
            gone = gone & np.where(began, self.mode is _SAME_STEP, ~arrays.in_game[rows])
            arrays.terminated[rows] |= gone
            gone |= arrays.finished[rows]
        self._gone[index][rows] = gone & ~began

    def _infos(
        self,
        index: int,
        rows: Index,
        replies: Sequence[Reply],
        acts_next: Flags,
        restarted: list[int],
        stepped: bool,
    ) -> InfoBatch:
        """The infos of these rows of a team: the env's own, and then the library's keys."""
        same_step = self.mode is _SAME_STEP
        tables: list[InfoTable] = []
        finals: list[InfoTable] = []
        for reply in replies:
            if index in reply.infos:
                tables.append(reply.infos[index])
            if index in reply.final_infos:
                (finals if same_step else tables).append(reply.final_infos[index])
        infos = self._batch(index, tables, rows) if tables else InfoBatch()
        everyone = self._everyone[index] if rows is ALL else self._everyone[index][rows]
        infos["agent_mask"], infos["_agent_mask"] = acts_next, everyone.copy()
        if lives := self._buffers[index].lives:
            infos["alive"] = lives.in_game[rows] & self._buffers[index].in_game[rows]
            infos["_alive"] = everyone.copy()
        if restarted:
            marks = self._by_row(index, restarted)[rows]
            infos["restarted"], infos["_restarted"] = marks, marks.copy()
        if self._episodes:
            column = self._episodes.seed_column()
            infos["episode_seed"], infos["_episode_seed"] = self._seed_rows(column, index, rows)
        if stepped and same_step and any_set(self._buffers[index].finished[rows]):
            self._add_finals(index, infos, finals, rows)
        return infos

    def _add_finals(
        self, index: int, infos: InfoBatch, tables: list[InfoTable], rows: Index
    ) -> None:
        """SAME_STEP: add the last observations and infos of the agents that have just finished."""
        arrays, tree = self._buffers[index], self.teams[index].observation
        finished = arrays.finished[rows].copy()
        places = finished.nonzero()[0].tolist()
        numbers = places if isinstance(rows, slice) else rows[places].tolist()
        final_obs = np.empty(len(finished), object)  # which is filled with None
        values = tree.rows(arrays.final_observations, numbers)
        final_obs[finished] = np.fromiter(values, object, len(values))
        final_info = self._batch(index, tables, rows) if tables else InfoBatch()
        if self._episodes:
            seeds, seeded = self._seed_rows(self._episodes.seed_column(self.began), index, rows)
            final_info["episode_seed"] = seeds * finished
            final_info["_episode_seed"] = seeded & finished
        infos["final_obs"], infos["_final_obs"] = final_obs, finished
        infos["final_info"], infos["_final_info"] = final_info, finished.copy()

    def _seed_rows(self, column: SeedColumn, index: int, rows: Index) -> tuple[NDArray[Any], Flags]:
        """Spread each copy's seed, and whether it has one, over these rows of a team."""
        copies = self._row_copies[index] if rows is ALL else self._row_copies[index][rows]
        return column.seeds[copies], column.is_seeded[copies]

    def _batch(self, index: int, tables: list[InfoTable], rows: Index) -> InfoBatch:
        """The env's own infos for these rows of a team."""
        table = tables[0] if len(tables) == 1 else merge(tables)
        if not self._reserved.isdisjoint(table):
            key = next(key for key in table if key in self._reserved)
            raise VecEnvValueError(
                f"The info of {self.teams[index].who(table[key].rows[0])} has the key {key!r}, "
                f"which the vector env needs for itself. Rename it: {list(self._own_keys)} and "
                "their masks are taken."
            )
        if isinstance(rows, slice):
            return batch_table(table, len(self._everyone[index]))
        table.renumber({row: place for place, row in enumerate(rows.tolist())})
        return batch_table(table, len(rows))

    def _by_row(self, index: int, copies: list[int]) -> Flags:
        """For each of a team's rows: whether it is in one of these copies."""
        marks = np.zeros_like(self._everyone[index])
        marks[self._rows_by_copy[index][copies]] = True
        return marks
