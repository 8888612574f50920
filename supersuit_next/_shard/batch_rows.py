"""Stepping a `BatchedEnv`: actions from the buffers into it, and its results into the buffers.

The env never sees `pad` and `agent_id`. Each `AgentPlan` says what they do to whole arrays.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from supersuit_next._core.arrays import all_set, cast
from supersuit_next._core.buffers import Buffers, TeamBuffers
from supersuit_next._core.layout import Layout
from supersuit_next._core.spaces import is_maskable, mask_width
from supersuit_next._core.writers import Misfit, NestCheck, pad
from supersuit_next._envs.building import Built
from supersuit_next._preprocess.padding import narrow_arrays
from supersuit_next._preprocess.plan import Plan
from supersuit_next._shard.batch_base import (
    BatchStepper,
    action_sources,
    agent_groups,
    joined_masks,
    observation_targets,
    observed_masks,
    templates,
)
from supersuit_next._shard.batch_call import BOOL, AgentGroup, BatchCall, Chosen, Flags
from supersuit_next._shard.commands import Reply, ResetArgs

_STEP_FLAGS = ("terminated", "truncated", "in_game")


class BatchRows(BatchStepper):
    """Steps a `BatchedEnv` whose agents all act at once."""

    def __init__(self, built: Built, layout: Layout, buffers: Buffers) -> None:
        super().__init__(built, layout, buffers)
        self._teams = [team.by_agent(layout.num_copies) for team in buffers.teams]
        self._team_columns = list(zip(self._teams, self._columns, strict=True))
        self._observations = _Observations(self._plan, layout, self._teams)
        self._actions = _Actions(self._plan, layout, self._teams)
        self._masks = _Masks(self._plan, layout, self._teams)

    def reset(self, copies: Sequence[int], args: Sequence[ResetArgs], reply: Reply) -> None:
        call, playing = self._begin_games(copies, args)
        chosen = call.chosen
        for team, columns in self._team_columns:
            team.in_game[chosen.where] = True if playing is None else playing[:, columns]
            team.acts_next[chosen.where] = team.in_game[chosen.where]
        self._write_result(call, playing, playing, reply)

    def step(self, copies: Sequence[int], reply: Reply) -> list[int] | None:
        chosen = self._choose(copies)
        where, before = chosen.where, self._in_game(chosen)
        call = BatchCall(self.env, "step", chosen, self._actions.read(where, before is None))
        rewards = call.array("rewards", call.result.rewards, ((self._width,), None, ()))
        flags = [*map(call.flags, _STEP_FLAGS)]
        if before is None and flags[0] is flags[1] is flags[2] is None:  # the usual step
            self._write_rewards(call, rewards)
            self._write_result(call, None, None, reply)
            return None

        nobody = np.zeros((len(copies), self._width), np.bool_)
        terminated, truncated, listed = (nobody if each is None else each for each in flags)
        before = ~nobody if before is None else before
        playing = (before if call.result.in_game is None else listed) & ~(terminated | truncated)
        finished, present = before & ~playing, before | playing
        self._write_rewards(call, self._credited(copies, rewards, present))
        for team, columns in self._team_columns:
            team.in_game[where] = team.acts_next[where] = playing[:, columns]
            team.finished[where] = finished[:, columns]
            team.truncated[where] = (finished & truncated)[:, columns]
            team.terminated[where] = (finished & (terminated | ~truncated))[:, columns]
        self._write_result(call, present, playing, reply)
        over = np.flatnonzero(~playing.any(axis=1)).tolist()
        return [copies[place] for place in over] if finished.any() else None

    def action_masks(self, copies: Sequence[int], team: int) -> Flags:
        chosen, allowed = self._choose(copies), self._masks.allowed[team]
        acting = self._teams[team].acts_next[chosen.where]
        if (found := self._masks_of(chosen, team, acting)) is None:
            return np.tile(allowed, (len(copies), 1))
        return np.where(acting[..., None], found, allowed).reshape(-1, allowed.shape[1])

    def last_masks(self, copies: Sequence[int], team: int, rows: Flags) -> Flags:
        marked = rows.reshape(len(copies), -1)
        if (found := self._masks_of(self._choose(copies), team, marked)) is None:
            return np.tile(self._masks.allowed[team], (len(copies), 1))[rows]
        return found[marked]

    def _masks_of(self, chosen: Chosen, team: int, wanted: Flags) -> Flags | None:
        """The team's masks as `(copies, agents, choices)`, or None. Only the `wanted` are right."""
        if (kept := self._masks.kept.get(team)) is not None:
            return kept[chosen.slots]
        if self._mask_method is None or not len(places := np.flatnonzero(wanted.any(axis=1))):
            return None
        masks = np.tile(self._masks.allowed[team], (len(wanted), 1, 1))
        call = BatchCall(self.env, self._mask_method, chosen.some(places))
        self._masks.write_asked(call, team, masks, places, wanted[places])
        return masks

    def _in_game(self, chosen: Chosen) -> Flags | None:
        """Who is in these copies' games, or None if everyone is."""
        for team in self._teams:
            if not all_set(team.in_game[chosen.where]):
                break
        else:
            return None
        flags = np.empty((len(chosen.copies), self._width), np.bool_)
        for team, columns in self._team_columns:
            flags[:, columns] = team.in_game[chosen.where]
        return flags

    def _write_rewards(self, call: BatchCall, rewards: NDArray[Any]) -> None:
        rewards = call.float32(rewards)
        for team, columns in self._team_columns:
            team.rewards[call.chosen.where] = rewards[:, columns]

    def _write_result(
        self, call: BatchCall, present: Flags | None, playing: Flags | None, reply: Reply
    ) -> None:
        """Write what a reset and a step both give.

        `present` agents have an observation, and `playing` ones act next. None is every agent.
        """
        self._observations.write(call)
        if present is not None and not present.all():
            self._pad_absent(call.chosen.copies, present)
        if call.result.infos is not None:
            self._write_infos(call, playing, reply.infos)
            if present is not None and playing is not None:
                self._write_infos(call, present > playing, reply.final_infos)
        self._masks.keep(call, len(self.slots))
        self._write_state(call.chosen)

    def _pad_absent(self, copies: Sequence[int], present: Flags) -> None:
        teams = zip(self._layout.teams, self._buffers.teams, self._columns, strict=True)
        for team, arrays, columns in teams:
            absent = team.row_numbers(copies)[~present[:, columns].ravel()]
            for leaf, array in zip(team.observation.leaves, arrays.observations, strict=True):
                pad(leaf, array, absent)


class _Observations:
    """Writes the env's observations. Here and below, `teams` are `(copies, agents, ...)`."""

    def __init__(self, plan: Plan, layout: Layout, teams: Sequence[TeamBuffers]) -> None:
        groups = agent_groups(plan, layout, "observation")
        self._targets = [
            (group, *target)
            for group in groups
            for target in observation_targets(group, layout.teams[group.team], teams[group.team])
        ]
        self._nests = [(each, NestCheck(each.tree.space)) for each in groups if each.tree.nested]
        self._templates = [
            each
            for team, arrays in zip(layout.teams, teams, strict=True)
            for each in templates(plan, team, arrays)
        ]

    def write(self, call: BatchCall) -> None:
        """Write every agent's row, whether or not it is in the game."""
        where, seen = call.chosen.where, call.result.observations
        for array, template in self._templates:
            array[where] = template
        for group, leaf, array, placement in self._targets:
            values = call.of_group("observations", seen, group, (leaf.shape, leaf.dtype, leaf.path))
            placement.write(array, (where, group.places), values)
        for group, nests in self._nests:
            try:
                nests.write([seen[group.first] if group.columns is None else seen], (), ())
            except Misfit as misfit:
                raise call.refusal(f"observations that fit, but one {misfit}", seen) from None


class _Actions:
    """Reads the actions out of the buffers, as new arrays of the agents' own spaces."""

    def __init__(self, plan: Plan, layout: Layout, teams: Sequence[TeamBuffers]) -> None:
        self._teams, self._width = teams, len(layout.agents)
        self._groups = agent_groups(plan, layout, "action")
        self._sources = [
            (group, action_sources(group, layout.teams[group.team], teams[group.team]))
            for group in self._groups
        ]

    def read(self, where: Any, everyone_acts: bool) -> Any:
        """The actions of these copies, laid out as `BatchedEnv.step` takes them."""
        by_agent: dict[Any, Any] = {}
        stacked: list[NDArray[Any]] = []
        for group, sources in self._sources:
            parts = []
            for leaf, array, padded in sources:
                part = array[where, group.places]
                part = part.copy() if padded is None else narrow_arrays(part, padded, leaf.space)
                if not everyone_acts:  # the actions of padding rows were never checked
                    part[~self._teams[group.team].acts_next[where, group.places]] = leaf.padding
                parts.append(part)
            if group.columns is None:
                by_agent[group.first] = group.tree.nest(part[:, 0] for part in parts)
            elif len(self._groups) == 1:
                stacked = parts
            else:
                shapes = ((len(part), self._width, *part.shape[2:]) for part in parts)
                stacked = stacked or [*map(np.empty, shapes, (part.dtype for part in parts))]
                for whole, part in zip(stacked, parts, strict=True):
                    whole[:, group.columns] = part
        return by_agent or self._groups[0].tree.batch(stacked)


class _Masks:
    """Keeps the action masks that came with each copy's last result.

    Attributes:
        allowed: By team: for each agent, the choices that are not padding.
        kept: By team: the masks of every slot, once any have come.
    """

    def __init__(self, plan: Plan, layout: Layout, teams: Sequence[TeamBuffers]) -> None:
        self._teams = teams
        groups = agent_groups(plan, layout, "action")
        self._groups = [group for group in groups if is_maskable(group.tree.space)]
        # By each group's first agent: the width of its own mask, and any buffers that hold it.
        self._widths = {group.first: mask_width(group.tree.space) for group in self._groups}
        self._observed = {
            group.first: found
            for group in groups
            if (found := observed_masks(group, layout.teams[group.team], teams[group.team]))
        }
        self.allowed = {
            index: np.array([plan[agent].mask_placement.template for agent in team.agents])
            for index, team in enumerate(layout.teams)
            if is_maskable(team.action.space)
        }
        self.kept: dict[int, Flags] = {}

    def keep(self, call: BatchCall, num_slots: int) -> None:
        """Copy the masks from the first that has any: the result, its observations, its infos.

        The rows must be written already.
        """
        given = call.given_masks(len(self._observed) == len(self._groups) > 0)
        if given is None and not self._observed:
            for team, kept in self.kept.items():
                kept[call.chosen.slots] = self.allowed[team]
            return
        for group in self._groups:
            if group.team not in self.kept:
                self.kept[group.team] = np.tile(self.allowed[group.team], (num_slots, 1, 1))
            rows, own = (call.chosen.slots, group.places), self._own_masks(call, group, given)
            group.plan.mask_placement.write(self.kept[group.team], rows, own)

    def write_asked(
        self, call: BatchCall, team: int, masks: Flags, places: NDArray[np.intp], wanted: Flags
    ) -> None:
        """Write what the env's own method gave into these places of the team's `masks`."""
        for group in self._groups:
            if group.team == team:
                own = self._read(call, group, call.result)
                flags = self._flags(call, group, own, wanted[:, group.places])
                group.plan.mask_placement.write(masks, (places, group.places), flags)

    def _own_masks(self, call: BatchCall, group: AgentGroup, given: Any) -> Flags:
        """The group's masks over its own action space, as `(copies, agents, choices)`."""
        rows = call.chosen.where, group.places
        acting = self._teams[group.team].acts_next[rows]
        if call.result.action_masks is None and (observed := self._observed.get(group.first)):
            parts = [at.read(array[rows]).reshape(*acting.shape, -1) for array, at in observed]
            own = np.concatenate(parts, axis=2)
            if own.shape[2] == self.allowed[group.team].shape[1]:  # the env pads it itself
                own = group.plan.mask_placement.read(own)
        elif given is not None:
            own = self._read(call, group, given)
        else:
            return np.ones(self._widths[group.first], np.bool_)
        return self._flags(call, group, own, acting)

    def _read(self, call: BatchCall, group: AgentGroup, given: Any) -> NDArray[Any]:
        is_by_agent = group.columns is None and isinstance(given, Mapping)
        own = given.get(group.first) if is_by_agent else given
        read = partial(call.of_group, "action masks", given, group)
        return joined_masks(own, group.tree, self._widths[group.first], read)

    def _flags(self, call: BatchCall, group: AgentGroup, own: NDArray[Any], used: Flags) -> Flags:
        width, (flags, changed) = self._widths[group.first], cast(own, BOOL)
        if flags.shape[2] != width or (changed is not None and changed[used].any()):
            raise call.refusal(f"action masks of {width} zeros and ones", own)
        return flags
