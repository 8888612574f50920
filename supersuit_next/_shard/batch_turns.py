"""Stepping a turn-based `BatchedEnv`, whose arrays are those of each copy's player to move.

It writes the rows as `turn_based.py` does: a row changes only on its player's turns, and when that
player leaves. The players have equal spaces, so their plans differ only in the ids that they add.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from supersuit_next._core.arrays import FALSE, TRUE, all_set, any_set, cast, whole_rows
from supersuit_next._core.buffers import Buffers
from supersuit_next._core.errors import VecEnvValueError
from supersuit_next._core.layout import Layout, name_copies
from supersuit_next._core.spaces import is_maskable, mask_width
from supersuit_next._core.writers import Misfit, NestCheck
from supersuit_next._envs.building import Built
from supersuit_next._preprocess.padding import narrow_arrays
from supersuit_next._shard.batch_base import (
    BatchStepper,
    action_sources,
    agent_groups,
    joined_masks,
    observation_targets,
    observed_masks,
    templates,
)
from supersuit_next._shard.batch_call import BOOL, BatchCall, Chosen, Flags
from supersuit_next._shard.commands import Reply, ResetArgs
from supersuit_next._shard.simulator import MissingMasksError

Indices = NDArray[np.intp]


class BatchTurns(BatchStepper):
    """It indexes the buffers by row, which NumPy does far more quickly than by copy and player."""

    def __init__(self, built: Built, layout: Layout, buffers: Buffers) -> None:
        super().__init__(built, layout, buffers)
        (team,), (arrays,) = layout.teams, buffers.teams
        self._team, self._arrays = team, arrays
        self._rows = np.arange(len(arrays.in_game)).reshape(-1, self._width)  # by copy and player
        seen = agent_groups(self._plan, layout, "observation")[0]
        acts = agent_groups(self._plan, layout, "action")[0]
        self._num_players = np.array(self._width, np.uintp)  # NumPy is slow to convert an int
        # `put_rows` would make these views anew at each write, which slows a step of few copies.
        self._targets = [(*x, whole_rows(x[1])) for x in observation_targets(seen, team, arrays)]
        self._paddings = [
            (whole_rows(array), whole_rows(np.full((1, *leaf.shape), leaf.padding, leaf.dtype)))
            for leaf, array in zip(team.observation.leaves, arrays.observations, strict=True)
        ]
        self._templates = templates(self._plan, team, arrays)
        self._nests, self._num_keys = NestCheck(seen.tree.space), len(seen.tree.flat_keys) or None
        self._action_tree, self._sources = acts.tree, action_sources(acts, team, arrays)
        self._observed_masks = observed_masks(acts, team, arrays)
        self._given_masks: Flags | None = None  # by slot, if the last result had any
        self._mask_width = mask_width(acts.tree.space) if is_maskable(acts.tree.space) else 0
        # By row: whose observation its copy's result had, when players last finished there.
        self._last_shown = np.full(self._rows.size, -1, np.intp)

    def reset(self, copies: Sequence[int], args: Sequence[ResetArgs], reply: Reply) -> None:
        call, playing = self._begin_games(copies, args)
        rows, arrays = self._rows_of(call.chosen), self._arrays
        arrays.in_game[rows] = TRUE if playing is None else playing
        arrays.acts_next[rows] = FALSE
        self._pad(rows)
        self._write_turns(call, rows, reply)
        self._write_state(call.chosen)

    def step(self, copies: Sequence[int], reply: Reply) -> list[int] | None:
        chosen, arrays = self._choose(copies), self._arrays
        rows = self._rows_of(chosen)
        movers = rows.compress(arrays.acts_next[rows].ravel())
        call = BatchCall(self.env, "step", chosen, self._read_actions(movers))
        rewards = call.array("rewards", call.result.rewards, ((self._width,), None, ()))
        arrays.acts_next[movers] = FALSE

        present = arrays.in_game[rows]
        finished = self._write_flags(call, rows, present)
        if not all_set(present):
            rewards = self._credited(copies, rewards, present)
        arrays.rewards[rows] = call.float32(rewards)
        shown, over = self._write_turns(call, rows, reply)
        if finished is not None:
            if call.result.infos is not None:
                self._write_infos(call, finished, reply.final_infos)
            self._write_last_observations(chosen, rows, finished, shown, over)
        self._write_state(chosen)
        return None if finished is None else [*map(copies.__getitem__, over.tolist())]

    def action_masks(self, copies: Sequence[int], team: int) -> Flags:
        chosen = self._choose(copies)
        acting = self._arrays.acts_next.take(rows := self._rows_of(chosen))
        placement = self._plan[self._team.agents[0]].mask_placement
        masks = np.tile(placement.template, (rows.size, 1))
        if self._given_masks is not None:
            own = self._given_masks[chosen.slots[acting.any(axis=1)]]
        elif self._observed_masks:
            own = self._masks_in_rows(chosen, rows[acting])
        elif self._mask_method and len(places := np.flatnonzero(acting.any(axis=1))):
            call = BatchCall(self.env, self._mask_method, chosen.some(places))
            own = self._checked_masks(call, call.result, ...)
        else:
            return masks
        placement.write(masks, (np.flatnonzero(acting),), own)
        return masks

    def last_masks(self, copies: Sequence[int], team: int, rows: Flags) -> Flags:
        chosen, marked = self._choose(copies), rows.reshape(len(copies), -1)
        numbers = self._rows_of(chosen)[marked]
        # Unless masks are observed, the env gives only that of the player whom its result showed.
        places, missing = marked.nonzero()[0], numbers != self._last_shown[numbers]
        if self._given_masks is not None:
            own = self._given_masks[chosen.slots[places]]
        elif self._observed_masks:
            own, missing[:] = self._masks_in_rows(chosen, numbers), False
        elif self._mask_method:
            asked, which = np.unique(places, return_inverse=True)
            call = BatchCall(self.env, self._mask_method, chosen.some(asked))
            own = self._checked_masks(call, call.result, ...)[which]
        else:
            own, missing[:] = np.ones((len(numbers), self._mask_width), np.bool_), False
        placement = self._plan[self._team.agents[0]].mask_placement
        masks = np.tile(placement.template, (len(numbers), 1))
        placement.write(masks, (slice(None),), own)
        if missing.any():
            masks[missing] = False
            raise MissingMasksError(
                "The BatchedEnv gave no action mask for the last observation of "
                f"{self._team.who(int(numbers[missing][0]))}, which was truncated on another "
                'player\'s turn. Give the masks only in the observations, under "action_mask", so '
                "that last_observations has them too.",
                masks,
            )
        return masks

    def _rows_of(self, chosen: Chosen) -> Indices:
        where = chosen.where
        return self._rows[where] if isinstance(where, slice) else self._rows.take(where, 0)

    def _read_actions(self, movers: Indices) -> Any:
        parts = []
        for leaf, array, padded in self._sources:
            part = array.take(movers, 0)
            parts.append(part if padded is None else narrow_arrays(part, padded, leaf.space))
        return self._action_tree.batch(parts)

    def _write_flags(self, call: BatchCall, rows: Indices, present: Flags) -> Flags | None:
        """Write who has left and who has joined. Return the former, or None if nobody has left.

        `present` has the players who were in the game. Those who have joined are added to it.
        """
        terminated, truncated = call.flags("terminated"), call.flags("truncated")
        listed, arrays = call.flags("in_game"), self._arrays
        if terminated is truncated is listed is None:
            return None
        playing = present if listed is None else listed
        for flagged in (terminated, truncated):
            playing = playing if flagged is None else playing > flagged
        finished = present > playing
        left = rows[finished]
        arrays.in_game[left], arrays.finished[left], arrays.terminated[left] = FALSE, TRUE, TRUE
        if truncated is not None:
            arrays.truncated[left] = truncated[finished]
            only_truncated = truncated if terminated is None else truncated > terminated
            arrays.terminated[left] = ~only_truncated[finished]
        if listed is not None:
            arrays.in_game[rows[playing]] = True
            present |= playing
        return finished if len(left) else None

    def _write_turns(self, call: BatchCall, rows: Indices, reply: Reply) -> tuple[Indices, Indices]:
        """Give each copy's turn to the player that the result names. `in_game` is up to date.

        Returns:
            For each copy, the row whose observation the result has, or else -1. And the places
            among the copies of those whose games are over.
        """
        arrays, to_move = self._arrays, call.to_move()
        shown = written = rows[:, 0] + to_move
        is_player = to_move.view(np.uintp) < self._num_players  # a negative one becomes large
        if all_set(is_player):
            acts = arrays.in_game[written]
        else:
            shown, written = np.where(is_player, shown, -1), np.where(is_player, shown, rows[:, 0])
            acts = arrays.in_game[written] & is_player
        over = (~acts).nonzero()[0]
        if len(over) and any_set(arrays.in_game[rows.take(over, 0)]):
            raise call.refusal("to_move as the index of a player who is in the game", to_move)
        arrays.acts_next[written] = acts
        self._write_observations(call, call.result.observations, written)
        if call.result.infos is not None:
            self._write_infos(call, arrays.acts_next.take(rows), reply.infos)
        self._keep_masks(call, acts)
        return shown, over

    def _write_observations(
        self, call: BatchCall, seen: Any, rows: Indices, whose: Flags | None = None
    ) -> None:
        """`seen` has an observation for each of `rows`. Write all, or those that `whose` marks."""
        players, rows = rows.shape[1:], rows if whose is None else rows[whose]
        for array, by_player in self._templates:
            array[rows] = by_player[rows % self._width]
        for leaf, array, placement, items in self._targets:
            values = call.array("observations", seen, (players + leaf.shape, leaf.dtype, leaf.path))
            values = values if whose is None else values[whose]
            if self._templates:
                placement.write(array, (rows,), values)
            else:
                items.put(rows, np.ndarray(rows.size, items.dtype, np.ascontiguousarray(values)))
        if type(seen) is dict and len(seen) == self._num_keys:
            return  # it has just the keys that were read
        try:
            self._nests.write([seen], (), ())
        except Misfit as misfit:
            raise call.refusal(f"observations that fit, but one {misfit}", seen) from None

    def _write_last_observations(
        self, chosen: Chosen, rows: Indices, finished: Flags, shown: Indices, over: Indices
    ) -> None:
        """Ask for those of the players who have left. If the env has none, they get padding."""
        if self._given_masks is not None or not self._observed_masks:
            self._last_shown[rows] = shown[:, None]
        arrays = self._arrays
        if hasattr(self.env, "last_observations"):
            places, whose, in_those = over, None, finished.take(over, 0)
            # Usually those who have left are all the players of the games that are over.
            if np.count_nonzero(finished) > in_those.size or not all_set(in_those):
                whose = finished[places := np.flatnonzero(finished.any(axis=1))]
            call = BatchCall(self.env, "last_observations", chosen.some(places))
            return self._write_observations(call, call.result, rows.take(places, 0), whose)
        unseen = rows[finished & (rows != shown[:, None])]
        if len(truncated := unseen[~arrays.terminated[unseen]]):
            raise VecEnvValueError(
                f"The BatchedEnv truncated {self._team.who(int(truncated[0]))}, which is not the "
                "player to move, so a learner has no observation to bootstrap from. Give it a "
                "method last_observations(copies), which returns what every player sees."
            )
        arrays.unobserved[unseen] = True
        self._pad(unseen)

    def _pad(self, rows: Indices) -> None:
        for items, padding in self._paddings:
            items.put(rows, padding)

    def _keep_masks(self, call: BatchCall, acts: Flags) -> None:
        """Copy the masks that came with the result, unless those in the rows outrank them."""
        given = call.given_masks(bool(self._observed_masks))
        if given is None or not self._mask_width:
            if self._given_masks is not None:
                self._given_masks[call.chosen.slots] = True
            return
        flags = self._checked_masks(call, given, acts)
        if self._given_masks is None:
            self._given_masks = np.ones((len(self.slots), self._mask_width), np.bool_)
        self._given_masks[call.chosen.slots] = flags

    def _checked_masks(self, call: BatchCall, given: Any, used: Any) -> Flags:
        """The movers' masks as bools. Only the copies that `used` selects must have good ones."""
        width, read = self._mask_width, partial(call.array, "action masks", given)
        flags, changed = cast(joined_masks(given, self._action_tree, width, read), BOOL)
        if changed is not None and changed[used].any():
            raise call.refusal(f"action masks of {width} zeros and ones", given)
        return flags

    def _masks_in_rows(self, chosen: Chosen, rows: Indices) -> Flags:
        """The masks in these rows' observations. They are read only if the caller asks."""
        parts = [at.read(array[rows]) for array, at in self._observed_masks]
        flat = [each.reshape(len(rows), np.prod(each.shape[1:], dtype=int)) for each in parts]
        flags, changed = cast(np.concatenate(flat, axis=1), BOOL)
        width = self._mask_width
        if flags.shape[1] != width or (changed is not None and changed.any()):
            raise VecEnvValueError(
                f"Expected the observations of {name_copies(chosen.copies)} to have action masks "
                f"of {width} zeros and ones. BatchedResult says how each array is laid out."
            )
        return flags
