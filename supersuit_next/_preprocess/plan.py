"""The plan of what `pad=True` and `agent_id=True` do to each agent.

`make_plan` works it out from the agents' spaces and teams, with no env. Single envs get it as
wrappers from `apply_plan`. Batched envs and frozen policies read each `AgentPlan` themselves.
"""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, TypeAlias, TypeVar

import numpy as np
from gymnasium import Space
from pettingzoo import AECEnv

from supersuit_next._core.layout import Agent, Unification
from supersuit_next._core.spaces import SpaceTree, is_maskable, mask_width
from supersuit_next._preprocess.identity import AgentId, AgentIndicator
from supersuit_next._preprocess.padding import (
    MaskLayout,
    PadAction,
    PadAgent,
    PadObservation,
    common_space,
)
from supersuit_next._preprocess.placement import Placement, Placements, corner
from supersuit_next._preprocess.transform import AgentSpec, Role
from supersuit_next._preprocess.wrappers import TransformedAEC, TransformedParallel

Step: TypeAlias = PadAgent | PadObservation | PadAction | AgentIndicator
"""The transforms that a plan can hold: the options', and those of SuperSuit's three wrappers."""

_Step = TypeVar("_Step", bound=Step)


class AgentPlan:
    """All that padding and ids do to one agent.

    Attributes:
        own: The agent, with the env's own spaces.
        steps: Its transforms, innermost first.
        observation_space: What it observes after them.
        action_space: What it acts in after them.
    """

    def __init__(self, own: AgentSpec, steps: Sequence[Step] = ()) -> None:
        self.own, self.steps = own, steps
        last = steps[-1] if steps else own
        self.observation_space: Space[Any] = last.observation_space
        self.action_space: Space[Any] = last.action_space

    def find(self, kind: type[_Step]) -> _Step | None:
        """Its step of that kind, if it has one."""
        return next((step for step in self.steps if isinstance(step, kind)), None)

    @cached_property
    def placements(self) -> Placements:
        """For each array of `observation_space`: what all the steps together do to it."""
        found = {
            leaf.path: Placement(np.zeros(leaf.shape, leaf.dtype), corner(leaf.shape))
            for leaf in SpaceTree(self.own.observation_space).leaves
        }
        for step in self.steps:
            for path, outer in step.placements.items():
                found[path] = found[path].then(outer) if path in found else outer
        return found

    @cached_property
    def mask_placement(self) -> Placement:
        """Where its own flat action mask goes. The template allows every action that it has."""
        if (pad := self.find(PadAgent)) and pad.layout:
            return pad.layout.placement
        everything = np.ones(mask_width(self.action_space), np.bool_)
        return Placement(everything, (slice(mask_width(self.own.action_space)),))


Plan: TypeAlias = Mapping[Agent, AgentPlan]


def make_plan(unification: Unification) -> Plan:
    """Each agent's plan, in the order of `possible_agents`.

    `pad` gives the agents of each team one observation space and one action space, and adds no
    step if they have that already. `agent_id` then adds a one-hot over all the agents.
    """
    agents = [
        AgentSpec(name, position, space, unification.action_spaces[name])
        for position, (name, space) in enumerate(unification.observation_spaces.items())
    ]
    pads = _pad_steps(agents, unification) if unification.pad else {}
    labels = {agent.name: agent.position for agent in agents}
    plan = {}
    for agent in agents:
        steps: list[Step] = []
        padded = agent
        if pad := pads.get(agent.name):
            steps.append(pad)
            padded = AgentSpec(agent.name, agent.position, pad.observation_space, pad.action_space)
        if unification.agent_id:
            steps.append(AgentId(padded, labels))
        plan[agent.name] = AgentPlan(agent, steps)
    return plan


def apply_plan(env: Any, plan: Plan) -> Any:
    """Wrap a parallel or AEC env so that it follows the plan, with a wrapper for each step."""
    wrapper: Any = TransformedAEC if isinstance(env, AECEnv) else TransformedParallel
    for steps in zip(*(each.steps for each in plan.values()), strict=True):
        env = wrapper(env, type(steps[0]), built=dict(zip(plan, steps, strict=True)))
    return env


def pads_in(plan: Plan) -> dict[Agent, PadAgent]:
    """Each agent's step for `pad=True`. It is empty if nothing is padded."""
    return {agent: pad for agent, each in plan.items() if (pad := each.find(PadAgent))}


def _pad_steps(agents: Sequence[AgentSpec], unification: Unification) -> dict[Agent, PadAgent]:
    """A step for every agent, or for none if no space would change."""
    own_observations, own_actions = unification.observation_spaces, unification.action_spaces

    def common(spaces: Mapping[Agent, Space[Any]], role: Role) -> dict[Agent, Space[Any]]:
        found: dict[Agent, Space[Any]] = {}
        for team in unification.teams.values():
            found |= dict.fromkeys(team, common_space({name: spaces[name] for name in team}, role))
        return found

    actions = common(own_actions, "action")
    # Actions come first, because an observed mask must be as wide as the common action space.
    layouts = {
        name: MaskLayout(space, actions[name], own_observations[name])
        for name, space in own_actions.items()
        if is_maskable(space)
    }
    with_masks = {name: layout.observation_space for name, layout in layouts.items()}
    observations = common(own_observations | with_masks, "observation")
    if observations == own_observations and actions == own_actions:
        return {}
    return {
        each.name: PadAgent(
            each, observations[each.name], actions[each.name], layouts.get(each.name)
        )
        for each in agents
    }
