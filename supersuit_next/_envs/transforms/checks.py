"""Checks of a transform's arguments and spaces, made once, when the env is wrapped."""

from __future__ import annotations

import math
from numbers import Integral, Real
from typing import Any

from gymnasium import Space
from gymnasium.spaces import Box
from pettingzoo import AECEnv, ParallelEnv

from supersuit_next._envs.transforms.transform import AgentSpec
from supersuit_next._envs.transforms.wrappers import not_an_env
from supersuit_next._util.errors import VecEnvTypeError, VecEnvValueError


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


def whole_number(name: str, value: object, *, minimum: int) -> int:
    """The argument `name` as an int."""
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise VecEnvTypeError(f"{name} must be an integer, but got {value!r}.")
    if int(value) < minimum:
        raise VecEnvValueError(f"{name} must be at least {minimum}, but got {value}.")
    return int(value)


def real_number(name: str, value: object, *, finite: bool = True) -> float:
    """The argument `name` as a float that is not NaN."""
    if not isinstance(value, Real):
        raise VecEnvTypeError(f"{name} must be a number, but got {value!r}.")
    if math.isnan(value) or (finite and math.isinf(value)):
        raise VecEnvValueError(f"{name} must be a finite number, but got {value}.")
    return float(value)


def possible_agents(env: object) -> list[Any]:
    """The agents of a PettingZoo env, for a transform that compares them."""
    if not isinstance(env, ParallelEnv | AECEnv):
        raise not_an_env(env, "a PettingZoo parallel or AEC env")
    if not getattr(env, "possible_agents", None):
        raise VecEnvValueError(
            f"This wrapper must know every agent in advance, but {env} lists no possible_agents."
        )
    return list(env.possible_agents)
