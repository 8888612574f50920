"""Where a `BatchedEnv`'s arrays go in the buffers, with what `pad` and `agent_id` do to them.

Both options leave an agent's own values in the first corner of its row, among cells that never
change. So each is worked out once, from the wrappers of the plain path, and checked against them.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Discrete
from numpy.typing import NDArray

from supersuit_next._core.errors import VecEnvValueError
from supersuit_next._core.layout import Agent, Team, select
from supersuit_next._core.spaces import Leaf, SpaceTree
from supersuit_next._envs.batched import beneath_padding, transforms_on
from supersuit_next._envs.building import Built


class Lane(NamedTuple):
    """Some of a team's agents, whose values the env keeps in one array for each leaf."""

    team: int
    agents: Sequence[Agent]
    places: slice  # theirs in the team
    columns: slice | list[int] | None  # theirs in a stacked array; None if there is one by agent
    tree: SpaceTree  # their own space


class ObservationPath(NamedTuple):
    """The way of one leaf of a lane."""

    lane: Lane
    leaf: Leaf
    which: int  # the array of the team that it goes into
    corner: tuple[Any, ...]  # and where in a row of that


def lanes(built: Built, teams: Sequence[Team], space_of: Callable[[Agent], Any]) -> list[Lane]:
    """One for each team if all the agents' spaces are equal, and otherwise one for each agent."""
    agents = built.spec.agents
    trees = {agent: SpaceTree(space_of(agent)) for agent in agents}
    for tree in trees.values():
        if not all(leaf.fixed for leaf in tree.leaves):
            raise _refusal(f"spaces whose values have a fixed size, but one is {tree.space}")
    if all(tree.space == trees[agents[0]].space for tree in trees.values()):
        columns = [select([agents.index(agent) for agent in team.agents]) for team in teams]
        return [
            Lane(index, team.agents, slice(None), columns[index], trees[agents[0]])
            for index, team in enumerate(teams)
        ]
    return [
        Lane(index, [agent], slice(place, place + 1), None, trees[agent])
        for index, team in enumerate(teams)
        for place, agent in enumerate(team.agents)
    ]


def templates(built: Built, team: Team) -> list[NDArray[Any]]:
    """For each leaf, what the options put around each agent's values. Empty if nothing."""
    if not transforms_on(built.env, team.agents[0]):
        return []
    own = beneath_padding(built.env).observation_space
    rows = [_through(built, agent, SpaceTree(own(agent)).padding()) for agent in team.agents]
    leaves = team.observation.leaves
    return [np.array([leaf.pick(row) for row in rows], leaf.dtype) for leaf in leaves]


def observation_paths(built: Built, teams: Sequence[Team]) -> Iterator[ObservationPath]:
    """The way of each array that the env's observations have."""
    for lane in lanes(built, teams, beneath_padding(built.env).observation_space):
        leaves, agent = teams[lane.team].observation.leaves, lane.agents[-1]
        ramps = [_ramp(leaf) for leaf in lane.tree.leaves]
        row = _through(built, agent, lane.tree.nest(ramps))
        for leaf, ramp in zip(lane.tree.leaves, ramps, strict=True):
            which = [each.path for each in leaves].index(leaf.path)
            extra = len(leaves[which].shape) - len(leaf.shape)  # an id gives grey images an axis
            corner: tuple[Any, ...] = (*map(slice, leaf.shape), *[0] * extra)
            if not np.array_equal(np.asarray(leaves[which].pick(row))[corner], ramp):
                raise _refusal(
                    f"observations that pad and agent_id only add to, but they would change "
                    f"{leaf.space}. Make it a Box"
                )
            yield ObservationPath(lane, leaf, which, corner)


def narrowed(actions: NDArray[Any], own: Any, common: Any) -> NDArray[Any]:
    """Actions `(copies, agents, ...)` of a leaf that `pad` may have widened, as the agent's own."""
    if own is common:
        return actions
    if isinstance(own, Discrete):  # a padded choice becomes the first
        index = actions - common.start
        return np.asarray(own.start + index * (index < own.n), own.dtype)
    return actions[:, :, *map(slice, own.shape)].astype(own.dtype)


def action_spaces(lane: Lane, team: Team) -> list[tuple[Space[Any], Space[Any]]]:
    """The arguments of `narrowed` for each leaf: its own space, and the team's."""
    pairs = []
    for own, common in zip(lane.tree.leaves, team.action.leaves, strict=True):
        kind = own.dtype.kind
        if own.space == common.space:
            pairs.append((own.space, own.space))
        elif isinstance(own.space, Discrete) or (isinstance(own.space, Box) and kind == "f"):
            pairs.append((own.space, common.space))
        else:
            raise _refusal(f"Discrete or float actions for pad=True, but one is {own.space}")
    return pairs


def _through(built: Built, agent: Agent, observation: Any) -> Any:
    for transform in transforms_on(built.env, agent):
        observation = transform.observation(observation)
    return observation


def _ramp(leaf: Leaf) -> NDArray[Any]:
    """A value that shows where each cell goes. It holds only 0 and 1, as a mask does."""
    cells = np.arange(int(np.prod(leaf.shape)))
    marks: NDArray[np.bool_] = (cells % 3 != 1) | (cells == cells[-1:])
    return marks.astype(leaf.dtype).reshape(leaf.shape)


def _refusal(needs: str) -> VecEnvValueError:
    return VecEnvValueError(f"A BatchedEnv needs {needs}.")
