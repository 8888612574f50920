"""Legal actions as one flat bool array per row, wherever the env keeps them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import Space, spaces
from numpy.typing import NDArray

from supersuit_next._data.layout import Agent, Team
from supersuit_next._envs.layers import find_attribute, layers
from supersuit_next._envs.single_agent import SingleAgentEnv
from supersuit_next._shard.stepper import Stepper
from supersuit_next._util.arguments import brief
from supersuit_next._util.arrays import as_numbers
from supersuit_next._util.errors import VecEnvTypeError, VecEnvValueError, env_error

MASKABLE = (spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)
_KEY = "action_mask"


def mask_width(space: Space[Any]) -> int:
    """How many choices a row's mask covers."""
    if isinstance(space, spaces.Discrete):
        return int(space.n)
    if isinstance(space, spaces.MultiDiscrete):
        return int(space.nvec.sum())
    if isinstance(space, spaces.MultiBinary):
        return 2 * int(np.prod(space.shape))
    raise VecEnvTypeError(
        f"Action masks need a Discrete, MultiDiscrete or MultiBinary action space, got {space}."
    )


def action_masks(team: int, stepper: Stepper) -> NDArray[np.bool_]:
    """The masks of one team in one copy. Without one from the env, every action is legal."""
    rows, padder = stepper.teams[team], stepper.padder
    masks = np.ones((len(rows.agents), mask_width(rows.team.action.space)), np.bool_)
    for place, agent in enumerate(rows.agents):
        found, space = _find(stepper, agent, rows.team) if rows.mask[place] else (None, None)
        try:
            mask = None if space is None else _flatten(found, space)
            if padder is not None:
                mask = padder.legal_actions(agent, mask)
            if mask is not None:
                masks[place] = mask.reshape(masks.shape[1:])
        except ValueError:
            raise VecEnvValueError(
                f"Copy {stepper.copy}, agent {agent!r}: expected an action mask for {space}, with "
                f"a 0 or 1 for each choice or as the space's sample() takes it, got {brief(found)}."
            ) from None
    return masks


def _find(stepper: Stepper, agent: Agent, team: Team) -> tuple[Any, Space[Any] | None]:
    """The env's mask and the action space that it is laid out for, or two Nones."""
    found = _entry(stepper.observations.get(agent))
    if found is not None:
        return found, team.action.space
    found = _entry(stepper.infos.get(agent))
    if found is None and len(team.agents) == 1:
        found = _ask_gymnasium_env(stepper)
    if found is None:
        return None, None
    # `pad=True` widens observations, but leaves infos as they are.
    return found, stepper.padder.env.action_space(agent) if stepper.padder else team.action.space


def _entry(source: Any) -> Any:
    return source.get(_KEY) if isinstance(source, Mapping) else None


def _ask_gymnasium_env(stepper: Stepper) -> Any:
    """A Gymnasium env may have the method that MaskablePPO looks for."""
    if not (stepper.begun and any(isinstance(x, SingleAgentEnv) for x in layers(stepper.env))):
        return None
    method = find_attribute(stepper.env, "action_masks", None)
    try:
        return None if method is None else method()
    except Exception as error:
        raise env_error(stepper.copy, "action_masks()", error) from error


def _flatten(mask: Any, space: Space[Any]) -> NDArray[np.bool_]:
    """A flat mask from a flat one, or from one in the form that `space.sample` takes."""
    array = as_numbers(mask)
    if array is None:  # MultiDiscrete's has an array per dimension, of any lengths
        if not isinstance(mask, tuple | list):
            raise ValueError("not numbers")
        return np.concatenate([_flatten(each, space) for each in mask])
    if isinstance(space, spaces.MultiBinary) and array.shape == space.shape:
        # Each entry is 0 or 1 to force that value, or 2 to leave the choice free.
        free = array == 2
        legal = np.stack([free | (array == 0), free | (array == 1)], axis=-1)
        if not legal.any(axis=-1).all():
            raise ValueError("not 0, 1 or 2")
        return legal.reshape(-1)
    flags = array.astype(np.bool_)
    # A mask of logits, 0 where legal and -inf where not, would come out the wrong way round.
    if (flags != array).any():
        raise ValueError("not 0 or 1")
    return flags.reshape(-1)
