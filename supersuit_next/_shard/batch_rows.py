"""The rows of the copies that one `BatchedEnv` holds: actions in, and results out."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from supersuit_next._core.buffers import Buffers
from supersuit_next._core.copying import snapshot
from supersuit_next._core.info_table import BadInfo, InfoTable
from supersuit_next._core.layout import Layout, select
from supersuit_next._core.writers import Misfit, NestCheck, pad
from supersuit_next._envs.batched import beneath_padding
from supersuit_next._envs.building import Built
from supersuit_next._shard import batch_lanes
from supersuit_next._shard.batch_call import BatchCall, Chosen, Flags
from supersuit_next._shard.batch_lanes import narrowed
from supersuit_next._shard.batch_masks import BatchMasks
from supersuit_next._shard.commands import Reply, ResetArgs

_STEP_FLAGS = ("terminated", "truncated", "in_game")


class BatchRows:
    """Steps a `BatchedEnv` as `Simulator` says. `built` describes any one of its copies.

    Attributes:
        env: The `BatchedEnv`.
        slots: By copy, in rising order: its index in `env`.
    """

    def __init__(self, built: Built, layout: Layout, buffers: Buffers) -> None:
        self._layout, self._buffers = layout, buffers
        self._width = len(layout.agents)
        self._teams = [team.by_agent(layout.num_copies) for team in buffers.teams]
        self._columns = [select([*map(layout.agents.index, t.agents)]) for t in layout.teams]
        self._templates = [batch_lanes.templates(built, team) for team in layout.teams]
        self._paths = list(batch_lanes.observation_paths(built, layout.teams))
        nested = [path.lane for path in self._paths if path.lane.tree.nested]
        self._nests = {lane.agents[0]: (lane, NestCheck(lane.tree.space)) for lane in nested}
        own_actions = beneath_padding(built.env).action_space
        self._lanes = batch_lanes.lanes(built, layout.teams, own_actions)
        self._spaces = [batch_lanes.action_spaces(x, layout.teams[x.team]) for x in self._lanes]
        self._masks = BatchMasks(built, [*zip(layout.teams, self._teams, strict=True)], self._lanes)

    def hold(self, env: Any, copies: Sequence[int]) -> None:
        """Step these copies, in rising order, with this env from now on."""
        slots = {copy: slot for slot, copy in enumerate(copies)}
        everyone = Chosen(copies, np.arange(len(copies)), _index(copies), self._width)
        self.env, self.slots, self._all = env, slots, everyone

    def reset(self, copies: Sequence[int], args: Sequence[ResetArgs], reply: Reply) -> None:
        chosen = self._choose(copies)
        seeds = [seed for seed, _ in args]
        options = [options and snapshot(options) for _, options in args]
        call = BatchCall(self.env, "reset", chosen, seeds, options)
        playing = call.flags("in_game")
        if playing is not None and not playing.any(axis=1).all():
            raise call.refusal("in_game to have an agent in each copy", playing)
        for team, columns in zip(self._teams, self._columns, strict=True):
            team.in_game[chosen.where] = True if playing is None else playing[:, columns]
            team.acts_next[chosen.where] = team.in_game[chosen.where]
        self._show(call, playing, playing, reply)

    def step(self, copies: Sequence[int], reply: Reply) -> list[int] | None:
        chosen = self._choose(copies)
        where, before = chosen.where, self._in_game(chosen)
        call = BatchCall(self.env, "step", chosen, self._actions(where, before))
        rewards = call.array("rewards", call.result.rewards, ((self._width,), None, ()))
        flags = [*map(call.flags, _STEP_FLAGS)]
        if before is None and flags[0] is flags[1] is flags[2] is None:  # the usual step
            self._pay(call, rewards)
            self._show(call, None, None, reply)
            return None

        nobody = np.zeros((len(copies), self._width), np.bool_)
        terminated, truncated, listed = (nobody if each is None else each for each in flags)
        before = ~nobody if before is None else before
        playing = (before if call.result.in_game is None else listed) & ~(terminated | truncated)
        finished, present = before & ~playing, before | playing
        self._pay(call, np.where(present, rewards, 0))
        for team, columns in zip(self._teams, self._columns, strict=True):
            team.in_game[where] = team.acts_next[where] = playing[:, columns]
            team.finished[where] = finished[:, columns]
            team.truncated[where] = (finished & truncated)[:, columns]
            team.terminated[where] = (finished & (terminated | ~truncated))[:, columns]
        self._show(call, present, playing, reply)
        over = np.flatnonzero(~playing.any(axis=1)).tolist()
        return [copies[place] for place in over] if finished.any() else None

    def action_masks(self, copies: Sequence[int], team: int) -> Flags:
        return self._masks.legal(self._choose(copies), team)

    def _choose(self, copies: Sequence[int]) -> Chosen:
        if len(copies) == len(self.slots):
            return self._all
        slots = np.array([self.slots[copy] for copy in copies], np.intp)
        return Chosen(copies, slots, _index(copies), self._width)

    def _in_game(self, chosen: Chosen) -> Flags | None:
        """Who is in these copies' games, or None if everyone is."""
        for team in self._teams:
            if np.count_nonzero(own := team.in_game[chosen.where]) < own.size:
                break
        else:
            return None
        flags = np.empty((len(chosen.copies), self._width), np.bool_)
        for team, columns in zip(self._teams, self._columns, strict=True):
            flags[:, columns] = team.in_game[chosen.where]
        return flags

    def _actions(self, where: Any, in_game: Flags | None) -> Any:
        by_agent: dict[Any, Any] = {}
        stacked: list[NDArray[Any]] = []
        for lane, spaces in zip(self._lanes, self._spaces, strict=True):
            team, parts = self._teams[lane.team], []
            for leaf, array, pair in zip(lane.tree.leaves, team.actions, spaces, strict=True):
                parts.append(narrowed(array[where, lane.places], *pair).copy())
                if in_game is not None:  # those of padding rows were never judged
                    parts[-1][~team.acts_next[where, lane.places]] = leaf.padding
            if lane.columns is None:
                by_agent[lane.agents[0]] = lane.tree.nest(part[:, 0] for part in parts)
            elif len(self._lanes) == 1:
                stacked = parts
            else:
                shapes = ((len(part), self._width, *part.shape[2:]) for part in parts)
                stacked = stacked or [*map(np.empty, shapes, (part.dtype for part in parts))]
                for whole, part in zip(stacked, parts, strict=True):
                    whole[:, lane.columns] = part
        return by_agent or self._lanes[0].tree.batch(stacked)

    def _pay(self, call: BatchCall, rewards: NDArray[Any]) -> None:
        try:
            with np.errstate(over="raise", under="ignore"):
                for team, columns in zip(self._teams, self._columns, strict=True):
                    team.rewards[call.chosen.where] = rewards[:, columns]
        except FloatingPointError:
            raise call.refusal("rewards that a float32 holds", rewards) from None

    def _show(
        self, call: BatchCall, present: Flags | None, playing: Flags | None, reply: Reply
    ) -> None:
        """Write what a reset and a step both give. None stands for every agent."""
        self._write_observations(call, present)
        if call.result.infos is not None:
            self._write_infos(call, playing, reply.infos)
            if present is not None and playing is not None:
                self._write_infos(call, present > playing, reply.final_infos)
        self._masks.keep(call, len(self.slots))
        if (tree := self._layout.state) is not None:  # last: the env may reuse its arrays for it
            state = BatchCall(self.env, "state", call.chosen)
            for leaf, array in zip(tree.leaves, self._buffers.state, strict=True):
                form = leaf.shape, leaf.dtype, leaf.path
                array[call.chosen.where] = state.array("the state", state.result, form)

    def _write_observations(self, call: BatchCall, present: Flags | None) -> None:
        where = call.chosen.where
        for team, templates in zip(self._teams, self._templates, strict=True):
            for array, template in zip(team.observations, templates, strict=False):
                array[where] = template
        for lane, leaf, which, corner in self._paths:
            form = leaf.shape, leaf.dtype, leaf.path
            values = call.of_lane("observations", call.result.observations, lane, form)
            self._teams[lane.team].observations[which][where, lane.places, *corner] = values
        for agent, (lane, nests) in self._nests.items():
            seen = call.result.observations
            try:
                nests.write([seen[agent] if lane.columns is None else seen], (), ())
            except Misfit as misfit:
                raise call.refusal(f"observations that fit, but one {misfit}", seen) from None
        if present is not None and not present.all():
            teams = zip(self._layout.teams, self._buffers.teams, self._columns, strict=True)
            for described, arrays, columns in teams:
                absent = described.row_numbers(call.chosen.copies)[~present[:, columns].ravel()]
                for which, leaf in enumerate(described.observation.leaves):
                    pad(leaf, arrays.observations[which], absent)

    def _write_infos(
        self, call: BatchCall, whose: Flags | None, tables: dict[int, InfoTable]
    ) -> None:
        copies, infos = call.chosen.copies, call.infos()
        whose = np.ones((len(copies), self._width), np.bool_) if whose is None else whose
        for index, team in enumerate(self._layout.teams if infos else ()):
            columns, table = self._columns[index], tables.setdefault(index, InfoTable())
            marks = whose[:, columns]
            rows = team.row_numbers(copies)[marks.ravel()]
            for key, values in infos.items():
                try:
                    table.add_array(key, rows.tolist(), values[:, columns][marks])
                except BadInfo as bad:
                    raise call.refusal(f"infos that can be kept, but the {bad}", values) from bad


def by_home(copies: Sequence[int], homes: Mapping[int, BatchRows]) -> Iterable[Sequence[int]]:
    """The copies of each batch together, and one by one those that are in none."""
    groups: dict[object, list[int]] = {}
    for copy in copies:
        groups.setdefault(homes.get(copy, copy), []).append(copy)
    return groups.values()


def _index(copies: Sequence[int]) -> slice | NDArray[np.intp]:
    chosen = select(copies)
    return chosen if isinstance(chosen, slice) else np.array(chosen, np.intp)
