"""Transforms made of the user's own functions."""

import inspect
from collections.abc import Callable, Hashable
from typing import Any

from gymnasium import Space

from supersuit_next._core.errors import VecEnvTypeError
from supersuit_next._preprocess.transform import AgentSpec, Transform, box_between

Function = Callable[..., Any]


class MapObservation(Transform):
    """Applies `change(observation, space[, agent])`.

    The new space is `change_space(space[, agent])`, or else the Box between the changed bounds.
    """

    def __init__(self, agent: AgentSpec, change: Function, change_space: Function | None) -> None:
        super().__init__(agent)
        self._change = change
        self._own, self._name = agent.observation_space, _agent_argument(change, 2, agent)
        if change_space is None:
            space = agent.box("Leaving out change_obs_space_fn")
            bounds = (self.observation(bound.copy()) for bound in (space.low, space.high))
            self.observation_space = box_between(*bounds)
        else:
            self.observation_space = _new_space(change_space, agent.observation_space, agent)

    def observation(self, observation: Any) -> Any:
        if self._name:
            return self._change(observation, self._own, *self._name)
        return self._change(observation, self._own)  # A starred call is slower.


class MapAction(Transform):
    """Offers `change_space(space[, agent])`, and applies `change(action, space[, agent])`."""

    def __init__(self, agent: AgentSpec, change: Function, change_space: Function) -> None:
        super().__init__(agent)
        self._change = change
        self._own, self._name = agent.action_space, _agent_argument(change, 2, agent)
        self.action_space = _new_space(change_space, agent.action_space, agent)

    def action(self, action: Any) -> Any:
        return self._change(action, self._own, *self._name)


class MapReward(Transform):
    """Applies `change(reward)`."""

    def __init__(self, agent: AgentSpec, change: Function) -> None:
        super().__init__(agent)
        _check_callable(change)
        self._change = change

    def reward(self, reward: Any) -> Any:
        return self._change(reward)


def _new_space(change: Function, space: Space[Any], agent: AgentSpec) -> Space[Any]:
    new = change(space, *_agent_argument(change, 1, agent))
    if not isinstance(new, Space):
        raise VecEnvTypeError(f"{change!r} must return a Gymnasium space, but returned {new!r}.")
    return new


def _agent_argument(function: Function, position: int, agent: AgentSpec) -> tuple[Hashable, ...]:
    """The agent's name, if `function` has a parameter for it at `position`; else nothing.

    Reading the signature, not trying both calls, lets the function's own TypeErrors through.
    """
    _check_callable(function)
    try:
        signature = inspect.signature(function)
    except ValueError:  # Some built-ins have no signature.
        return ()
    takes_agent = agent.name is not None and _has_agent_parameter(signature, position)
    try:
        signature.bind(*[None] * (position + takes_agent))
    except TypeError as error:
        expected = "value, space" if position == 2 else "space"
        optional = "" if agent.name is None else "[, agent]"
        raise VecEnvTypeError(
            f"The function must take ({expected}{optional}), but {function!r} takes {signature}."
        ) from error
    return (agent.name,) if takes_agent else ()


def _has_agent_parameter(signature: inspect.Signature, position: int) -> bool:
    parameters = list(signature.parameters.values())
    if any(each.kind is each.VAR_POSITIONAL for each in parameters[: position + 1]):
        return True
    if len(parameters) <= position or parameters[position].kind > inspect.Parameter.VAR_POSITIONAL:
        return False
    # In `lambda obs, space, k=k: ...` the third parameter is a captured value, not the agent.
    parameter = parameters[position]
    has_value = parameter.default is not parameter.empty and parameter.default is not None
    return not has_value or "agent" in parameter.name


def _check_callable(function: object) -> None:
    if not callable(function):
        raise VecEnvTypeError(f"This wrapper takes a function, but got {function!r}.")
