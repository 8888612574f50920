"""Make unequal agents fit one batch: `pad=True` and `agent_id=True`."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete
from numpy.typing import NDArray
from pettingzoo import AECEnv

from supersuit_next._core.spaces import bounds
from supersuit_next._preprocess import padding
from supersuit_next._preprocess.identity import AgentId
from supersuit_next._preprocess.padding import SpaceByAgent, mask_flags, mask_key
from supersuit_next._preprocess.transform import AgentSpec, Role, Transform
from supersuit_next._preprocess.wrappers import (
    MultiAgentEnvT,
    TransformedAEC,
    TransformedParallel,
    possible_agents,
    wrap,
)


def pad_agents(env: MultiAgentEnvT, groups: Sequence[Sequence[Hashable]]) -> MultiAgentEnvT:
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
        agent: _MaskLayout(actions[agent], common_actions[agent], observations[agent])
        for agent in agents
        if isinstance(actions[agent], Discrete | MultiDiscrete | MultiBinary)
    }
    resized = observations | {agent: layout.observation_space for agent, layout in masks.items()}
    common_observations = _by_group(resized, groups, "observation")
    if common_observations == observations and common_actions == actions:
        return env
    kind = _PaddedAEC if isinstance(env, AECEnv) else _PaddedParallel
    return kind(env, PadAgent, common_observations, common_actions, masks)


def add_agent_id(env: MultiAgentEnvT) -> MultiAgentEnvT:
    """Add to each observation a one-hot over `possible_agents`; `AgentId` says where."""
    labels = {agent: label for label, agent in enumerate(possible_agents(env))}
    return wrap(env, AgentId, labels)


class PaddedAgents:
    """What `pad_agents` returns, for either kind of env."""

    env: Any
    transform_of: Callable[[Any], Transform]

    def legal_actions(self, agent: Hashable, own_mask: NDArray[Any] | None) -> NDArray[np.bool_]:
        """A new flat mask over the common action space, in which padded actions are False.

        It is `n` wide for Discrete, `sum(nvec)` for MultiDiscrete and `2 * n` for MultiBinary. In
        a dimension that the agent lacks altogether the first choice stays True, because a policy
        must choose something there.

        Args:
            agent: Whose mask it is. Its action space must be of one of those kinds.
            own_mask: The env's flat mask, in the agent's own width or the common one, or None.
        """
        transform: Any = self.transform_of(agent)
        layout: _MaskLayout = transform.layout
        return layout.spread(transform.agent, own_mask)


class _PaddedParallel(TransformedParallel, PaddedAgents):
    pass


class _PaddedAEC(TransformedAEC, PaddedAgents):
    pass


class _MaskLayout:
    """Where an agent's own choices lie in the flat mask of the common action space."""

    def __init__(self, own: Space[Any], common: Space[Any], observed: Any) -> None:
        common_counts = _choices(common)
        own_counts = padding.pad(_choices(own), common_counts.shape).ravel()
        sizes = common_counts.ravel()
        firsts = np.cumsum(sizes) - sizes
        choice = np.arange(sizes.sum()) - np.repeat(firsts, sizes)
        self._places = np.flatnonzero(choice < np.repeat(own_counts, sizes))
        self._unmasked: NDArray[np.bool_] = choice < np.repeat(np.maximum(own_counts, 1), sizes)
        # A flat mask in the observation that is narrower than the common one must be moved.
        key, wide = mask_key(observed), self._unmasked.shape
        old = key and observed[key]
        self.observation_space, self.moved = observed, None
        if isinstance(old, Box | MultiBinary) and old.shape == self._places.shape != wide:
            new = Box(0, 1, wide, old.dtype.type) if isinstance(old, Box) else MultiBinary(wide[0])
            self.observation_space = Dict(list({**observed.spaces, key: new}.items()))
            self.moved = key

    def spread(self, agent: AgentSpec, mask: Any) -> NDArray[np.bool_]:
        legal, places = self._unmasked.copy(), self._places
        if mask is not None:
            flags = mask_flags(agent, mask, places.size, legal.size)
            legal[places] = flags[places] if flags.size == legal.size else flags
        return legal


class PadAgent(Transform):
    """Pads both of an agent's spaces, and moves its mask to match."""

    def __init__(
        self,
        agent: AgentSpec,
        observations: SpaceByAgent,
        actions: SpaceByAgent,
        masks: Mapping[Hashable, _MaskLayout],
    ) -> None:
        super().__init__(agent)
        self.observation_space, self.action_space = observations[agent.name], actions[agent.name]
        self.layout = masks.get(agent.name)

    def observation(self, observation: Any) -> Any:
        self.check(observation)
        if self.layout and (key := self.layout.moved):
            observation = {**observation, key: self.layout.spread(self.agent, observation[key])}
        return padding.widen(observation, self.observation_space)

    def action(self, action: Any) -> Any:
        return padding.narrow(self.agent, action, self.action_space, self.agent.action_space)


def _choices(space: Space[Any]) -> NDArray[np.int64]:
    """How many choices each dimension of a maskable space has."""
    low, high = bounds(space)
    return np.full(space.shape or (), high - low + 1, np.int64)


def _by_group(
    spaces: SpaceByAgent, groups: Sequence[Sequence[Hashable]], role: Role
) -> dict[Hashable, Space[Any]]:
    common = dict(spaces)
    for group in filter(None, groups):
        members = {agent: spaces[agent] for agent in group}
        common.update(dict.fromkeys(group, padding.common_space(members, role)))
    return common
