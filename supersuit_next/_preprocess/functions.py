"""Transforms made of the user's own functions."""

import inspect
from collections.abc import Callable, Hashable
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Dict, Discrete, Tuple
from numpy.typing import NDArray

from supersuit_next._core.errors import VecEnvTypeError
from supersuit_next._core.spaces import (
    SpaceTree,
    bounds,
    fits_mask,
    flat_mask,
    is_maskable,
    mask_columns,
    mask_paths,
)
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
            corners = (self.observation(bound.copy()) for bound in (space.low, space.high))
            self.observation_space = box_between(*corners)
        else:
            self.observation_space = _new_space(change_space, agent.observation_space, agent)

    @cached_property
    def hides_masks(self) -> bool:
        """Whether observations that could hold a mask become ones that declare none."""
        return isinstance(self._own, Dict | Tuple) and not mask_paths(self.observation_space)

    def observation(self, observation: Any) -> Any:
        if self.hides_masks:  # First, since the function may take the mask out in place.
            self.set_masks_aside(observation)
        if self._name:
            return self._change(observation, self._own, *self._name)
        return self._change(observation, self._own)  # A starred call is slower.


class MapAction(Transform):
    """Offers `change_space(space[, agent])`, and applies `change(action, space[, agent])`.

    To carry a mask, it tries `change` once on each action of a Discrete space. From then on it
    checks each action that is played against that table, which a function with state would spoil.
    """

    _table: NDArray[np.intp] | None = None  # for each action offered: `_choices` of the env's
    _varies = False

    def __init__(self, agent: AgentSpec, change: Function, change_space: Function) -> None:
        super().__init__(agent)
        self._change = change
        self._own, self._name = agent.action_space, _agent_argument(change, 2, agent)
        self.action_space = _new_space(change_space, agent.action_space, agent)

    def action(self, action: Any) -> Any:
        if self._table is None:
            return self._change(action, self._own, *self._name)
        place = int(np.asarray(action).item() - bounds(self.action_space)[0])
        changed = self._change(action, self._own, *self._name)
        if 0 <= place < len(self._table):
            self._varies |= self._choices(changed) != self._table[place].tolist()
        return changed

    def mask(self, mask: Any) -> Any:
        own, offered = self._own, self.action_space
        is_own, is_offered = fits_mask(mask, own), fits_mask(mask, offered)
        if not is_maskable(own) or (is_offered and not is_own):
            return mask  # It was made for the new actions, outside this wrapper.
        if not isinstance(offered, Discrete):
            raise _cannot_carry(f"it offers {offered}, and only a Discrete space can be tried out")
        if self._table is None:
            actions = np.arange(offered.n, dtype=offered.dtype) + offered.start
            changed = (self._change(action, own, *self._name) for action in actions)
            self._table = np.array([*map(self._choices, changed)], np.intp)
        if self._varies:
            raise _cannot_carry("its function does not always turn an action into the same one")
        # Such a mask may have been reordered to match already, as when a board is mirrored.
        if is_offered and not np.array_equal(self._table, np.arange(offered.n)[:, None]):
            raise _cannot_carry("it reorders the actions, and a mask could be in either order")
        return np.append(flat_mask(mask, own), False)[self._table].all(axis=1)

    def _choices(self, action: Any) -> list[int]:
        """The columns of the env's mask that an action of its needs. -1 is one that it lacks."""
        found = []
        for leaf, start, lows, sizes in self._dimensions:
            values = np.ravel(leaf.pick(action)).tolist()
            for value, low, size in zip(values, lows, sizes, strict=True):
                found.append(start + int(value) - low if 0 <= value - low < size else -1)
                start += size
        return found

    @cached_property
    def _dimensions(self) -> list[tuple[Any, int, list[int], list[int]]]:
        """For each maskable leaf: itself, its first column, and its lowest values and sizes."""
        columns, found = mask_columns(self._own), []
        for leaf in SpaceTree(self._own).leaves:
            if leaf.path in columns:
                low, high = (np.broadcast_to(x, leaf.shape).ravel() for x in bounds(leaf.space))
                found.append(
                    (leaf, columns[leaf.path].start, low.tolist(), (high - low + 1).tolist())
                )
        return found


def _cannot_carry(reason: str) -> VecEnvTypeError:
    return VecEnvTypeError(
        f"action_lambda_v1 cannot carry the env's action masks, because {reason}. Give the env "
        "that it returns a method for the masks of the new actions, as in "
        "env.action_masks = lambda agent: ..."
    )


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
