"""Stepping a `BatchedEnv`: actions from the buffers into it, and its results into the buffers.

The env never sees `pad` and `agent_id`. Each `AgentPlan` says what they do to whole arrays.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from supersuit_next._core.arrays import cast
from supersuit_next._core.buffers import Buffers, TeamBuffers
from supersuit_next._core.copying import snapshot
from supersuit_next._core.errors import VecEnvValueError
from supersuit_next._core.info_table import BadInfo, InfoTable
from supersuit_next._core.layout import Layout, Team, select
from supersuit_next._core.spaces import MASK_KEYS, MASKABLE, Leaf, SpaceTree, mask_width
from supersuit_next._core.writers import Misfit, NestCheck, pad
from supersuit_next._envs.building import Built
from supersuit_next._fast.padding import plan_of
from supersuit_next._preprocess.padding import narrow_arrays
from supersuit_next._preprocess.placement import Placement
from supersuit_next._preprocess.plan import Plan
from supersuit_next._preprocess.transform import Role
from supersuit_next._shard.batch_call import BOOL, AgentGroup, BatchCall, Chosen, Flags
from supersuit_next._shard.commands import Reply, ResetArgs
from supersuit_next._shard.results import stray_reward

_STEP_FLAGS = ("terminated", "truncated", "in_game")
_MASK_KEYS = frozenset(MASK_KEYS)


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
        plan = plan_of(built.env, layout.agents)
        self._observations = _Observations(plan, layout, self._teams)
        self._actions = _Actions(plan, layout, self._teams)
        self._masks = _Masks(plan, layout, self._teams)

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
        rewards = np.where(present | (rewards == rewards), rewards, 0)  # NaN is no reward
        if not self._layout.together and np.count_nonzero(stray := (rewards != 0) > present):
            place, column = np.argwhere(stray)[0]
            raise stray_reward(copies[place], self._layout.agents[column], rewards[place, column])
        self._write_rewards(call, rewards)
        for team, columns in zip(self._teams, self._columns, strict=True):
            team.in_game[where] = team.acts_next[where] = playing[:, columns]
            team.finished[where] = finished[:, columns]
            team.truncated[where] = (finished & truncated)[:, columns]
            team.terminated[where] = (finished & (terminated | ~truncated))[:, columns]
        self._write_result(call, present, playing, reply)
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

    def _write_rewards(self, call: BatchCall, rewards: NDArray[Any]) -> None:
        try:
            with np.errstate(over="raise", under="ignore"):
                for team, columns in zip(self._teams, self._columns, strict=True):
                    team.rewards[call.chosen.where] = rewards[:, columns]
        except FloatingPointError:
            raise call.refusal("rewards that a float32 holds", rewards) from None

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
        if (tree := self._layout.state) is not None:  # last: the env may reuse its arrays for it
            state = BatchCall(self.env, "state", call.chosen)
            for leaf, array in zip(tree.leaves, self._buffers.state, strict=True):
                expected = leaf.shape, leaf.dtype, leaf.path
                array[call.chosen.where] = state.array("the state", state.result, expected)

    def _pad_absent(self, copies: Sequence[int], present: Flags) -> None:
        teams = zip(self._layout.teams, self._buffers.teams, self._columns, strict=True)
        for team, arrays, columns in teams:
            absent = team.row_numbers(copies)[~present[:, columns].ravel()]
            for leaf, array in zip(team.observation.leaves, arrays.observations, strict=True):
                pad(leaf, array, absent)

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


class _Observations:
    """Writes the env's observations. Here and below, `teams` are `(copies, agents, ...)`."""

    def __init__(self, plan: Plan, layout: Layout, teams: Sequence[TeamBuffers]) -> None:
        groups = _agent_groups(plan, layout, "observation")
        self._targets = [
            (group, *target)
            for group in groups
            for target in _observation_targets(group, layout.teams[group.team], teams[group.team])
        ]
        self._nests = [(each, NestCheck(each.tree.space)) for each in groups if each.tree.nested]
        self._templates = [
            (array, np.array([plan[a].placements[x.path].template for a in team.agents], x.dtype))
            for team, arrays in zip(layout.teams, teams, strict=True)
            for x, array in zip(team.observation.leaves, arrays.observations, strict=True)
            if plan[team.agents[0]].steps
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
        self._groups = _agent_groups(plan, layout, "action")
        self._sources = [
            _action_sources(group, layout.teams[group.team], teams[group.team])
            for group in self._groups
        ]

    def read(self, where: Any, everyone_acts: bool) -> Any:
        """The actions of these copies, laid out as `BatchedEnv.step` takes them."""
        by_agent: dict[Any, Any] = {}
        stacked: list[NDArray[Any]] = []
        for group, sources in zip(self._groups, self._sources, strict=True):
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
    """Keeps the action masks that came with each copy's last result."""

    def __init__(self, plan: Plan, layout: Layout, teams: Sequence[TeamBuffers]) -> None:
        self._teams = teams
        groups = _agent_groups(plan, layout, "action")
        self._groups = [group for group in groups if isinstance(group.tree.space, MASKABLE)]
        # By each group's first agent: the width of its own mask, and any buffers that hold it.
        self._widths = {group.first: mask_width(group.tree.space) for group in self._groups}
        self._observed = {
            group.first: found
            for group in groups
            if (found := _observed_mask(group, layout.teams[group.team], teams[group.team]))
        }
        # By team: for each agent, the choices that are not padding.
        self._allowed = {
            index: np.array([plan[agent].mask_placement.template for agent in team.agents])
            for index, team in enumerate(layout.teams)
            if isinstance(team.action.space, MASKABLE)
        }
        self._kept: dict[int, Flags] = {}  # by team, for every slot, once any mask has come

    def keep(self, call: BatchCall, num_slots: int) -> None:
        """Copy the masks from the first that has any: the result, its observations, its infos.

        The rows must be written already.
        """
        result, in_infos = call.result, None
        if result.infos:
            in_infos = next((result.infos[key] for key in MASK_KEYS if key in result.infos), None)
        if result.action_masks is None and in_infos is None and not self._observed:
            if call.method == "reset":
                _refuse_undeclared_mask(call)
            for team, kept in self._kept.items():
                kept[call.chosen.slots] = self._allowed[team]
            return
        for group in self._groups:
            if group.team not in self._kept:
                self._kept[group.team] = np.tile(self._allowed[group.team], (num_slots, 1, 1))
            rows, own = (call.chosen.slots, group.places), self._own_masks(call, group, in_infos)
            group.plan.mask_placement.write(self._kept[group.team], rows, own)

    def legal(self, chosen: Chosen, team: int) -> Flags:
        """A mask for each of the team's rows. One that does not act may take any action it has."""
        allowed = self._allowed[team]
        if team not in self._kept:
            return np.tile(allowed, (len(chosen.copies), 1))
        acting = self._teams[team].acts_next[chosen.where][..., None]
        masks = np.where(acting, self._kept[team][chosen.slots], allowed)
        return masks.reshape(-1, allowed.shape[1])

    def _own_masks(self, call: BatchCall, group: AgentGroup, in_infos: Any) -> Flags:
        """The group's masks over its own action space, as `(copies, agents, choices)`."""
        given, width = call.result.action_masks, self._widths[group.first]
        rows = call.chosen.where, group.places
        acting = self._teams[group.team].acts_next[rows]
        if given is None and (observed := self._observed.get(group.first)):
            parts = [at.read(array[rows]).reshape(*acting.shape, -1) for array, at in observed]
            own = np.concatenate(parts, axis=2)
            if own.shape[2] == self._allowed[group.team].shape[1]:  # the env pads it itself
                own = group.plan.mask_placement.read(own)
        elif (given := in_infos if given is None else given) is not None:
            own = call.of_group("action masks", given, group, ((width,), None, ()))
        else:
            return np.ones(width, np.bool_)
        flags, changed = cast(own, BOOL)
        if flags.shape[2] != width or (changed is not None and changed[acting].any()):
            raise call.refusal(f"action masks of {width} zeros and ones", own)
        return flags


def _agent_groups(plan: Plan, layout: Layout, role: Role) -> list[AgentGroup]:
    """The groups in which the env keeps its agents' observations, or their actions."""
    trees = {agent: SpaceTree(getattr(each.own, f"{role}_space")) for agent, each in plan.items()}
    for tree in trees.values():
        if not all(leaf.fixed for leaf in tree.leaves):
            raise VecEnvValueError(
                "A BatchedEnv needs spaces whose values have a fixed size, but one is "
                f"{tree.space}."
            )
    is_stacked = all(tree.space == trees[layout.agents[0]].space for tree in trees.values())
    # Agents with equal spaces may still have their observed masks moved to different cells.
    by_team = is_stacked and all(x.is_corner for y in plan.values() for x in y.placements.values())
    groups = []
    for index, team in enumerate(layout.teams):
        size = len(team.agents) if by_team else 1
        for start in range(0, len(team.agents), size):
            first, places = team.agents[start], slice(start, start + size)
            positions = [plan[agent].own.position for agent in team.agents[places]]
            columns = select(positions) if is_stacked else None
            groups.append(AgentGroup(index, first, places, columns, trees[first], plan[first]))
    return groups


def _observation_targets(
    group: AgentGroup, team: Team, arrays: TeamBuffers
) -> list[tuple[Leaf, NDArray[Any], Placement]]:
    """For each leaf of the group's own observations: its buffer, and its cells in a row of that."""
    paths = [leaf.path for leaf in team.observation.leaves]
    return [
        (leaf, arrays.observations[paths.index(leaf.path)], group.plan.placements[leaf.path])
        for leaf in SpaceTree(group.plan.own.observation_space).leaves
    ]


def _action_sources(
    group: AgentGroup, team: Team, arrays: TeamBuffers
) -> list[tuple[Leaf, NDArray[Any], Any]]:
    """For each leaf of the group's own actions: its buffer, and its padded space or else None."""
    paths, sources = [leaf.path for leaf in team.action.leaves], []
    for own in group.tree.leaves:
        index = paths.index(own.path)
        common = team.action.leaves[index].space
        sources.append((own, arrays.actions[index], None if common == own.space else common))
    return sources


def _observed_mask(
    group: AgentGroup, team: Team, arrays: TeamBuffers
) -> list[tuple[NDArray[Any], Placement]]:
    """Where the outermost mask in its observations is: in one array, or in one per dimension."""
    found: dict[tuple[Any, ...], list[tuple[NDArray[Any], Placement]]] = {}
    for leaf, array, placement in _observation_targets(group, team, arrays):
        if depth := next((i for i, key in enumerate(leaf.path, 1) if key in _MASK_KEYS), 0):
            found.setdefault(leaf.path[:depth], []).append((array, placement))
    return found[min(found, key=len)] if found else []


def _refuse_undeclared_mask(call: BatchCall) -> None:
    """Only what the space declares is read, so any other mask would be dropped in silence."""
    seen = call.result.observations
    for each in (seen, *seen.values()) if isinstance(seen, Mapping) else ():
        if isinstance(each, Mapping) and not _MASK_KEYS.isdisjoint(each):
            expected = "its masks as action_masks, since observation_space does not declare them"
            raise call.refusal(expected, each)


def _index(copies: Sequence[int]) -> slice | NDArray[np.intp]:
    chosen = select(copies)
    return chosen if isinstance(chosen, slice) else np.array(chosen, np.intp)
