"""Translating between the rows that a frozen policy is given and those that it learned on.

The two can differ in `pad` and `agent_id`, so this compares their plans.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space, spaces
from numpy.typing import NDArray

from supersuit_next._core.errors import VecEnvValueError
from supersuit_next._core.layout import Agent, Team, Unification
from supersuit_next._core.spaces import SpaceTree, walk
from supersuit_next._core.writers import Misfit, tree_writers
from supersuit_next._engine.actions import ActionWriter
from supersuit_next._policies.players import Request, Seats
from supersuit_next._preprocess.identity import AgentId
from supersuit_next._preprocess.padding import PadAgent
from supersuit_next._preprocess.plan import AgentPlan, Plan, make_plan
from supersuit_next._preprocess.transform import AgentSpec
from supersuit_next._shard.masks import MaskFinder, declared_masks


class Route(NamedTuple):
    """What is done to one agent's observation on its way to the policy, and to its action."""

    observe: Sequence[Callable[[Any], Any]]  # in order
    pad: PadAgent | None  # removes the padding from an action, and adds it to a mask


class Training:
    """The agents, spaces and options that a policy learned with.

    Attributes:
        unification: As given.
        plan: What `pad` and `agent_id` did to each agent in training.
        team: The team that the policy learned in, and any other agents that have its spaces.
    """

    def __init__(self, unification: Unification, team: str) -> None:
        self.unification = unification
        self.plan = plan = make_plan(unification)
        member = plan[unification.teams[team][0]]
        agents = tuple(agent for agent, each in plan.items() if _fits(each, member))
        trees = SpaceTree(member.observation_space), SpaceTree(member.action_space)
        self.team = Team(team, agents, *trees, takes_nan=False)
        self._mask_paths = declared_masks([self.team])

    def route_from_env(self, agent: Agent) -> Route:
        """The route for the env's own observations."""
        plan = self.plan[agent]
        return Route([step.observation for step in plan.steps], plan.find(PadAgent))

    def route_from_rows(self, here: Plan, agent: Agent, name: str) -> Route:
        """The route for a vector env whose plan is `here`. Errors call the policy `name`."""
        if self.plan[self.team.agents[0]].steps and agent not in self.team.agents:
            raise VecEnvValueError(
                f"As {name}, this policy would play {agent!r}, but it has the spaces of only "
                f"{list(self.team.agents)}. Give that agent a policy of its own."
            )
        # With no steps to apply, any agent that has the right spaces can be played.
        trained = self.plan[agent if agent in self.team.agents else self.team.agents[0]]
        pad, add_id = trained.find(PadAgent), trained.find(AgentId)
        # The spaces are compared without ids, which can be taken off and put on.
        given = here[agent].find(PadAgent) or here[agent].own
        if _fits(given, pad or trained.own):
            pad = None
        elif not _fits(given, own := trained.own):
            cure = "Give it agents of the env that it was trained on"
            if _spaces(given) != _spaces(here[agent].own):
                cure = "Leave out pad=True here, with teams= that keeps unequal agents apart"
            raise VecEnvValueError(
                f"As {name}, this policy expected {agent!r} to observe "
                f"{own.observation_space} and act in {own.action_space}, but it has "
                f"{given.observation_space} and {given.action_space}. {cure}."
            )
        given_id = here[agent].find(AgentId)
        if not pad and add_id and given_id and list(here) == list(self.plan):
            return Route([], None)  # the row already has the id that the policy was trained with
        undo = [given_id.original] if given_id else []
        return Route(undo + [step.observation for step in (pad, add_id) if step], pad)

    def legal_actions(
        self, observations: Mapping[Agent, Any], infos: Mapping[Agent, Any], *, expected: bool
    ) -> NDArray[np.bool_]:
        """A mask for each of `team.agents`, from observations that have been through the plan."""
        finder = MaskFinder(0, None, self.plan, self._mask_paths)
        finder.keep(observations, infos)
        if expected and not finder.agents:
            raise VecEnvValueError(
                "The policy takes action masks, but act() found none, so it might play an illegal "
                "action. Pass the infos, or action_masks= by agent. If the env has none, pass "
                "action_masks={}."
            )
        return finder.legal(self.team, list(observations))


class Translator:
    """Takes rows to the spaces that a policy learned in, and its actions back.

    Args:
        team: The agents of the rows, with the spaces that the policy learned in.
        num_rows: The number of rows in all copies.
        routes: One for each agent of `team`.
    """

    def __init__(self, team: Team, num_rows: int, routes: Sequence[Route]) -> None:
        self.team, self._routes = team, routes
        self._actions = [np.zeros((num_rows, *x.shape), x.dtype) for x in team.action.leaves]
        self._live = np.zeros(num_rows, np.bool_)
        self._writer = ActionWriter(team, self._actions, self._live)

    def observation(self, row: int, value: Any) -> Any:
        """One row's observation, transformed."""
        for step in self._routes[row % len(self._routes)].observe:
            value = step(value)
        return value

    def actions(self, actions: Any, request: Request) -> list[Any]:
        """Check the policy's batch, and give the action of each live row as its agent takes it."""
        self._live[request.rows] = request.live
        self._writer.write(actions, request.rows)
        rows = request.rows[request.live].tolist()
        pads = (self._routes[row % len(self._routes)].pad for row in rows)
        values = self.team.action.rows(self._actions, rows)
        return [pad.action(x) if pad else x for pad, x in zip(pads, values, strict=True)]

    def action_masks(self, request: Request) -> NDArray[np.bool_]:
        """The request's masks, padded to the policy's action space. Each route needs a `pad`."""
        pads: list[Any] = [route.pad for route in self._routes]
        pairs = zip(request.rows % len(pads), request.action_masks(), strict=True)
        return np.array([pads[place].legal_actions(mask) for place, mask in pairs])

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


class RowTranslator:
    """Translates a vector env's requests for a policy that learned with other options.

    Attributes:
        team: The agents of the rows, with the spaces that the policy learned in.
    """

    def __init__(self, training: Training, seats: Seats) -> None:
        self._given = given = seats.team
        here = make_plan(seats.unification)
        routes = [training.route_from_rows(here, agent, seats.name) for agent in given.agents]
        team = replace(given, observation=training.team.observation, action=training.team.action)
        self.team, self._translator = team, Translator(team, seats.num_rows, routes)
        self._changes_observations = any(route.observe for route in routes)
        self._changes_actions = team.action.space != given.action.space

    def request(self, request: Request) -> Request:
        """The request, in the spaces that the policy learned in."""
        if not self._changes_observations:
            return request
        tree, translator, rows = self._given.observation, self._translator, request.rows
        parts = [leaf.pick(request.observations) for leaf in tree.leaves]
        values = [
            translator.observation(rows[place], tree.nest(part[place] for part in parts))
            for place in np.flatnonzero(request.live).tolist()
        ]
        learned = translator.team.observation
        batch = translator.batch("observation", learned, values, rows, request.live)
        masks = request.action_masks
        if self._changes_actions:
            masks = partial(translator.action_masks, request)
        return request._replace(observations=batch, action_masks=masks)

    def actions(self, actions: Any, request: Request) -> Any:
        """The policy's actions for the request, in the vector env's action space."""
        if not self._changes_actions:
            return actions
        own, tree = self._translator.actions(actions, request), self._given.action
        return self._translator.batch("action", tree, own, request.rows, request.live)


_HasSpaces = AgentPlan | AgentSpec | PadAgent


def _spaces(agent: _HasSpaces) -> tuple[Space[Any], Space[Any]]:
    return agent.observation_space, agent.action_space


def _fits(one: _HasSpaces, other: _HasSpaces) -> bool:
    """Whether a policy for the spaces of one can play in those of the other."""
    same_actions = one.action_space == other.action_space
    return same_actions and _alike(one.observation_space, other.observation_space)


def _alike(one: Space[Any], other: Space[Any]) -> bool:
    """Whether the spaces are equal but for Box bounds, which often vary with an env's settings."""

    def form(space: Space[Any]) -> list[Any]:
        leaves = ((path, part) for path, part, keys in walk(space) if keys is None)
        return [(p, (x.shape, x.dtype) if isinstance(x, spaces.Box) else x) for p, x in leaves]

    return form(one) == form(other)
