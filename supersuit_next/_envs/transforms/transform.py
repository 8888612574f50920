"""What a transform is: the change that one agent's stream goes through."""

from __future__ import annotations

import copy
from collections.abc import Hashable
from typing import Any, ClassVar, NamedTuple, Self

from gymnasium import Space


class AgentSpec(NamedTuple):
    """One agent of the env underneath a transform."""

    name: Hashable
    """None in a Gymnasium env."""
    position: int
    """Its place in `possible_agents`, or in order of appearance if the env has no such list."""
    observation_space: Space[Any]
    action_space: Space[Any]


class Transform:
    """Changes one agent's observations, actions or rewards. This base changes nothing.

    A subclass checks the spaces and replaces them in `__init__`, and overrides the hooks that it
    needs; the wrappers skip the others. A hook never writes to what it is given, keeps only copies
    of it, and returns nothing that shares memory with the transform. So a result is as safe to
    keep as the env's own, or safer.
    """

    has_memory: ClassVar[bool] = False
    """Whether `observation` keeps something, and so must see each observation exactly once."""

    def __init__(self, agent: AgentSpec) -> None:
        self.observation_space = agent.observation_space
        self.action_space = agent.action_space

    @classmethod
    def overrides(cls, hook: str) -> bool:
        """Whether the hook of this name does anything."""
        return getattr(cls, hook) is not getattr(Transform, hook)

    def seed(self, seed: int) -> None:
        """Restart any random stream."""

    def restart(self) -> None:
        """Forget the agent's episode."""

    def fork(self) -> Self:
        """A copy whose `observation` can be called without disturbing this one's memory."""
        return copy.copy(self)

    def observation(self, observation: Any) -> Any:
        """Turn the env's observation into the agent's."""
        return observation

    def action(self, action: Any) -> Any:
        """Turn the agent's action into the env's."""
        return action

    def reward(self, reward: Any) -> Any:
        """Turn the env's reward into the agent's."""
        return reward
