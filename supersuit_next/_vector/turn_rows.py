"""From the engine's row per player to the row per copy that a caller sees."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias, cast

import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode
from numpy.typing import NDArray

from supersuit_next._core.arrays import FALSE, TRUE, all_set, any_set, put_rows
from supersuit_next._core.batch import ALL, Batch, Flags
from supersuit_next._core.buffers import Buffers
from supersuit_next._core.errors import VecEnvError
from supersuit_next._core.info_table import InfoTable
from supersuit_next._core.spaces import observed_mask
from supersuit_next._core.states import State, require_like
from supersuit_next._core.writers import pad
from supersuit_next._engine.batches import Batcher
from supersuit_next._engine.engine import Engine
from supersuit_next._engine.masks import too_late
from supersuit_next._engine.move_log import MoveLog
from supersuit_next._policies.players import Move
from supersuit_next._policies.runner import PolicyRunner
from supersuit_next._shard.commands import Reply

Indices: TypeAlias = NDArray[np.intp]
Places: TypeAlias = NDArray[np.int64]  # for each copy: an index into `possible_agents`, or -1

_SAME_STEP = AutoresetMode.SAME_STEP  # looking up a member of an enum is slow


class CopyRows:
    """A row per copy, which shows one of its players. They are batched as any team's rows are.

    One result may take many moves. To make one, call `open`, then `follow` after each of the
    engine's calls, and then `batch`.

    Attributes:
        log: What the engine's last call did.
        team: A team with one agent, which describes these rows.
        buffers: The rows, and the state in which each copy's last reported game ended.
        arrays: The rows alone. Their owner writes the rewards, and may change the flags.
        everyone: The index of each copy.
        batcher: It knows what the last result did.
    """

    def __init__(self, engine: Engine, name: Any) -> None:
        self._engine, self.log = engine, cast(MoveLog, engine.batcher)
        self._width = len(engine.layout.agents)
        self.team = replace(engine.layout.teams[0], agents=(name,))
        layout = replace(engine.layout, agents=(name,), teams=(self.team,))
        self.buffers = Buffers(layout)
        self.arrays = self.buffers.teams[0]
        for own, final in zip(self.buffers.final_state, engine.buffers.final_state, strict=True):
            own[...] = final
        settings = replace(engine.settings, copy=True)
        self.batcher = Batcher(layout, self.buffers, settings, engine.episodes)
        self.everyone: Indices = np.arange(layout.num_copies)
        # A mask that is in the rows already need not come with each reply as well.
        tree, space = self.team.observation, self.team.action.space
        leaf = None if settings.pad or engine.spec.observed_masks_mislead else observed_mask(tree)
        shape = (space.n,) if isinstance(space, spaces.Discrete) else None
        self._mask_leaf = leaf if leaf is not None and tree.leaves[leaf].shape == shape else None
        # By copy: the engine's row of the player last truncated, and its mask if that was read.
        self._last_masks: dict[int, tuple[int, Flags | VecEnvError | None]] = {}

    def action_masks(self, team: int, copies: Sequence[int], final: bool = False) -> Flags:
        """The masks of these copies' rows, as the engine gives them for its own."""
        own, is_all = self.arrays, copies == range(len(self.everyone))
        chosen = self.everyone if is_all else np.array(copies, np.intp)
        masks = self.legal_moves(chosen)
        if (final or self.log.mode is not _SAME_STEP) and any_set(own.truncated):
            for place in np.flatnonzero(own.needs_bootstrap(chosen)).tolist():
                last = self._last_mask(copies[place], final)
                masks[place] = last if last is not None and (final or last.any()) else True
        return masks

    def legal_moves(self, copies: Indices) -> Flags:
        """The mask of the player to move in each of these copies."""
        self._engine.require_idle("read the action masks", copies.tolist())
        rows = self.log.mover_rows[copies]
        if self._mask_leaf is not None:
            observed = self._engine.buffers.teams[0].observations[self._mask_leaf].take(rows, 0)
            masks: NDArray[np.bool_] = observed.astype(np.bool_)
            if not any_set(masks != observed):  # else the plain way says what is wrong
                if len(over := (self.log.to_move[copies] < 0).nonzero()[0]):
                    masks[over] = True
                return masks
        masks = self._engine.action_masks(0, copies.tolist())
        masks = masks.take(np.arange(len(rows)) * self._width + rows % self._width, axis=0)
        # A finished copy is read in some player's row, which may have that player's last mask.
        masks[(self.log.to_move[copies] < 0) & self._engine.buffers.teams[0].truncated[rows]] = True
        return masks

    def _last_mask(self, copy: int, final: bool) -> Flags | None:
        """The mask of the last observation of the player that the copy's row has truncated."""
        row, mask = self._last_masks.get(copy, (-1, None))
        if mask is None:
            mask = self._engines_last_mask(row) if row >= 0 else too_late()
        if isinstance(mask, VecEnvError) and final:
            raise mask
        return None if isinstance(mask, VecEnvError) else mask

    def _engines_last_mask(self, row: int) -> Flags | VecEnvError:
        try:
            return self._engine.last_mask(0, row)
        except VecEnvError as error:  # which is for whoever asks
            return error

    def ask(self, runner: PolicyRunner, copies: Indices) -> Move:
        """Have a policy choose these copies' moves, and write them for the engine's next step."""
        rows = self.log.mover_rows[copies]
        seen = [array.take(rows, 0) for array in self._engine.buffers.teams[0].observations]
        masks = partial(self.legal_moves, copies)
        move = runner.propose(self.team.observation.batch(seen), masks, rows)
        try:
            self._engine.write_actions(move.actions, rows)
        except Exception as error:
            error.add_note(f"This came from {runner.name}, for {len(rows)} moves.")
            raise
        return move

    def exit_infos(self) -> dict[tuple[int, int], dict[Any, Any]]:
        """By copy and place: the last info of each player who left with one in the last call."""
        infos: dict[tuple[int, int], dict[Any, Any]] = {}
        for reply in self.log.replies:
            for key, column in reply.final_infos.get(0, {}).items():
                for row, value in zip(column.rows, column.unpack(), strict=True):
                    infos.setdefault(divmod(row, self._width), {})[key] = value
        return infos

    def open(self) -> None:
        """Begin a result."""
        self._began: list[int] = []
        self._ended: list[int] = []
        self._cut_short: list[int] = []
        self._restarted: list[int] = []
        self._infos: dict[int, dict[Any, Any]] = {}  # by copy
        self._last_infos: dict[int, dict[Any, Any]] = {}
        self._truncated: list[int] = []  # by all players' flags, and not only by the row's

    def reset(self, seed: Any, options: Any, mask: NDArray[np.bool_] | None) -> None:
        """Have the engine reset every copy, or those that `mask` selects."""
        self._engine.reset(seed, options, None if mask is None else (mask.repeat(self._width),))
        self.clear(np.array(self.log.began, np.intp))

    def clear(self, copies: Indices | slice = ALL) -> None:
        """Zero the rewards and flags of copies that have been stepped or reset."""
        own = self.arrays
        for array in (own.rewards, own.terminated, own.truncated, own.finished, own.unobserved):
            array[copies] = FALSE

    def finish(self, copies: Indices, rows: Indices) -> None:
        """The players in these rows of the engine's have left. Keep what they saw last."""
        own, theirs = self.arrays, self._engine.buffers.teams[0]
        name = "final_observations" if self.log.mode is _SAME_STEP else "observations"
        for leaf, source in enumerate(getattr(theirs, name)):
            put_rows(getattr(own, name)[leaf], copies, source.take(rows, 0))
        own.terminated[copies] = theirs.terminated[rows]
        own.truncated[copies] = theirs.truncated[rows]
        own.unobserved[copies] = theirs.unobserved[rows]
        own.finished[copies] = TRUE
        if any_set(theirs.truncated):
            for copy, row in zip(copies.tolist(), rows.tolist(), strict=True):
                self._last_masks[copy] = row, None
                if self._mask_leaf is not None:  # copy it now: a state holds no final observations
                    observed = getattr(own, name)[self._mask_leaf][copy]
                    self._last_masks[copy] = row, observed.astype(np.bool_)
                elif theirs.terminated[row]:  # only others ran out of time, so it has no last mask
                    self._last_masks[copy] = row, np.ones(1, np.bool_)
                elif self._engine.has_masks_on(0):  # read it now, since others may move on
                    self._last_masks[copy] = row, self._engines_last_mask(row)
        if (infos := self.exit_infos()) or self._last_infos:
            for copy, place in (divmod(row, self._width) for row in rows.tolist()):
                self._last_infos[copy] = infos.get((copy, place), {})

    def follow(self, ended: Indices, places: Places) -> None:
        """Take in the engine's last call.

        Args:
            ended: The copies whose ended games the result is to report.
            places: For each copy, the player whose infos its row shows.
        """
        log, listed = self.log, ended.tolist()
        self._ended += listed
        self._began += log.began
        self._restarted += log.restarted
        if log.truncated or log.cut_short:
            self._truncated += set(log.truncated).intersection(listed)
            self._cut_short += set(log.cut_short).intersection(listed)
        for leaf, own in enumerate(self.buffers.final_state):
            own[ended] = self._engine.buffers.final_state[leaf][ended]
        for reply in log.replies:
            if reply.infos:
                self._take(reply.infos, places)

    def batch(self, copies: Sequence[int] | None, *, stepped: bool) -> Batch:
        """The result for some copies, or for all. Each row shows the player to move."""
        self._show_movers(ALL if copies is None else np.array(copies, np.intp))
        replies = []
        if self._infos or self._last_infos:
            finished = self.arrays.finished
            last = {copy: info for copy, info in self._last_infos.items() if finished[copy]}
            replies.append(Reply(_as_tables(self._infos), _as_tables(last)))
        batcher, masks = self.batcher, self.action_masks
        began = sorted(dict.fromkeys(self._began))  # unlike a set, it keeps them in order
        batcher.mode = self.log.mode
        batcher.note_call(began, self._ended, self._truncated, self._cut_short)
        return batcher.batches(replies, self._restarted, copies, masks, stepped=stepped)[0]

    def _show_movers(self, copies: Indices | slice) -> None:
        """Write what the player to move sees, in some copies or in `ALL`.

        A copy with nobody to move keeps a last observation that it has just got, or is padding.
        """
        own, log = self.arrays, self.log
        own.in_game[copies] = own.acts_next[copies] = shown = log.to_move[copies] >= 0
        playing = self.everyone[copies][shown]
        rows = log.mover_rows[playing]
        for leaf, source in enumerate(self._engine.buffers.teams[0].observations):
            put_rows(own.observations[leaf], playing, source.take(rows, 0))
        if log.mode is not _SAME_STEP:
            shown |= own.finished[copies]
        if not all_set(shown):
            for each, array in zip(self.team.observation.leaves, own.observations, strict=True):
                pad(each, array, self.everyone[copies][~shown])

    def save(self, engine: State) -> State:
        """The engine's state, and beside it the last result."""
        last = {
            copy: (row, None if isinstance(mask, VecEnvError) else mask)
            for copy, (row, mask) in self._last_masks.items()
        }
        own = {"rows": self.buffers.save(), "batcher": self.batcher.save(), "last_masks": last}
        return {"engine": engine, **own}

    def load(self, state: State, truncate: bool) -> Batch:
        """Load the engine from what `save` gave, and show that result again."""
        require_like({"rows": self.buffers.save(), "batcher": self.batcher.save()}, state)
        self._engine.load(state["engine"], truncate=truncate)
        self.buffers.load(state["rows"])
        self._last_masks = dict(state["last_masks"])
        self.open()
        self.follow(self.everyone[:0], self.log.to_move)
        self._began = []  # those of the saved step, which a load does not begin again
        batch = self.batch(None, stepped=False)
        self.batcher.load(state["batcher"])
        return batch

    def _take(self, tables: Mapping[int, InfoTable], places: Places) -> None:
        """Keep the infos that the tables have for the players in `places`."""
        for table in tables.values():
            wanted: Sequence[int] = places.tolist()
            for key, column in table.items():
                for row, value in zip(column.rows, column.unpack(), strict=True):
                    copy, place = divmod(row, self._width)
                    if place == wanted[copy]:
                        self._infos.setdefault(copy, {})[key] = value


def _as_tables(by_copy: Mapping[int, dict[Any, Any]]) -> dict[int, InfoTable]:
    """The infos that are not empty, as a reply holds them: in a table for the one team."""
    if not (copies := sorted(copy for copy, info in by_copy.items() if info)):
        return {}
    table = InfoTable()
    table.add(copies, [by_copy[copy] for copy in copies])
    return {0: table}
