"""What stepping a `BatchedEnv` needs, whether its agents act at once or take turns.

The env never sees `pad` and `agent_id`. Each `AgentPlan` says what they do to whole arrays.
"""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from supersuit_next._core.arrays import any_set
from supersuit_next._core.buffers import Buffers, TeamBuffers
from supersuit_next._core.copying import snapshot
from supersuit_next._core.errors import VecEnvTypeError, VecEnvValueError
from supersuit_next._core.info_table import BadInfo, InfoTable
from supersuit_next._core.layout import Layout, Team, select
from supersuit_next._core.spaces import MASK_KEYS, MASK_METHODS, Leaf, SpaceTree, mask_columns
from supersuit_next._envs.building import Built
from supersuit_next._fast.padding import plan_of
from supersuit_next._preprocess.placement import Keys, Placement
from supersuit_next._preprocess.plan import Plan
from supersuit_next._preprocess.transform import Role
from supersuit_next._shard.batch_call import AgentGroup, BatchCall, Chosen, Expected, Flags
from supersuit_next._shard.commands import Reply, ResetArgs
from supersuit_next._shard.results import stray_reward


class BatchStepper(ABC):
    """Steps a `BatchedEnv` as `Simulator` says. `built` describes any one of its copies.

    Attributes:
        env: The `BatchedEnv`.
        slots: By copy, in rising order: its index in `env`.
    """

    def __init__(self, built: Built, layout: Layout, buffers: Buffers) -> None:
        self._layout, self._buffers = layout, buffers
        self._width, self._takes_turns = len(layout.agents), built.spec.turn_based
        self._columns = [select([*map(layout.agents.index, t.agents)]) for t in layout.teams]
        self._plan = plan_of(built.env, layout.agents)

    def hold(self, env: Any, copies: Sequence[int]) -> None:
        """Step these copies, in rising order, with this env from now on."""
        slots, held = {copy: slot for slot, copy in enumerate(copies)}, np.array(copies, np.intp)
        everyone = self._chosen(copies, held, np.arange(len(copies)))
        self.env, self.slots, self._held, self._all = env, slots, held, everyone

    @abstractmethod
    def reset(self, copies: Sequence[int], args: Sequence[ResetArgs], reply: Reply) -> None: ...

    @abstractmethod
    def step(self, copies: Sequence[int], reply: Reply) -> list[int] | None: ...

    @abstractmethod
    def action_masks(self, copies: Sequence[int], team: int) -> Flags: ...

    @abstractmethod
    def last_masks(self, copies: Sequence[int], team: int, rows: Flags) -> Flags: ...

    @cached_property
    def _mask_method(self) -> str | None:
        """The name of the env's method for masks. It is read only if its results have none."""
        name = next((name for name in MASK_METHODS if hasattr(self.env, name)), None)
        try:
            if name is not None:
                inspect.signature(getattr(self.env, name)).bind("copies")
        except TypeError:
            raise VecEnvTypeError(
                f"The {name} of a BatchedEnv must be a method that takes copies, and gives their "
                "masks. Write it so, or return the masks in each BatchedResult's action_masks."
            ) from None
        return name

    def _choose(self, copies: Sequence[int]) -> Chosen:
        if len(copies) == len(self.slots):
            return self._all
        indices = np.asarray(copies, np.intp)
        if isinstance(run := self._all.where, slice):
            return self._chosen(copies, indices, indices - run.start if run.start else indices)
        return self._chosen(copies, indices, self._held.searchsorted(indices))

    def _chosen(
        self, copies: Sequence[int], indices: NDArray[np.intp], slots: NDArray[np.intp]
    ) -> Chosen:
        are_neighbours = copies and copies[-1] - copies[0] == len(copies) - 1
        where = slice(copies[0], copies[-1] + 1) if are_neighbours else indices
        return Chosen(copies, slots, where, self._width, self._takes_turns)

    def _begin_games(
        self, copies: Sequence[int], args: Sequence[ResetArgs]
    ) -> tuple[BatchCall, Flags | None]:
        """Call the env's `reset`. Also return who is in the games, or None if everyone is."""
        seeds = [seed for seed, _ in args]
        options = [options and snapshot(options) for _, options in args]
        call = BatchCall(self.env, "reset", self._choose(copies), seeds, options)
        playing = call.flags("in_game")
        if playing is not None and not playing.any(axis=1).all():
            raise call.refusal("in_game to have an agent in each copy", playing)
        return call, playing

    def _credited(
        self, copies: Sequence[int], rewards: NDArray[Any], present: Flags
    ) -> NDArray[Any]:
        """The rewards of a step that only the `present` agents were in. Refuse any that is lost."""
        if self._layout.teams[0].drops_stray_rewards:
            return np.where(present, rewards, 0)
        rewards = np.where(present | (rewards == rewards), rewards, 0)  # NaN is no reward
        if not self._layout.together and any_set(stray := (rewards != 0) > present):
            place, column = np.argwhere(stray)[0]
            raise stray_reward(copies[place], self._layout.agents[column], rewards[place, column])
        return rewards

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

    def _write_state(self, chosen: Chosen) -> None:
        """Call it last, because the env may reuse its other arrays for the state."""
        if (tree := self._layout.state) is not None:
            state = BatchCall(self.env, "state", chosen)
            for leaf, array in zip(tree.leaves, self._buffers.state, strict=True):
                expected = leaf.shape, leaf.dtype, leaf.path
                array[chosen.where] = state.array("the state", state.result, expected)


def agent_groups(plan: Plan, layout: Layout, role: Role) -> list[AgentGroup]:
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


def observation_targets(
    group: AgentGroup, team: Team, arrays: TeamBuffers
) -> list[tuple[Leaf, NDArray[Any], Placement]]:
    """For each leaf of the group's own observations: its buffer, and its cells in a row of that."""
    paths = [leaf.path for leaf in team.observation.leaves]
    return [
        (leaf, arrays.observations[paths.index(leaf.path)], group.plan.placements[leaf.path])
        for leaf in SpaceTree(group.plan.own.observation_space).leaves
    ]


def action_sources(
    group: AgentGroup, team: Team, arrays: TeamBuffers
) -> list[tuple[Leaf, NDArray[Any], Any]]:
    """For each leaf of the group's own actions: its buffer, and its padded space or else None."""
    paths, sources = [leaf.path for leaf in team.action.leaves], []
    for own in group.tree.leaves:
        index = paths.index(own.path)
        common = team.action.leaves[index].space
        sources.append((own, arrays.actions[index], None if common == own.space else common))
    return sources


def observed_masks(
    group: AgentGroup, team: Team, arrays: TeamBuffers
) -> list[tuple[NDArray[Any], Placement]]:
    """Where the outermost mask in its observations is: in one array, or in one for each part."""
    found: dict[Keys, dict[Keys, tuple[NDArray[Any], Placement]]] = {}
    for leaf, array, placement in observation_targets(group, team, arrays):
        if depth := next((i for i, key in enumerate(leaf.path, 1) if key in MASK_KEYS), 0):
            found.setdefault(leaf.path[:depth], {})[leaf.path[depth:]] = array, placement
    parts = found[min(found, key=len)] if found else {}
    # A Dict of masks may have its keys in another order than the Dict of actions.
    ordered = [x for own in mask_columns(group.tree.space) for x in parts if x[: len(own)] == own]
    return [parts[path] for path in (ordered or parts)]


def joined_masks(
    given: Any, tree: SpaceTree, width: int, read: Callable[[Expected], NDArray[Any]]
) -> NDArray[Any]:
    """Flat masks from flat ones, or from a tuple or dict of those for each part of the actions.

    `read` gives the expected array in `given`.
    """
    if not (tree.nested and isinstance(given, tuple | Mapping)):
        return read(((width,), None, ()))
    columns = mask_columns(tree.space).items()
    return np.concatenate([read(((x.stop - x.start,), None, path)) for path, x in columns], -1)


def templates(
    plan: Plan, team: Team, arrays: TeamBuffers
) -> list[tuple[NDArray[Any], NDArray[Any]]]:
    """Each observation buffer, and by agent the padding and id that go into it, if any do."""
    return [
        (array, np.array([plan[a].placements[leaf.path].template for a in team.agents], leaf.dtype))
        for leaf, array in zip(team.observation.leaves, arrays.observations, strict=True)
        if plan[team.agents[0]].steps
    ]
