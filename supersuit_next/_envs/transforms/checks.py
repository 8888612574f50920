"""What transforms need of an env and its spaces, and the errors when they do not get it."""

from __future__ import annotations

from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Dict
from numpy.typing import NDArray
from pettingzoo import AECEnv, ParallelEnv

from supersuit_next._data.spaces import SpaceTree
from supersuit_next._envs.transforms.transform import AgentSpec, subject
from supersuit_next._envs.transforms.wrappers import not_an_env
from supersuit_next._util.arguments import brief
from supersuit_next._util.arrays import as_numbers
from supersuit_next._util.errors import VecEnvTypeError, VecEnvValueError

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
    if declares_mask(space):
        mask = observation[MASK]
        is_tuple = isinstance(mask, tuple)
        observation[MASK] = tuple(map(np.ones_like, mask)) if is_tuple else np.ones_like(mask)
    return observation


def declares_mask(space: Space[Any]) -> bool:
    """Whether an observation space has an entry for the action mask."""
    return isinstance(space, Dict) and MASK in space.spaces


def mask_flags(agent: AgentSpec, mask: Any, *widths: int) -> NDArray[np.bool_]:
    """A flat mask of one of these widths. One of logits, cast to bool, would be inverted."""
    array = as_numbers(mask)
    if array is None or array.size not in widths or (array != array.astype(bool)).any():
        raise VecEnvValueError(
            f"{subject(agent.name)}: the action mask must have {widths[0]} entries, a 0 or 1 for "
            f"each choice, but is {brief(mask)}."
        )
    return array.astype(bool).ravel()


def bad_reward(agent: Any, reward: Any) -> VecEnvTypeError:
    """The error for a reward that cannot be compared or added."""
    return VecEnvTypeError(
        f"{subject(agent)}: the reward should be a number, but is {brief(reward)}. Fix the env."
    )


def possible_agents(env: object) -> list[Any]:
    """The agents of a PettingZoo env, for a transform that compares them."""
    if not isinstance(env, ParallelEnv | AECEnv):
        raise not_an_env(env, "a PettingZoo parallel or AEC env")
    if not getattr(env, "possible_agents", None):
        raise VecEnvValueError(
            f"This wrapper must know every agent in advance, but {env} lists no possible_agents."
        )
    return list(env.possible_agents)
