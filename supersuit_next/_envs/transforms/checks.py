"""What transforms need of an env and its spaces, and the errors when they do not get it."""

from __future__ import annotations

from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Dict
from pettingzoo import AECEnv, ParallelEnv

from supersuit_next._data.spaces import SpaceTree
from supersuit_next._envs.transforms.transform import AgentSpec
from supersuit_next._envs.transforms.wrappers import not_an_env
from supersuit_next._util.errors import VecEnvValueError

MASK = "action_mask"


def unsuitable(agent: AgentSpec, space: Space[Any], needs: str) -> VecEnvValueError:
    """The error for a space that a transform cannot take. `needs` is the sentence's first half."""
    owner = "the env" if agent.name is None else f"agent {agent.name!r}"
    return VecEnvValueError(f"{needs}, but {owner} has {space}.")


def observation_box(agent: AgentSpec, doing: str) -> Box:
    """The agent's observation space, which `doing` (such as "Resizing") needs to be a Box."""
    space = agent.observation_space
    if not isinstance(space, Box):
        needs = f"{doing} needs a Box observation space (observation_lambda_v0 can make one)"
        raise unsuitable(agent, space, needs)
    return space


def action_box(agent: AgentSpec, doing: str) -> Box:
    """The agent's action space, which `doing` needs to be a Box."""
    if not isinstance(agent.action_space, Box):
        raise unsuitable(agent, agent.action_space, f"{doing} needs a Box action space")
    return agent.action_space


def blank(space: Space[Any]) -> Any:
    """New padding for a space whose values have a fixed size."""
    tree = SpaceTree(space)
    if not all(leaf.fixed for leaf in tree.leaves):
        raise VecEnvValueError(
            "This wrapper fills in zeros, so it needs Box, Discrete, MultiDiscrete or MultiBinary "
            f"spaces, or a Dict or Tuple of them, but got {space}."
        )
    return tree.padding()


def blank_observation(space: Space[Any]) -> Any:
    """`blank`, but with an action mask that allows everything, since a policy must still choose."""
    observation = blank(space)
    if isinstance(space, Dict) and MASK in observation:
        mask = observation[MASK]
        is_tuple = isinstance(mask, tuple)
        observation[MASK] = tuple(map(np.ones_like, mask)) if is_tuple else np.ones_like(mask)
    return observation


def possible_agents(env: object) -> list[Any]:
    """The agents of a PettingZoo env, for a transform that compares them."""
    if not isinstance(env, ParallelEnv | AECEnv):
        raise not_an_env(env, "a PettingZoo parallel or AEC env")
    if not getattr(env, "possible_agents", None):
        raise VecEnvValueError(
            f"This wrapper must know every agent in advance, but {env} lists no possible_agents."
        )
    return list(env.possible_agents)
