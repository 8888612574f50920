"""`pad` and `agent_id` away from the env: for a policy that learned under other options."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from gymnasium import Space, spaces
from numpy.typing import NDArray
from pettingzoo import ParallelEnv

from supersuit_next._core.errors import VecEnvValueError
from supersuit_next._core.layout import Agent, Team, Unification, make_layout
from supersuit_next._core.spaces import SpaceTree, walk
from supersuit_next._core.writers import Misfit, tree_writers
from supersuit_next._engine.actions import ActionWriter
from supersuit_next._envs.batched import transforms_on
from supersuit_next._envs.building import BuiltCopies
from supersuit_next._policies.players import Request, Seats
from supersuit_next._preprocess.identity import AgentIndicator
from supersuit_next._preprocess.transform import Transform
from supersuit_next._preprocess.unify import PadAgent
from supersuit_next._shard.masks import MaskFinder, declared_masks


class _Spaces(ParallelEnv[Any, Any, Any]):
    """An env that has spaces and no game."""

    def __init__(self, unification: Unification) -> None:
        self.metadata = {}
        self.observation_spaces = unification.observation_spaces
        self.action_spaces = unification.action_spaces
        self.possible_agents = list(self.observation_spaces)

    def observation_space(self, agent: Agent) -> Space[Any]:
        return self.observation_spaces[agent]

    def action_space(self, agent: Agent) -> Space[Any]:
        return self.action_spaces[agent]


class Unified:
    """The transforms that a vector env put on its copies, built again in the same way.

    Attributes:
        team: The team that a policy learned in, with all the agents whose spaces it can play.
    """

    def __init__(self, unification: Unification, team: str) -> None:
        self._own = own = _Spaces(unification)
        options = {"pad": unification.pad, "agent_id": unification.agent_id, "direct": False}
        copies = BuiltCopies()
        copies.add([0], lambda: own, {**options, "teams": unification.teams if team else None})
        self._built = built = copies[0]
        self._layout = layout = make_layout([built.spec], keeps_final_obs=False)
        trained = next(each for each in layout.teams if each.name == team)
        alike = {a for each in layout.teams if _fits(each, trained) for a in each.agents}
        self.team = replace(trained, agents=tuple(a for a in layout.agents if a in alike))
        self.transforms = {agent: transforms_on(built.env, agent) for agent in layout.agents}

    def own(self, agent: Agent) -> tuple[Space[Any], Space[Any]]:
        """The env's own observation and action spaces."""
        return self._own.observation_spaces[agent], self._own.action_spaces[agent]

    def padded(self, agent: Agent) -> tuple[Space[Any], Space[Any]]:
        """Those spaces after `pad`, and before `agent_id`."""
        pad = self.find(agent, PadAgent)
        return (pad.observation_space, pad.action_space) if pad else self.own(agent)

    def find(self, agent: Agent, kind: type[Transform]) -> Any:
        """The agent's transform of that kind, or None."""
        return next((x for x in self.transforms.get(agent, ()) if isinstance(x, kind)), None)

    def legal_actions(
        self, observations: Mapping[Agent, Any], infos: Mapping[Agent, Any], *, expected: bool
    ) -> NDArray[np.bool_]:
        """A mask for each of `team.agents`, from a transformed result, as a shard finds them."""
        finder = MaskFinder(0, self._built, declared_masks(self._layout))
        finder.keep(observations, infos)
        if expected and not finder.kept:
            raise VecEnvValueError(
                "The policy takes action masks, but act() found none, so it might play an illegal "
                "action. Pass the infos, or action_masks= by agent. If the env has none, pass "
                "action_masks={}."
            )
        return finder.legal(self.team, list(observations))


class Translator:
    """Takes rows to the spaces that a policy learned in, and its actions back.

    Args:
        team: The agents of the rows, with the spaces that it learned in.
        num_rows: How many there are in all.
        inward: For each agent, what is done to an observation, in order.
        pads: For each agent, what narrows its action, if anything.
    """

    def __init__(
        self,
        team: Team,
        num_rows: int,
        inward: Sequence[Sequence[Callable[[Any], Any]]],
        pads: Sequence[PadAgent | None],
    ) -> None:
        self.team, self._inward, self.pads = team, inward, pads
        self._actions = [np.zeros((num_rows, *x.shape), x.dtype) for x in team.action.leaves]
        self._live = np.zeros(num_rows, np.bool_)
        self._writer = ActionWriter(team, self._actions, self._live)

    def observation(self, row: int, value: Any) -> Any:
        """One row's observation, transformed."""
        for step in self._inward[row % len(self._inward)]:
            value = step(value)
        return value

    def actions(self, actions: Any, request: Request) -> list[Any]:
        """Judge the policy's batch, and give the action of each live row as its agent takes it."""
        self._live[request.rows] = request.live
        self._writer.write(actions, request.rows)
        rows = request.rows[request.live].tolist()
        pads = (self.pads[row % len(self.pads)] for row in rows)
        values = self.team.action.rows(self._actions, rows)
        return [pad.action(x) if pad else x for pad, x in zip(pads, values, strict=True)]

    def batch(
        self, role: str, tree: SpaceTree, values: Sequence[Any], rows: NDArray[np.intp], live: Any
    ) -> Any:
        """A batch of `rows`, with the values in those that are live and padding in the rest."""
        arrays = [np.empty((len(rows), *leaf.shape), leaf.dtype) for leaf in tree.leaves]
        places, absent = np.flatnonzero(live).tolist(), np.flatnonzero(~live).tolist()
        try:
            for writer in tree_writers(tree, arrays, slice(None)):
                writer.write(values, places, absent)
        except Misfit as misfit:
            agent = self.team.agents[rows[places[misfit.index]] % len(self.team.agents)]
            raise VecEnvValueError(
                f"Agent {agent!r}: the {role} {misfit}. A FrozenPolicy plays the env that it was "
                "trained on, as that env's factory makes it."
            ) from None
        return tree.batch(arrays)


class Seating:
    """Stands between the rows of a vector env and a policy, whatever options each has had."""

    def __init__(self, trained: Unified, seats: Seats) -> None:
        self._host = host = seats.team
        here = Unified(seats.unification, host.name)
        team = replace(host, observation=trained.team.observation, action=trained.team.action)
        routes = [_route(trained, here, agent, seats.name) for agent in host.agents]
        inward, pads = zip(*routes, strict=True)
        self._translator = Translator(team, seats.num_rows, inward, pads)
        self._changes, self._narrows = any(inward), team.action.space != host.action.space

    def request(self, request: Request) -> Request:
        """The request, in the spaces that the policy learned in."""
        if not self._changes:
            return request
        tree, through, rows = self._host.observation, self._translator, request.rows
        parts = [leaf.pick(request.observations) for leaf in tree.leaves]
        values = [
            through.observation(rows[place], tree.nest(part[place] for part in parts))
            for place in np.flatnonzero(request.live).tolist()
        ]
        batch = through.batch("observation", through.team.observation, values, rows, request.live)
        masks = partial(self._widened_masks, request) if self._narrows else request.action_masks
        return request._replace(observations=batch, action_masks=masks)

    def actions(self, actions: Any, request: Request) -> Any:
        """The policy's answer to it, in the vector env's space."""
        if not self._narrows:
            return actions
        own, tree = self._translator.actions(actions, request), self._host.action
        return self._translator.batch("action", tree, own, request.rows, request.live)

    def _widened_masks(self, request: Request) -> NDArray[np.bool_]:
        pads: Any = self._translator.pads
        pairs = zip(request.rows % len(pads), request.action_masks(), strict=True)
        return np.array([pads[at].layout.spread(pads[at].agent, mask) for at, mask in pairs])


def _route(
    trained: Unified, here: Unified, agent: Agent, name: str
) -> tuple[list[Callable[[Any], Any]], PadAgent | None]:
    """What takes an agent's row to what the policy saw, and the padding that is part of that."""
    pad, label = trained.find(agent, PadAgent), trained.find(agent, AgentIndicator)
    observations, actions = here.padded(agent)
    # With no transforms to apply, any agent that has the right spaces can be played.
    named = any(trained.transforms.values())
    if named and agent not in trained.team.agents:
        raise VecEnvValueError(
            f"As {name}, this FrozenPolicy would play {agent!r}, but it has the spaces of only "
            f"{list(trained.team.agents)}. Give that agent a policy of its own."
        )
    ours = trained.padded(agent if named else trained.team.agents[0])
    if _alike(observations, ours[0]) and actions == ours[1]:
        pad = None
    elif not pad or not _alike(observations, (ours := trained.own(agent))[0]) or actions != ours[1]:
        cure = "Give it agents of the env that it was trained on"
        if here.own(agent) != (observations, actions):
            cure = "Leave out pad=True here, with teams= that keeps unequal agents apart"
        raise VecEnvValueError(
            f"As {name}, this FrozenPolicy expected {agent!r} to observe {ours[0]} and act in "
            f"{ours[1]}, but it has {observations} and {actions}. {cure}."
        )
    theirs = here.find(agent, AgentIndicator)
    if not pad and label and theirs and list(here.transforms) == list(trained.transforms):
        return [], None  # the row has the very id that the policy saw
    steps = [theirs.original] if theirs else []
    return steps + [each.observation for each in (pad, label) if each], pad


def _fits(one: Team, other: Team) -> bool:
    same_actions = one.action.space == other.action.space
    return same_actions and _alike(one.observation.space, other.observation.space)


def _alike(one: Space[Any], other: Space[Any]) -> bool:
    """Whether they differ at most in the bounds of Boxes, which often follow an env's settings."""

    def form(space: Space[Any]) -> list[Any]:
        leaves = ((path, part) for path, part, keys in walk(space) if keys is None)
        return [(p, (x.shape, x.dtype) if isinstance(x, spaces.Box) else x) for p, x in leaves]

    return form(one) == form(other)
