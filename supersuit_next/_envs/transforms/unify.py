"""Make unequal agents fit one batch: `pad=True` and `agent_id=True`."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, cast

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete
from numpy.typing import NDArray

from supersuit_next._data.spaces import SpaceTree
from supersuit_next._data.writers import Misfit, conform, pick_all
from supersuit_next._envs.transforms.checks import possible_agents
from supersuit_next._envs.transforms.identity import AgentId
from supersuit_next._envs.transforms.padding import (
    PadAction,
    PadObservation,
    Role,
    SpaceByAgent,
    common_space,
    pad,
)
from supersuit_next._envs.transforms.transform import AgentSpec
from supersuit_next._envs.transforms.wrappers import Parallel, TransformedParallel
from supersuit_next._util.errors import VecEnvValueError

_MASK = "action_mask"


def pad_agents(env: Parallel, groups: Sequence[Sequence[Hashable]]) -> Parallel:
    """Give the agents of each group one observation space and one action space.

    Observations are padded with zeros and actions are mapped back. A padded discrete action
    becomes the agent's first. A flat `observation["action_mask"]` is laid out for the common
    action space. Agents in no group keep their spaces.

    Returns:
        A `PaddedAgents`, or `env` itself if no space would change.
    """
    agents = possible_agents(env)
    observations = {agent: env.observation_space(agent) for agent in agents}
    actions = {agent: env.action_space(agent) for agent in agents}
    common_actions = _by_group(actions, groups, "action")
    masks = {
        agent: _MaskLayout(actions[agent], common_actions[agent])
        for agent in agents
        if _choices(actions[agent]) is not None
    }
    resized = {
        agent: masks[agent].resize_mask_in(space) if agent in masks else space
        for agent, space in observations.items()
    }
    common_observations = _by_group(resized, groups, "observation")
    if common_observations == observations and common_actions == actions:
        return env
    return PaddedAgents(env, _PadAgent, common_observations, common_actions, masks)


def add_agent_id(env: Parallel) -> Parallel:
    """Add to each observation a one-hot over `possible_agents`; `AgentId` says where."""
    labels = {agent: label for label, agent in enumerate(possible_agents(env))}
    return TransformedParallel(env, _CheckedAgentId, labels)


class PaddedAgents(TransformedParallel):
    """What `pad_agents` returns."""

    def legal_actions(self, agent: Hashable, own_mask: NDArray[Any] | None) -> NDArray[np.bool_]:
        """A new flat mask over the common action space, in which padded actions are False.

        It is `n` wide for Discrete, `sum(nvec)` for MultiDiscrete and `2 * n` for MultiBinary. In
        a dimension that the agent lacks altogether the first choice stays True, because a policy
        must choose something there.

        Args:
            agent: Whose mask it is.
            own_mask: The env's flat mask, in the agent's own width or the common one, or None.
        """
        layout = cast(_PadAgent, self._transforms[agent]).mask_layout
        if layout is None:
            raise VecEnvValueError(
                "Action masks need a Discrete, MultiDiscrete or MultiBinary action space, but "
                f"agent {agent!r} has {self.action_space(agent)}."
            )
        return layout.spread(agent, own_mask)


class _MaskLayout:
    """Where an agent's own choices lie in the flat mask of the common action space."""

    def __init__(self, own: Space[Any], common: Space[Any]) -> None:
        common_counts = np.asarray(_choices(common))
        own_counts = pad(np.asarray(_choices(own)), common_counts.shape).ravel()
        sizes = common_counts.ravel()
        firsts = np.cumsum(sizes) - sizes
        choice = np.arange(sizes.sum()) - np.repeat(firsts, sizes)
        self._places = np.flatnonzero(choice < np.repeat(own_counts, sizes))
        self._unmasked: NDArray[np.bool_] = choice < np.repeat(np.maximum(own_counts, 1), sizes)

    def spread(self, agent: Hashable, mask: Any) -> NDArray[np.bool_]:
        legal = self._unmasked.copy()
        if mask is None:
            return legal
        flat = np.asarray(mask, bool).ravel()
        if flat.size == legal.size:
            flat = flat[self._places]
        if flat.size != self._places.size:
            raise VecEnvValueError(
                f"The action mask of agent {agent!r} must have {self._places.size} entries, or "
                f"{legal.size} for the padded space, but has {flat.size}."
            )
        legal[self._places] = flat
        return legal

    def needs_moving(self, space: Space[Any]) -> bool:
        """Whether observations hold a flat mask that is narrower than the common one."""
        mask = space.spaces.get(_MASK) if isinstance(space, Dict) else None
        return (
            isinstance(mask, Box | MultiBinary)
            and mask.shape == self._places.shape != self._unmasked.shape
        )

    def resize_mask_in(self, space: Any) -> Any:
        if not self.needs_moving(space):
            return space
        old, width = space[_MASK], self._unmasked.size
        new = Box(0, 1, (width,), old.dtype) if isinstance(old, Box) else MultiBinary(width)
        return Dict([(key, new if key == _MASK else part) for key, part in space.items()])


class _OwnSpaceCheck:
    """Refuses an observation that does not fit its agent's own space.

    Padding or marking it would broadcast or cast it into one that passes the vector env's check.
    """

    def __init__(self, agent: AgentSpec) -> None:
        self._name = agent.name
        self._leaves = [leaf for leaf in SpaceTree(agent.observation_space).leaves if leaf.fixed]

    def __call__(self, observation: Any) -> None:
        try:
            for leaf in self._leaves:
                conform(leaf, pick_all(leaf, [observation])[0])
        except Misfit as misfit:
            raise VecEnvValueError(
                f"Agent {self._name!r}: the observation {misfit}. Make the env and its "
                "observation_space agree."
            ) from None


class _CheckedAgentId(AgentId):
    def __init__(self, agent: AgentSpec, labels: Mapping[Hashable, int]) -> None:
        super().__init__(agent, labels)
        self._check = _OwnSpaceCheck(agent)

    def observation(self, observation: Any) -> Any:
        self._check(observation)
        return super().observation(observation)


class _PadAgent(PadObservation):
    def __init__(
        self,
        agent: AgentSpec,
        observations: SpaceByAgent,
        actions: SpaceByAgent,
        masks: Mapping[Hashable, _MaskLayout],
    ) -> None:
        super().__init__(agent, observations)
        self._name = agent.name
        self._check = _OwnSpaceCheck(agent)
        self._actions = PadAction(agent, actions)
        self.action_space = self._actions.action_space
        self.mask_layout = layout = masks.get(agent.name)
        self._mover = layout if layout and layout.needs_moving(agent.observation_space) else None

    def observation(self, observation: Any) -> Any:
        self._check(observation)
        if self._mover:
            observation = {**observation, _MASK: self._mover.spread(self._name, observation[_MASK])}
        padded = super().observation(observation)
        if isinstance(padded, dict) and _MASK in observation:  # the space need not declare it
            padded.setdefault(_MASK, observation[_MASK])
        return padded

    def action(self, action: Any) -> Any:
        return self._actions.action(action)


def _choices(space: Space[Any]) -> NDArray[np.int64] | None:
    """How many choices each dimension of a maskable space has."""
    if isinstance(space, Discrete):
        return np.array([space.n], np.int64)
    if isinstance(space, MultiDiscrete):
        return space.nvec.astype(np.int64)
    if isinstance(space, MultiBinary):
        return np.full(space.shape, 2, np.int64)
    return None


def _by_group(
    spaces: SpaceByAgent, groups: Sequence[Sequence[Hashable]], role: Role
) -> dict[Hashable, Space[Any]]:
    common = dict(spaces)
    for group in filter(None, groups):
        members = {agent: spaces[agent] for agent in group}
        common.update(dict.fromkeys(group, common_space(members, role)))
    return common
